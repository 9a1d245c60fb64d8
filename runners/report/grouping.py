"""Which runs are seeds of one experiment."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from armkit.envs.identity import same_env
from armkit.runners.report.folders import Run, merged
from armkit.runners.train.config import DEMOS_KEY, MACHINE_SETTINGS, SOURCE_KEY, experiment_settings
from armkit.runners.train.provenance import Source

_DEMO_PATHS = ("rlbench.demo_path", "rlbench.eval_demo_path")
GLITCHES_KEY = "rlbench.keypoints.skip_glitches"
_BY_EFFECT = (SOURCE_KEY, DEMOS_KEY, GLITCHES_KEY)
"""Runs may differ in these settings, and still have learnt from the same."""


def group_runs(runs: Sequence[Run]) -> list[list[Run]]:
    """In the order of their first runs."""

    def have_same_settings(one: list[Run], other: list[Run]) -> bool:
        ours, theirs = ((group[0].method, _compared(group[0].settings)) for group in (one, other))
        return ours == theirs

    alike = merged([[run] for run in runs], have_same_settings)
    groups = [group for each in alike for agreeing in _by_inputs(each) for group in _by_machine(agreeing)]
    places = {run.path: place for place, run in enumerate(runs)}
    return sorted(groups, key=lambda group: places[group[0].path])


def any_seed(path: str) -> str:
    return re.sub(r"\bseed\d+(-\d+)?\b", "seed*", path)


def _by_inputs(runs: Sequence[Run]) -> list[list[Run]]:
    """Group by demos, environment and source. A run that recorded less joins the one group that it fits."""

    def are_alike(one: list[Run], other: list[Run]) -> bool:
        ours, theirs = (
            [each is None for each in vars(group[0].provenance).values()] for group in (one, other)
        )
        return ours == theirs and _same_inputs(one[0], other[0])

    groups = merged([[run] for run in runs], are_alike)
    fits = {
        run.path: row
        for group in groups
        for row in [[any(_same_inputs(*pair) for pair in product(group, other)) for other in groups]]
        for run in group
    }
    return merged(groups, lambda one, other: fits[one[0].path] == fits[other[0].path])


def _by_machine(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs with other machine settings are more seeds of one experiment, unless they share a seed."""

    def machine(run: Run) -> list[Any]:
        return [run.settings.get(key) for key in MACHINE_SETTINGS.difference(_DEMO_PATHS)]

    alike = merged([[run] for run in runs], lambda one, other: machine(one[0]) == machine(other[0]))
    return merged(alike, lambda one, other: not {run.seed for run in one} & {run.seed for run in other})


def _compared(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in experiment_settings(settings).items() if key not in _BY_EFFECT}


def _same_inputs(one: Run | Source, other: Run | Source) -> bool:
    return (
        same_env(one.provenance.environment, other.provenance.environment)
        and _same_demos(one, other, _DEMO_PATHS[0], lambda run: run.provenance.demo_digest)
        and _same_demos(one, other, _DEMO_PATHS[1], lambda run: run.provenance.held_out_digest)
        and _same_count(one, other)
        and _same_frames(one, other)
        and _same_source(one, other)
    )


def _same_count(one: Run | Source, other: Run | Source) -> bool:
    """Digests cover the count: with `holdout`, two values of `rlbench.demos` can give the same demos."""
    pair = one, other
    has_digests = all(run.settings.get(_DEMO_PATHS[0]) and run.provenance.demo_digest for run in pair)
    return has_digests or one.settings.get(DEMOS_KEY) == other.settings.get(DEMOS_KEY)


def _same_frames(one: Run | Source, other: Run | Source) -> bool:
    """Skipping glitches changes nothing in demos that have none, such as a built-in expert's."""
    if bool(one.settings.get(GLITCHES_KEY)) == bool(other.settings.get(GLITCHES_KEY)):
        return True
    if not one.settings.get(_DEMO_PATHS[0]):
        return not (one.provenance.environment and one.provenance.environment.digest)
    ours, theirs = (run.demo_targets if isinstance(run, Run) else None for run in (one, other))
    return ours is not None and ours == theirs


def _same_demos(
    one: Run | Source, other: Run | Source, key: str, digest_of: Callable[[Run | Source], str | None]
) -> bool:
    """An expert records other demos for each seed. Stored ones are known by digest, or else by path."""
    paths, digests = [run.settings.get(key) for run in (one, other)], [digest_of(one), digest_of(other)]
    ours, theirs = digests if all(paths) and all(digests) else paths
    return ours == theirs


def _same_source(one: Run | Source, other: Run | Source) -> bool:
    """Whether their first weights come from one experiment."""
    ours, theirs = one.provenance.source, other.provenance.source
    if ours is None or theirs is None:
        return len({any_seed(str(run.settings.get(SOURCE_KEY))) for run in (one, other)}) == 1
    # Each has the settings of the release that recorded it.
    first, second = _compared(ours.settings), _compared(theirs.settings)
    return (
        all(second.get(key, value) == value for key, value in first.items())
        and not set(ours.checkpoint).isdisjoint(theirs.checkpoint)
        and _same_inputs(ours, theirs)
    )
