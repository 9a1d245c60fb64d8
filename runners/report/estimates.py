"""An experiment's scores as means with their intervals."""

from collections.abc import Callable, Hashable, Sequence
from statistics import fmean

from armkit.runners.evaluate.intervals import REPORTED_ERRORS, STANDARD_ERROR
from armkit.runners.report.runs import Experiment, Scores
from armkit.runners.report.scores import Outcome
from armkit.runners.report.statistics import (
    Estimate,
    Rates,
    Successes,
    by_seed,
    error_over_seeds,
    mean_over_tasks,
    rate_over_seeds,
)
from armkit.runners.report.table import Row


def success(scores: Scores) -> Estimate | None:
    return rate_over_seeds(*_tally(scores))


def success_over_tasks(experiments: Sequence[Experiment]) -> Estimate | None:
    return mean_over_tasks([_tally(each.tests) for each in experiments])


def successes_by_scene(experiment: Experiment) -> Successes:
    """A scene's seed names the same scene only in the same backend, task and variation."""
    settings = experiment.settings

    def scene(outcome: Outcome) -> Hashable:
        variation = outcome.variation if outcome.task else settings.get("rlbench.variation")
        task = outcome.task or settings["rlbench.task"]
        return settings["rlbench.backend"], task, variation or 0, outcome.scene

    return _by_scene(experiment.tests, scene)


def errors(experiment: Experiment, demos: str) -> Row:
    found = [(run.seed, own) for run in experiment.runs if (own := run.evaluations.errors.get(demos))]
    row: Row = {"seeds": len({seed for seed, _ in found}) or None}
    for name in REPORTED_ERRORS:
        runs = [
            (seed, own[name], own.get(name + STANDARD_ERROR), int(own.get("episodes", 0)))
            for seed, own in found
            if name in own
        ]
        blind = by_seed((seed, own[f"blind_{name}"]) for seed, own in found if f"blind_{name}" in own)
        row |= cells(name, error_over_seeds(runs))
        row[f"blind_{name}"] = fmean(blind.values()) if blind else None
    return row


def cells(key: str, found: Estimate | None) -> Row:
    low, high = (found and found.interval) or (None, None)
    return {key: found and found.mean, f"{key}_low": low, f"{key}_high": high}


def _tally(scores: Scores) -> tuple[Rates, Successes]:
    rates = [(seed, score.success_rate, _scenes(score.outcomes)) for seed, score in scores]
    return rates, _by_scene(scores, lambda outcome: outcome.scene)


def _scenes(outcomes: Sequence[Outcome]) -> int:
    """A scene that was tried again counts once."""
    return len({each.scene for each in outcomes} - {None}) or len(outcomes)


def _by_scene(scores: Scores, key: Callable[[Outcome], Hashable]) -> Successes:
    seen: dict[int, dict[Hashable, list[bool]]] = {}
    for seed, score in scores:
        own = seen.setdefault(seed, {})
        for each in score.outcomes:
            if each.scene is not None:
                own.setdefault(key(each), []).append(each.success)
    return {seed: {scene: fmean(tries) for scene, tries in own.items()} for seed, own in seen.items()}
