"""What a report holds for each task: its tables, charts, film strips and videos."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Section:
    task: str
    experiments: Sequence[Experiment]
    colours: dict[str, str]
    """By an experiment's label, as are the next three."""
    maps: dict[str, list[Chart]]
    film_strips: dict[str, list[Media]]
    videos: dict[str, list[Media]]
    scores: list[Table]
    failures: Table
    runs: Table
    learning: list[Chart]
    metrics: list[Chart]

    @property
    def tables(self) -> list[Table]:
        return [table for table in (*self.scores, self.failures, self.runs) if table.rows]

    @property
    def charts(self) -> list[Chart]:
        return [*self.learning, *itertools.chain(*self.maps.values()), *self.metrics]


@dataclass(frozen=True)
class Report:
    overview: Table | None
    sections: list[Section]


def build_report(experiments: Sequence[Experiment], baseline: Path | None = None) -> Report:
    """`baseline` is a folder at or above the runs that the others of each task are compared with."""
    baselines = (
        {e.task: e for e in experiments_under(baseline, experiments, "--baseline")} if baseline else {}
    )
    sections = [
        _section(task, list(own), baselines.get(task))
        for task, own in itertools.groupby(experiments, key=lambda experiment: experiment.task)
    ]
    has_overview = len(sections) > 1 and any(
        run.evaluations.test for each in experiments for run in each.runs
    )
    return Report(comparison.overview(experiments) if has_overview else None, sections)


def _section(task: str, experiments: Sequence[Experiment], baseline: Experiment | None) -> Section:
    colours = dict(zip((each.label for each in experiments), itertools.cycle(COLOURS)))
    training = [Series(e.label, colours[e.label], [run.train for run in e.runs]) for e in experiments]
    validation = [Series(e.label, colours[e.label], [run.eval for run in e.runs]) for e in experiments]
    learning = [
        curves_chart(f"success-{x}", f"Success against {label}", validation, x, "success_rate")
        for x, label in X_AXES.items()
    ]
    caption = "Position error in metres; dashed, the blind policy's"
    learning.append(curves_chart("position-error", caption, validation, "update", "position_error_m"))
    metrics = [curves_chart(y, y, training, "update", y) for y in _metrics(training)]
    metrics += [curves_chart(f"eval/{y}", f"eval/{y}", validation, "update", y) for y in _metrics(validation)]
    scores = [
        comparison.comparison(experiments),
        comparison.unfinished_evaluations(experiments),
        comparison.paired(experiments, baseline),
        comparison.differing_settings(experiments),
        comparison.errors_on_demos(experiments),
        comparison.tasks_and_goals(experiments),
        comparison.perturbations(experiments),
        comparison.other_evaluations(experiments),
    ]
    return Section(
        task=task,
        experiments=experiments,
        colours=colours,
        maps={each.label: _maps(each) for each in experiments},
        film_strips={each.label: _film_strips(each) for each in experiments},
        videos={each.label: _videos(each) for each in experiments},
        scores=[table for table in scores if table.rows],
        failures=comparison.failures(experiments),
        runs=comparison.each_run(experiments),
        learning=list(filter(None, learning)),
        metrics=list(filter(None, metrics)),
    )


def _metrics(series: Sequence[Series]) -> list[str]:
    columns = dict.fromkeys(column for each in series for log in each.logs for column in log)
    return [column for column in columns if column not in _NOT_METRICS and not column.startswith("blind_")]


def _maps(experiment: Experiment) -> list[Chart]:
    def draw(name: str, where: str, conditions: Sequence[str]) -> Chart | None:
        scores = (score for each in conditions for _, score in comparison.with_steps(experiment, each))
        outcomes = [outcome for score in scores for outcome in score.outcomes]
        return failure_map(f"{name}-{experiment.label}", f"Where it fails{where}", outcomes)

    perturbed = draw("perturbed-failures", " under perturbations", comparison.conditions([experiment]))
    elsewhere = draw("other-failures", " in other evaluations", comparison.others([experiment]))
    return list(filter(None, [draw("failures", "", [""]), perturbed, elsewhere]))


def _film_strips(experiment: Experiment) -> list[Media]:
    """One for each kind of failure, from clean scenes if they have one."""
    found: dict[str, Media] = {}
    for condition in ("", *comparison.conditions([experiment]), *comparison.others([experiment])):
        for (run, score), kind in itertools.product(comparison.with_steps(experiment, condition), KINDS):
            for path in sorted(score.folder.glob(f"failures/{kind}_*.png"))[:1]:
                found.setdefault(
                    kind, Media(_caption(in_words(kind).capitalize(), condition, run.seed), path)
                )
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
