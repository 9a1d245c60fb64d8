"""What a report holds for each task: its tables, charts, film strips and videos."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from armkit.runners.evaluate.failures import KINDS, in_words
from armkit.runners.evaluate.intervals import REPORTED_ERRORS, STANDARD_ERROR
from armkit.runners.report import comparison
from armkit.runners.report.charts import COLOURS, X_AXES, Chart, Series, curves_chart, failure_map
from armkit.runners.report.runs import Experiment, experiments_under
from armkit.runners.report.table import Table

_SPREADS = [name + STANDARD_ERROR for name in REPORTED_ERRORS]
_NOT_METRICS = (*X_AXES, "episodes", "success_rate", "position_error_m", *_SPREADS)


class Media(NamedTuple):
    caption: str
    path: Path


class Section:
    """One task's part of the report. Its dictionaries are by an experiment's label."""

    def __init__(self, task: str, experiments: Sequence[Experiment], baseline: Experiment | None) -> None:
        self.task, self.experiments = task, experiments
        self.colours = colours = dict(zip((each.label for each in experiments), itertools.cycle(COLOURS)))
        self.maps = {each.label: _maps(each) for each in experiments}
        self.film_strips = {each.label: _film_strips(each) for each in experiments}
        self.videos = {each.label: _videos(each) for each in experiments}

        self.scores = [
            comparison.comparison(experiments),
            comparison.unfinished_evaluations(experiments),
            comparison.paired(experiments, baseline),
            comparison.times(experiments),
            comparison.differing_settings(experiments),
            comparison.errors_on_demos(experiments),
            comparison.tasks_and_goals(experiments),
            comparison.perturbations(experiments),
            comparison.other_evaluations(experiments),
        ]
        self.failures = comparison.failures(experiments)
        self.stages = comparison.stages(experiments)
        self.runs = comparison.each_run(experiments)

        training = [Series(e.label, colours[e.label], [run.train for run in e.runs]) for e in experiments]
        validation = [Series(e.label, colours[e.label], [run.eval for run in e.runs]) for e in experiments]
        self.learning = _learning_curves(validation)
        self.metrics = _metric_curves(training, "") + _metric_curves(validation, "eval/")

    @property
    def tables(self) -> list[Table]:
        return [table for table in (*self.scores, self.stages, self.failures, self.runs) if table.rows]

    @property
    def charts(self) -> list[Chart]:
        return [*self.learning, *itertools.chain(*self.maps.values()), *self.metrics]


class Report(NamedTuple):
    overview: Table | None
    sections: list[Section]


def build_report(experiments: Sequence[Experiment], baseline: Path | None = None) -> Report:
    """`baseline` is a folder at or above the runs that the others of each task are compared with."""
    baselines = experiments_under(baseline, experiments, "--baseline") if baseline else []
    baseline_of = {each.task: each for each in baselines}
    sections = [
        Section(task, list(own), baseline_of.get(task))
        for task, own in itertools.groupby(experiments, key=lambda experiment: experiment.task)
    ]
    is_tested = any(run.evaluations.test for each in experiments for run in each.runs)
    return Report(comparison.overview(experiments) if is_tested and len(sections) > 1 else None, sections)


def _learning_curves(validation: Sequence[Series]) -> list[Chart]:
    charts = [
        curves_chart(f"success-{x}", f"Success against {label}", validation, x, "success_rate")
        for x, label in X_AXES.items()
    ]
    caption = "Position error in metres; dashed, the blind policy's"
    charts.append(curves_chart("position-error", caption, validation, "update", "position_error_m"))
    return list(filter(None, charts))


def _metric_curves(series: Sequence[Series], prefix: str) -> list[Chart]:
    columns = dict.fromkeys(column for each in series for log in each.logs for column in log)
    metrics = [column for column in columns if column not in _NOT_METRICS and not column.startswith("blind_")]
    return list(filter(None, (curves_chart(prefix + y, prefix + y, series, "update", y) for y in metrics)))


def _maps(experiment: Experiment) -> list[Chart]:
    def draw(name: str, where: str, conditions: Sequence[str]) -> Chart | None:
        scores = (score for each in conditions for _, score in experiment.with_steps(each))
        outcomes = [outcome for score in scores for outcome in score.outcomes]
        return failure_map(f"{name}-{experiment.label}", f"Where it fails{where}", outcomes)

    perturbed = draw("perturbed-failures", " under perturbations", comparison.conditions([experiment]))
    elsewhere = draw("other-failures", " in other evaluations", comparison.others([experiment]))
    return list(filter(None, [draw("failures", "", [""]), perturbed, elsewhere]))


def _film_strips(experiment: Experiment) -> list[Media]:
    """One for each kind of failure, from clean scenes if they have one."""
    found: dict[str, Media] = {}
    for condition in ("", *comparison.conditions([experiment]), *comparison.others([experiment])):
        for (seed, score), kind in itertools.product(experiment.with_steps(condition), KINDS):
            for path in sorted(score.folder.glob(f"failures/{kind}_*.png"))[:1]:
                found.setdefault(kind, Media(_caption(in_words(kind).capitalize(), condition, seed), path))
    return list(found.values())


def _videos(experiment: Experiment) -> list[Media]:
    """Each run's first success and first failure, in clean scenes and under each perturbation."""
    return [
        Media(_caption(f"A {outcome}", condition, run.seed), video)
        for condition in ("", *comparison.conditions([experiment]))
        for outcome in ("success", "failure")
        for run in experiment.runs
        if not condition or condition in run.evaluations.perturbed
        for folder in [run.evaluations.perturbed[condition].folder if condition else run.path]
        for video in sorted(folder.glob(f"videos/{outcome}_*.mp4"))[:1]
    ]


def _caption(what: str, condition: str, seed: int) -> str:
    under = f" under {condition}" if condition else ""
    return f"{what}{under}, training seed {seed}"
