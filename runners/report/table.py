"""The table that compares experiments. `table_row` gives the CSV's columns; `page.html` picks the page's."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from armkit.envs.perturbations import FACTORS
from armkit.helpers.console import csv_text
from armkit.runners.report.runs import Experiment


def table_row(experiment: Experiment) -> dict[str, Any]:
    """Means over seeds. Success is the final test's: the scenes that chose a checkpoint flatter it."""
    runs, settings = experiment.runs, experiment.settings
    scores = [run.score for run in runs if run.score]
    rates = [score.success_rate for score in scores]
    return {
        "task": experiment.task,
        "method": settings["method.name"],
        "recipe": settings["recipe"],
        "backend": settings["rlbench.backend"],
        "differences": experiment.differences,
        "runs": len(runs),
        "tested_runs": len(scores),
        "success_mean": _mean(rates),
        "success_min": min(rates, default=None),
        "success_max": max(rates, default=None),
        "invalid_action_rate": _mean(score.invalid_action_rate for score in scores),
        "updates": _mean(run.total("update") for run in runs),
        "env_steps": _mean(run.total("env_steps") for run in runs),
        "seconds": _mean(run.total("seconds") for run in runs),
    }


def conditions(experiments: Sequence[Experiment]) -> list[str]:
    """The perturbations under which any run was scored: single factors first."""
    found = {name for experiment in experiments for run in experiment.runs for name in run.perturbed}
    return sorted(found, key=lambda name: ("+" in name, [FACTORS.index(each) for each in name.split("+")]))


def perturbed_rates(experiment: Experiment, condition: str) -> list[float]:
    return [run.perturbed[condition][0].success_rate for run in experiment.runs if condition in run.perturbed]


def table_csv(experiments: Sequence[Experiment]) -> str:
    rows = [
        table_row(experiment)
        | {f"success_{name}": _mean(perturbed_rates(experiment, name)) for name in conditions(experiments)}
        for experiment in experiments
    ]
    return csv_text(rows)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
