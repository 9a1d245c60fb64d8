"""A report's experiments: which runs are seeds of one, and what each is called."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from armkit.envs.identity import same_env
from armkit.helpers.errors import ArmkitError
from armkit.runners.report.folders import Run, grouped, merged, read_runs
from armkit.runners.report.scores import Evaluations, Score
from armkit.runners.train.config import (
    DEMOS_KEY,
    MACHINE_SETTINGS,
    OUTPUT_SETTINGS,
    SOURCE_KEY,
    experiment_settings,
)
from armkit.runners.train.provenance import Source

_DEMO_PATH, _HELD_OUT_PATH = "rlbench.demo_path", "rlbench.eval_demo_path"
_GLITCHES_KEY = "rlbench.keypoints.skip_glitches"
_BY_EFFECT = (SOURCE_KEY, DEMOS_KEY, _GLITCHES_KEY)
"""Runs may differ in these settings, and still have learnt from the same."""
_UNKNOWN = "not recorded"
_HEADINGS = ("task", "setting")
"""No experiment can have these names, which head columns in tables that have one for each experiment."""

Scores = list[tuple[int, Score]]
"""One evaluation of several runs, each with its training seed."""


class Experiment:
    """Runs that are seeds of one setup. `read_experiments` fills in what sets it apart from others."""

    def __init__(self, runs: list[Run]) -> None:
        self.runs = runs
        self.task, self.method, self.recipe, self.backend = runs[0].kind
        self.unfinished_tests = sum(run.has_unfinished_test for run in runs)
        self.environment = next(filter(None, (run.provenance.environment for run in runs)), None)

        self.settings = dict(runs[0].settings)
        if any(run.settings.get(_GLITCHES_KEY) for run in runs):
            self.settings[_GLITCHES_KEY] = True
        if len({run.settings.get(SOURCE_KEY) for run in runs}) > 1:
            self.settings[SOURCE_KEY] = _any_seed(self.settings[SOURCE_KEY])

        self.differences = ""
        """Its values of what differs among experiments of one task, method, recipe and backend."""
        self.departures = ""
        """Those of its `differences` that most of these experiments do not share."""
        self.name = ""
        """From `--name`, if any."""

    def scores(self, pick: Callable[[Evaluations], Score | None]) -> Scores:
        return [(run.seed, score) for run in self.runs if (score := pick(run.evaluations))]

    @property
    def tests(self) -> Scores:
        """Empty while any run's test is unfinished, since a mean of the finished ones would be biased."""
        return [] if self.unfinished_tests else self.scores(lambda each: each.test)

    def with_steps(self, case: str) -> Scores:
        return self.scores(lambda each: each.with_steps(case))

    @property
    def inputs(self) -> dict[str, str]:
        """Digests and versions of its environment and demos, as far as they were recorded."""
        found = {}
        if environment := self.environment:
            found = {"environment": environment.title, "task_version": environment.task_version}
        for run in self.runs:
            found |= {name: digest[:6] for name, digest in _demo_digests(run).items()}
        return found

    @property
    def label(self) -> str:
        is_plain = self.method == self.settings["method.name"]
        title = f"{self.method} ({self.recipe})" if is_plain else f"{self.method}, {self.recipe}"
        return self.name or ", ".join(filter(None, (title, self.backend, self.departures)))


def read_experiments(paths: Sequence[Path], names: Sequence[Sequence[str]] = ()) -> list[Experiment]:
    """Every run at or under the paths, each counted once. Each of `names` is a folder and a name."""
    experiments = [Experiment(runs) for runs in _group_runs(read_runs(paths))]
    robots = {each.environment.name for each in experiments if each.environment and each.environment.digest}
    for _, peers in itertools.groupby(experiments, key=lambda each: each.runs[0].kind):
        _note_differences(list(peers), always_says_where=len(robots) > 1)
    for folder, name in names:
        _give_name(experiments, Path(folder).expanduser(), " ".join(name.split()))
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


