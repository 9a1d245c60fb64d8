"""A report's experiments: which runs are seeds of one, and what each is called."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from armkit.envs.identity import EnvIdentity, same_env
from armkit.helpers.errors import ArmkitError
from armkit.runners.report.folders import Run, merged, read_runs
from armkit.runners.report.scores import Score
from armkit.runners.train.config import (
    DEMOS_KEY,
    MACHINE_SETTINGS,
    OUTPUT_SETTINGS,
    SOURCE_KEY,
    experiment_settings,
)
from armkit.runners.train.provenance import Source

_DEMO_PATHS = ("rlbench.demo_path", "rlbench.eval_demo_path")
_GLITCHES_KEY = "rlbench.keypoints.skip_glitches"
_BY_EFFECT = (SOURCE_KEY, DEMOS_KEY, _GLITCHES_KEY)
"""Runs may differ in these settings, and still have learnt from the same."""
_UNKNOWN = "not recorded"
_HEADINGS = ("task", "setting")
"""No experiment can have these names, which head columns in tables that have one for each experiment."""


@dataclass(frozen=True)
class Experiment:
    runs: list[Run]
    differences: str = ""
    """Its values of the settings that differ among experiments of one task, method, recipe and backend."""
    departures: str = ""
    """Those of its `differences` that most of these experiments do not share."""
    name: str = ""
    """From `--name`, if any."""

    @property
    def settings(self) -> dict[str, Any]:
        settings = self.runs[0].settings
        if any(run.settings.get(_GLITCHES_KEY) for run in self.runs):
            settings = settings | {_GLITCHES_KEY: True}
        if len({run.settings.get(SOURCE_KEY) for run in self.runs}) > 1:
            return settings | {SOURCE_KEY: _any_seed(settings[SOURCE_KEY])}
        return settings

    @property
    def unfinished_tests(self) -> int:
        return sum(run.has_unfinished_test for run in self.runs)

    def test_of(self, run: Run) -> Score | None:
        """None while any run's test is unfinished, since a mean of the finished ones would be biased."""
        return None if self.unfinished_tests else run.evaluations.test

    @property
    def task(self) -> str:
        return self.runs[0].task

    @property
    def method(self) -> str:
        return self.runs[0].method

    @property
    def environment(self) -> EnvIdentity | None:
        return next(filter(None, (run.provenance.environment for run in self.runs)), None)

    @property
    def inputs(self) -> dict[str, str]:
        """Digests and versions of its environment and demos, as far as they were recorded."""
        found = {}
        if environment := self.environment:
            found = {"environment": environment.title, "task_version": environment.task_version}
        for known, settings in ((run.provenance, run.settings) for run in self.runs):
            if settings.get("rlbench.demo_path") and known.demo_digest:
                found["demos"] = known.demo_digest[:6]
            if settings.get("rlbench.eval_demo_path") and known.held_out_digest:
                found["held_out_demos"] = known.held_out_digest[:6]
        return found

    @property
    def label(self) -> str:
        _, method, recipe, backend = self.runs[0].kind
        title = f"{method} ({recipe})" if method == self.settings["method.name"] else f"{method}, {recipe}"
        return self.name or ", ".join(filter(None, (title, backend, self.departures)))


def read_experiments(paths: Sequence[Path], names: Sequence[Sequence[str]] = ()) -> list[Experiment]:
    """Every run at or under the paths, each counted once. Each of `names` is a folder and a name."""
    found = [Experiment(runs) for runs in _group_runs(read_runs(paths))]
    robots = {each.environment.name for each in found if each.environment and each.environment.digest}
    experiments = [
        described
        for _, peers in itertools.groupby(found, key=lambda each: each.runs[0].kind)
        for described in _with_differences(list(peers), always_says_where=len(robots) > 1)
    ]
    for folder, name in names:
        experiments = _named(experiments, Path(folder).expanduser(), " ".join(name.split()))
    if names:
        _check_names(experiments)
    return experiments


def experiments_under(folder: Path, experiments: Sequence[Experiment], option: str) -> list[Experiment]:
    """Those that have a run at or under the folder: at least one, and at most one of each task."""
    inside = folder.resolve()
    found = [e for e in experiments if any(run.path.resolve().is_relative_to(inside) for run in e.runs)]
    if not found:
        raise ArmkitError(
            f"{option} {folder} holds none of the report's runs. Name one of them, or its folder."
        )
    for task, own in itertools.groupby(found, key=lambda each: each.task):
        if (count := len(list(own))) > 1:
            raise ArmkitError(f"{option} {folder} holds {count} experiments on {task}. Name one run.")
    return found


