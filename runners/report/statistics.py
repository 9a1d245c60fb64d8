"""95% intervals that cover the draw of both training seeds and scenes, and the comparison of two experiments.

All seeds share their scenes, so seeds and scenes are separate sources of variance. Each gets an interval of
its own, and on either side the two margins add in quadrature (Zou and Donner's MOVER).
`benchmarks/intervals.py` checks the result.
"""

import math
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from armkit.runners.evaluate.intervals import Z_95, wilson_interval

ENOUGH_SEEDS = 3
_LEVEL = 0.05
_TOLERANCE = 1e-12

Array = NDArray[np.float64]
Interval = tuple[float, float]
Successes = Mapping[int, Mapping[Hashable, float]]
"""By training seed, then by scene."""
Rates = Sequence[tuple[int, float, int]]
"""For each run: its seed, its success rate, and on how many scenes."""


class Estimate(NamedTuple):
    seeds: int
    mean: float
    interval: Interval | None


class Lead(NamedTuple):
    """One experiment's success minus another's, on the scenes that all their runs were tested on."""

    seeds: int
    """The number of seeds of the experiment that has fewer."""
    scenes: int
    mean: float
    interval: Interval | None
    p_seeds: float | None
    scenes_won: int
    scenes_lost: int
    p_scenes: float

    @property
    def verdict(self) -> str:
        if self.seeds < ENOUGH_SEEDS or self.interval is None:
            return "too few seeds to tell"
        low, high = self.interval
        agree = self.mean * (self.scenes_won - self.scenes_lost) > 0
        if agree and self.p_scenes < _LEVEL and not low <= 0 <= high:
            return "better" if self.mean > 0 else "worse"
        return "no clear difference"


def by_seed(values: Iterable[tuple[int, float]]) -> dict[int, float]:
    """The mean value of each seed, from (seed, value). A seed that was run again counts once."""
    found: dict[int, list[float]] = {}
    for seed, value in values:
        found.setdefault(seed, []).append(value)
    return {seed: fmean(found[seed]) for seed in sorted(found)}


def rate_over_seeds(rates: Rates, successes: Successes | None = None) -> Estimate | None:
    """Without `successes`, the seeds are taken to win the same scenes, which gives the widest interval."""
    if not (means := list(by_seed(run[:2] for run in rates).values())):
        return None
    mean, scenes = fmean(means), max(min(count for _, _, count in rates), 1)
    if len(means) < 2:
        return Estimate(1, mean, None)
    effective = float(scenes)
    if successes and len(shared := _shared_scenes(successes)) == scenes:
        effective = _effective_scenes(_table(successes, shared).mean(0))
    over_scenes = wilson_interval(mean * effective, effective)
    return Estimate(len(means), mean, _combined(mean, _rates_interval(means), over_scenes, (0, 1)))


def mean_over_tasks(tasks: Sequence[tuple[Rates, Successes]]) -> Estimate | None:
    """The mean over a fixed set of tasks. Tasks that share training or scene seeds are not independent."""
    each = [estimate for task in tasks if (estimate := rate_over_seeds(*task))]
    if not each or len(each) < len(tasks):
        return None
    if len({frozenset(seed for seed, _, _ in rates) for rates, _ in tasks}) > 1:
        # A mean varies no more than its terms do on average, however they are correlated.
        low, high = np.mean([estimate.interval or (np.nan, np.nan) for estimate in each], axis=0).tolist()
        seeds = min(estimate.seeds for estimate in each)
        return Estimate(seeds, fmean(estimate.mean for estimate in each), (low, high) if seeds > 1 else None)
    means = by_seed(item for rates, _ in tasks for item in by_seed(run[:2] for run in rates).items())
    fewest = min(count for rates, _ in tasks for _, _, count in rates)
    shared = _shared_scenes(*(successes for _, successes in tasks))
    averaged = {
        seed: {scene: fmean(successes[seed][scene] for _, successes in tasks) for scene in shared}
        for seed in means
    }
    return rate_over_seeds([(seed, mean, fewest) for seed, mean in means.items()], averaged)


def error_over_seeds(errors: Sequence[tuple[int, float, float | None, int]]) -> Estimate | None:
    """From each run's seed, mean error, its standard error over the demos if known, and their number."""
    if not (means := list(by_seed(run[:2] for run in errors).values())):
        return None
    mean, spreads = fmean(means), [spread for _, _, spread, _ in errors if spread is not None]
    if len(means) < 2 or len(spreads) < len(errors):
        return Estimate(len(means), mean, None)
    # The seeds' mean varies over the demos no more than each seed does on average.
    margin = fmean(spreads) * _student(min(demos for *_, demos in errors))
    low, high = _combined(mean, _around(mean, _student_margin(means)), _around(mean, margin), (0, math.inf))
    return Estimate(len(means), mean, (low, high) if high > low else None)