def _note_differences(peers: Sequence[Experiment], *, always_says_where: bool) -> None:
    settings = [each.settings for each in peers]
    compared = [key for key in _differing(settings) if key not in OUTPUT_SETTINGS]
    facts = [{key: own.get(key) for key in compared} for own in settings]
    environments = [each.environment for each in peers]
    if not all(same_env(*pair) for pair in itertools.combinations(environments, 2)):
        facts = [own | _environment_facts(each, peers) for own, each in zip(facts, peers, strict=True)]
    # Digests and folders say little, so they serve only where nothing else tells two apart.
    for key in ("demos", "held_out_demos", "first_run"):
        values = [(each.inputs | {"first_run": str(each.runs[0].path)}).get(key, _UNKNOWN) for each in peers]
        tied = [{value for other, value in zip(facts, values, strict=True) if other == own} for own in facts]
        for own, value, among in zip(facts, values, tied, strict=True):
            if len(among) > 1:
                own[key] = value
    keys = _differing(facts)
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
        each.differences, each.departures = ", ".join(differences.values()), ", ".join(departures.values())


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


def _give_name(experiments: Sequence[Experiment], folder: Path, name: str) -> None:
    if not name:
        raise ArmkitError(f"--name {folder} needs a name that is not blank.")
    for each in experiments_under(folder, experiments, "--name"):
        if each.name not in ("", name):
            raise ArmkitError(f"--name calls {folder} both '{each.name}' and '{name}'. Keep one.")
        each.name = name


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
    compared = {run: (run.method, _compared(run.settings)) for run in runs}
    alike = grouped(runs, lambda one, other: compared[one] == compared[other])
    groups = [group for each in alike for agreeing in _by_inputs(each) for group in _by_machine(agreeing)]
    return sorted(groups, key=lambda group: runs.index(group[0]))


def _any_seed(path: str) -> str:
    return re.sub(r"\bseed\d+(-\d+)?\b", "seed*", path)


def _by_inputs(runs: Sequence[Run]) -> list[list[Run]]:
    """Group by demos, environment and source. A run that recorded less joins the one group that it fits."""
    missing = {run: [value is None for value in vars(run.provenance).values()] for run in runs}
    groups = grouped(runs, lambda one, other: missing[one] == missing[other] and _same_inputs(one, other))
    fits: dict[Run, list[bool]] = {}
    for group in groups:
        row = [any(_same_inputs(*pair) for pair in itertools.product(group, other)) for other in groups]
        fits |= dict.fromkeys(group, row)
    return merged(groups, lambda one, other: fits[one[0]] == fits[other[0]])


def _by_machine(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs with other machine settings are more seeds of one experiment, unless they share a seed."""
    keys = MACHINE_SETTINGS - {_DEMO_PATH, _HELD_OUT_PATH}
    alike = grouped(runs, lambda one, other: all(one.settings.get(k) == other.settings.get(k) for k in keys))
    return merged(alike, lambda one, other: not {run.seed for run in one} & {run.seed for run in other})


def _compared(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in experiment_settings(settings).items() if key not in _BY_EFFECT}


def _same_inputs(one: Run | Source, other: Run | Source) -> bool:
    return (
        same_env(one.provenance.environment, other.provenance.environment)
        and _same_demos(one, other, "demos", [_DEMO_PATH, DEMOS_KEY])
        and _same_demos(one, other, "held_out_demos", [_HELD_OUT_PATH])
        and _same_frames(one, other)
        and _same_source(one, other)
    )


def _demo_digests(run: Run | Source) -> dict[str, str]:
    """Only stored demos have one that counts, since an expert records other demos for each seed."""
    digests = {
        "demos": run.settings.get(_DEMO_PATH) and run.provenance.demo_digest,
        "held_out_demos": run.settings.get(_HELD_OUT_PATH) and run.provenance.held_out_digest,
    }
    return {name: digest for name, digest in digests.items() if digest}


def _same_demos(one: Run | Source, other: Run | Source, name: str, keys: Sequence[str]) -> bool:
    """By digest if both have one, since other paths and counts can give the same demos; else by `keys`."""
    ours, theirs = _demo_digests(one).get(name), _demo_digests(other).get(name)
    if ours and theirs:
        return ours == theirs
    return all(one.settings.get(key) == other.settings.get(key) for key in keys)


def _same_frames(one: Run | Source, other: Run | Source) -> bool:
    """Skipping glitches changes nothing in demos that have none, such as a built-in expert's."""
    if bool(one.settings.get(_GLITCHES_KEY)) == bool(other.settings.get(_GLITCHES_KEY)):
        return True
    if not one.settings.get(_DEMO_PATH):
        return not (one.provenance.environment and one.provenance.environment.digest)
    ours, theirs = (run.demo_targets if isinstance(run, Run) else None for run in (one, other))
    return ours is not None and ours == theirs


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