def _with_differences(peers: Sequence[Experiment], *, always_says_where: bool) -> list[Experiment]:
    settings = [each.settings for each in peers]
    compared = [key for key in _differing(settings) if key not in OUTPUT_SETTINGS]
    facts = [{key: own.get(key) for key in compared} for own in settings]
    if not all(
        same_env(one.environment, other.environment) for one, other in itertools.combinations(peers, 2)
    ):
        facts = [own | _environment_facts(each, peers) for own, each in zip(facts, peers, strict=True)]
    # Digests and folders say little, so they serve only where nothing else tells two apart.
    for key in ("demos", "held_out_demos", "first_run"):
        values = [(each.inputs | {"first_run": str(each.runs[0].path)}).get(key, _UNKNOWN) for each in peers]
        tied = [{value for other, value in zip(facts, values, strict=True) if other == own} for own in facts]
        facts = [
            own | {key: value} if len(among) > 1 else own
            for own, value, among in zip(facts, values, tied, strict=True)
        ]
    described, keys = [], _differing(facts)
    for each, own in zip(peers, facts, strict=True):
        differences = {key: f"{key}={own[key]}" for key in keys if key in own}
        departures = {
            key: text
            for key, text in differences.items()
            if 2 * sum(other.get(key) == own[key] for other in facts) <= len(peers)
        }
        if always_says_where and each.environment and each.environment.digest:
            where = {"environment": differences.get("environment", f"environment={each.environment.name}")}
            differences, departures = differences | where, departures | where
        texts = {"differences": ", ".join(differences.values()), "departures": ", ".join(departures.values())}
        described.append(Experiment(each.runs, **texts))
    return described


def _environment_facts(experiment: Experiment, peers: Sequence[Experiment]) -> dict[str, str]:
    known = [each.environment for each in peers if each.environment]
    key = "environment" if any(each.digest for each in known) else "task_version"
    if (own := experiment.environment) is None:
        return {key: _UNKNOWN}
    if key == "task_version":
        return {key: own.task_version}
    namesakes = [each for each in known if each.name == own.name]
    facts = {key: own.title if any(each.digest != own.digest for each in namesakes) else own.name}
    if any(each.digest == own.digest and each.changed_tasks(own) for each in namesakes):
        facts["task_version"] = own.task_version
    return facts


def _differing(facts: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = sorted({key for each in facts for key in each})
    return [key for key in keys if any(each.get(key) != facts[0].get(key) for each in facts)]


def _named(experiments: Sequence[Experiment], folder: Path, name: str) -> list[Experiment]:
    if not name:
        raise ArmkitError(f"--name {folder} needs a name that is not blank.")
    meant = {id(each): each for each in experiments_under(folder, experiments, "--name")}
    if earlier := next((each.name for each in meant.values() if each.name not in ("", name)), None):
        raise ArmkitError(f"--name calls the experiment of {folder} both '{earlier}' and '{name}'. Keep one.")
    return [replace(each, name=name) if id(each) in meant else each for each in experiments]


def _check_names(experiments: Sequence[Experiment]) -> None:
    headings = {*_HEADINGS, *(f"{each.label}_{end}" for each in experiments for end in ("low", "high"))}
    for each in filter(lambda each: each.name, experiments):
        if each.name in headings:
            raise ArmkitError(f"--name '{each.name}' is the heading of another column. Choose another name.")
        for other in experiments:
            if other is not each and (other.task, other.label) == (each.task, each.name):
                raise ArmkitError(
                    f"{each.runs[0].path} and {other.runs[0].path} are different experiments on {each.task}, "
                    f"and both would be called '{each.name}'. Give each a --name of its own."
                )


def _group_runs(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs of each experiment, in the order of their first runs."""

    def have_same_settings(one: list[Run], other: list[Run]) -> bool:
        ours, theirs = ((group[0].method, _compared(group[0].settings)) for group in (one, other))
        return ours == theirs

    alike = merged([[run] for run in runs], have_same_settings)
    groups = [group for each in alike for agreeing in _by_inputs(each) for group in _by_machine(agreeing)]
    places = {run.path: place for place, run in enumerate(runs)}
    return sorted(groups, key=lambda group: places[group[0].path])


def _any_seed(path: str) -> str:
    return re.sub(r"\bseed\d+(-\d+)?\b", "seed*", path)


def _by_inputs(runs: Sequence[Run]) -> list[list[Run]]:
    """Group by demos, environment and source. A run that recorded less joins the one group that it fits."""

    def are_alike(one: list[Run], other: list[Run]) -> bool:
        ours, theirs = (
            [each is None for each in vars(group[0].provenance).values()] for group in (one, other)
        )
        return ours == theirs and _same_inputs(one[0], other[0])

    groups = merged([[run] for run in runs], are_alike)
    fits: dict[Path, list[bool]] = {}
    for group in groups:
        row = [any(_same_inputs(*pair) for pair in itertools.product(group, other)) for other in groups]
        fits |= {run.path: row for run in group}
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
    if bool(one.settings.get(_GLITCHES_KEY)) == bool(other.settings.get(_GLITCHES_KEY)):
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
        return len({_any_seed(str(run.settings.get(SOURCE_KEY))) for run in (one, other)}) == 1
    # Each has the settings of the release that recorded it.
    first, second = _compared(ours.settings), _compared(theirs.settings)
    return (
        all(second.get(key, value) == value for key, value in first.items())
        and not set(ours.checkpoint).isdisjoint(theirs.checkpoint)
        and _same_inputs(ours, theirs)
    )