def lead(first: Successes, second: Successes) -> Lead | None:
    """None if they share no scene."""
    if not (scenes := _shared_scenes(first, second)):
        return None
    ours, theirs = _table(first, scenes), _table(second, scenes)
    by_scene, seeds = ours.mean(0) - theirs.mean(0), min(len(first), len(second))
    mean, interval, p_seeds = float(by_scene.mean()), None, None
    if seeds > 1:
        margin, p_seeds = seeds_test(ours.mean(1), theirs.mean(1), paired=first.keys() == second.keys())
        interval = lead_interval(mean, margin, float(np.mean(by_scene**2)), len(scenes))
    won, lost = int((by_scene > _TOLERANCE).sum()), int((by_scene < -_TOLERANCE).sum())
    p_scenes = float(stats.binomtest(won, won + lost).pvalue) if won + lost else 1.0
    return Lead(seeds, len(scenes), mean, interval, p_seeds, won, lost, p_scenes)


def lead_interval(mean: float, seeds_margin: float, mean_square: float, scenes: int) -> Interval:
    """From the mean and the mean square of the scenes' differences, and the margin of `seeds_test`."""
    # Bonett and Price's interval for a mean difference, which adds one scene won and one lost.
    centre = mean * scenes / (scenes + 2)
    variance = (mean_square * scenes + 2) / (scenes + 2) - centre**2
    margin = Z_95 * math.sqrt(variance / (scenes + 2))
    over_scenes = min(centre - margin, mean), max(centre + margin, mean)
    return _combined(mean, _around(mean, seeds_margin), over_scenes, (-1, 1))


def seeds_test(ours: Array, theirs: Array, *, paired: bool) -> tuple[float, float | None]:
    """The margin of the difference, and its p. The same seeds are paired, since a seed fixes the demos."""
    samples = [ours - theirs] if paired else [ours, theirs]
    if all(np.ptp(each) <= _TOLERANCE for each in samples):
        return 0.0, None
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # One side may not vary.
        test = stats.ttest_rel(ours, theirs) if paired else stats.ttest_ind(ours, theirs, equal_var=False)
    low, high = test.confidence_interval()
    return float(high - low) / 2, float(test.pvalue)


def _shared_scenes(*sides: Successes) -> list[Hashable]:
    runs = [run for side in sides for run in side.values()]
    return [scene for scene in runs[0] if all(scene in run for run in runs)] if all(sides) else []


def _table(successes: Successes, scenes: Sequence[Hashable]) -> Array:
    return np.array([[successes[seed][scene] for scene in scenes] for seed in sorted(successes)], np.float64)


def _effective_scenes(by_scene: Array) -> float:
    """The effective sample size: how many scenes of outcome 0 or 1 would give a mean of this variance."""
    # Two scenes of each outcome are added, as by Agresti and Coull, since a sample can miss the rare one.
    padded = np.concatenate([by_scene, [0, 0, 1, 1]])
    return float(len(by_scene) * padded.mean() * (1 - padded.mean()) / padded.var())


def _rates_interval(rates: Sequence[float]) -> Interval:
    """Student's interval, widened to cover that on the arcsine scale, since rates near 100% are skewed."""
    mean, margin = fmean(rates), _student_margin(rates)
    angles = _around(math.asin(math.sqrt(mean)), _student_margin(np.arcsin(np.sqrt(rates))))
    low, high = (np.sin(np.clip(angles, 0, math.pi / 2)) ** 2).tolist()
    return min(low, mean - margin), max(high, mean + margin)


def _around(mean: float, margin: float) -> Interval:
    return mean - margin, mean + margin


def _combined(mean: float, over_seeds: Interval, over_scenes: Interval, limits: Interval) -> Interval:
    below, above = (math.hypot(a - mean, b - mean) for a, b in zip(over_seeds, over_scenes, strict=True))
    return max(mean - below, float(limits[0])), min(mean + above, float(limits[1]))


def _student_margin(values: Sequence[float] | Array) -> float:
    return _student(len(values)) * float(np.std(values, ddof=1)) / math.sqrt(len(values))


def _student(count: int) -> float:
    return float(stats.t.ppf(1 - _LEVEL / 2, count - 1))
