"""Intervals over training seeds, and the paired comparison of two experiments."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

ENOUGH_SEEDS = 3
_LEVEL = 0.05
_ALIKE = 1e-12

Interval = tuple[float, float]
Successes = Mapping[int, Mapping[Hashable, float]]
"""By training seed, then by scene."""


class Estimate(NamedTuple):
    seeds: int
    mean: float
    interval: Interval | None


class Lead(NamedTuple):
    """Of one experiment over another, on the scenes that all their runs were tested on."""

    seeds: int
    """Of the one that has fewer."""
    scenes: int
    mean: float
    interval: Interval | None
    p_seeds: float | None
    scenes_won: int
    scenes_lost: int
    p_scenes: float

    @property
    def verdict(self) -> str:
        """Seeds may agree because they share the scenes, and scenes because they share the seeds."""
        if self.seeds < ENOUGH_SEEDS:
            return "too few seeds to tell"
        agree = self.mean * (self.scenes_won - self.scenes_lost) > 0
        if agree and max(self.p_seeds or 0.0, self.p_scenes) < _LEVEL:
            return "better" if self.mean > 0 else "worse"
        return "no clear difference"


def over_seeds(values: Iterable[tuple[int, float]]) -> Estimate | None:
    """From (seed, value), with Student's 95% interval. A seed that was run again is no further evidence."""
    by_seed: dict[int, list[float]] = {}
    for seed, value in values:
        by_seed.setdefault(seed, []).append(value)
    if not (means := [fmean(each) for each in by_seed.values()]):
        return None
    return Estimate(len(means), fmean(means), _student(means))


def rate_over_seeds(rates: Sequence[tuple[int, float, int]]) -> Estimate | None:
    """From (seed, rate, episodes). Equal rates prove no certainty, so they get the scenes' interval."""
    if (estimate := over_seeds((seed, rate) for seed, rate, _ in rates)) is None or estimate.seeds < 2:
        return estimate
    if estimate.interval is None:
        episodes = max(min(count for _, _, count in rates), 1)
        low, high = stats.binomtest(round(estimate.mean * episodes), episodes).proportion_ci(method="wilson")
    else:
        low, high = estimate.interval
    return estimate._replace(interval=(max(float(low), 0.0), min(float(high), 1.0)))


def lead(first: Successes, second: Successes) -> Lead | None:
    """None if they share no scene. The same seeds are paired too, since a seed fixes the demos."""
    runs = [*first.values(), *second.values()]
    if not (first and second and (scenes := [each for each in runs[0] if all(each in run for run in runs)])):
        return None
    ours, theirs = (
        np.array([[side[seed][scene] for scene in scenes] for seed in sorted(side)])
        for side in (first, second)
    )
    by_scene, seeds = ours.mean(0) - theirs.mean(0), min(len(first), len(second))
    ours, theirs, interval, p_seeds = ours.mean(1), theirs.mean(1), None, None
    paired = first.keys() == second.keys()
    if seeds > 1 and (_varies(ours - theirs) if paired else _varies(ours) or _varies(theirs)):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # One side may not vary.
            test = stats.ttest_rel(ours, theirs) if paired else stats.ttest_ind(ours, theirs, equal_var=False)
        interval, p_seeds = test.confidence_interval(), float(test.pvalue)
    elif seeds > 1:
        interval = _student(by_scene)
    if interval:
        interval = max(float(interval[0]), -1.0), min(float(interval[1]), 1.0)
    won, lost = int((by_scene > _ALIKE).sum()), int((by_scene < -_ALIKE).sum())
    p_scenes = float(stats.binomtest(won, won + lost).pvalue) if won + lost else 1.0
    return Lead(seeds, len(scenes), float(by_scene.mean()), interval, p_seeds, won, lost, p_scenes)


def _varies(values: ArrayLike) -> bool:
    return bool(np.ptp(values) > _ALIKE)


def _student(values: ArrayLike) -> Interval | None:
    if not _varies(values):
        return None
    low, high = stats.ttest_1samp(values, 0.0).confidence_interval()
    return float(low), float(high)
