"""A run's saved evaluations read back: episodes in scenes, and errors on demos."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from armkit.envs.backends import all_backends
from armkit.envs.config import EnvConfig
from armkit.envs.identity import EnvIdentity, same_env
from armkit.envs.perturbations import FACTORS
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RESULT, Document
from armkit.helpers.seeds import stream_of
from armkit.helpers.spaces import Action
from armkit.helpers.tables import Numbers
from armkit.runners.evaluate.earlier import with_earlier
from armkit.runners.evaluate.intervals import REPORTED_ERRORS, standard_errors
from armkit.runners.evaluate.timing import time_to_success
from armkit.runners.rollouts.episode_log import read_episode_log

logger = logging.getLogger(__name__)

VALIDATION = "validation"


class Outcome(NamedTuple):
    """One episode. A result from an earlier release lacks some of these."""

    scene: int | None
    success: bool
    task: str | None
    variation: int | None
    goal: str | None
    failure: str | None
    invalid_reason: str | None
    place: tuple[float, float] | None
    """x and y of the mistake or the repeated pose; else of where the gripper first closed, or last went."""


class StageCount(NamedTuple):
    task: str
    stage: str
    episodes: int
    passed: int


@dataclass(frozen=True)
class Score:
    folder: Path
    success_rate: float
    interval: tuple[float, float]
    invalid_action_rate: float
    outcomes: tuple[Outcome, ...]
    has_steps: bool
    stages: tuple[StageCount, ...] = ()
    time_to_success: Mapping[str, float] = field(default_factory=dict)
    time_of_demos: Mapping[str, float] = field(default_factory=dict)
    """Both by unit."""

    @property
    def episodes(self) -> int:
        return len(self.outcomes)

    def within(self, task: str, variation: int | None) -> "Score | None":
        """The score in one task, or in one variation of it. None if it has no such episodes."""
        own = tuple(
            each for each in self.outcomes if each.task == task and variation in (None, each.variation)
        )
        return replace(self, success_rate=fmean(each.success for each in own), outcomes=own) if own else None


class Unfinished(NamedTuple):
    """A robot's evaluation that was cut off, whose episodes are only in its episode log."""

    evaluation: str
    episodes: int
    succeeded: int
    aborted: int
    failed_otherwise: int
    folder: Path


@dataclass
class Evaluations:
    """The evaluations of a run's tested checkpoint, or else of its best."""

    test: Score | None = None
    retest: Score | None = None
    """The longest later evaluation on the test scenes. It has steps, which an older final test lacks."""
    perturbed: dict[str, Score] = field(default_factory=dict)
    """For each perturbation, the longest evaluation on the test scenes."""
    others: dict[str, Score] = field(default_factory=dict)
    """All others, by a label of what sets them apart. Repeats of one are pooled."""
    errors: dict[str, Numbers] = field(default_factory=dict)
    """Prediction errors, by the demos that they were measured on."""

    def add_other(self, label: str, score: Score) -> None:
        self.others[label] = _pooled(self.others[label], score) if label in self.others else score

    def with_steps(self, case: str) -> Score | None:
        """One that says why episodes failed. A case is a condition, another evaluation, or "" for clean."""
        choices = [self.perturbed.get(case), self.others.get(case)] if case else [self.test, self.retest]
        known = [score for score in choices if score and score.has_steps]
        # A release's result has no stages, and names fewer kinds of failure.
        return max(known, key=lambda score: bool(score.stages), default=None)


def read_evaluations(
    run: Path, validations: Sequence[Numbers], last_update: int, trained_in: EnvIdentity | None
) -> Evaluations:
    found, update, seed = Evaluations(), str(last_update), 0
    if on_demos := [row for row in validations if "pose_error" in row]:
        best = found.errors[VALIDATION] = min(on_demos, key=lambda row: (row["pose_error"], -row["update"]))
        update = f"{best['update']:.0f}"
    elif in_scenes := [row for row in validations if "success_rate" in row]:
        update = f"{max(in_scenes, key=lambda row: (row['success_rate'], row['update']))['update']:.0f}"
    if RESULT.exists_in(run):
        with _reading(run) as test:
            found.test = _score(run, test)
            update, seed = _update_of(test), test.get("seed", 0)
    elif (run / "episodes.csv").exists():
        logger.warning(f"{run / RESULT.file} is missing, so that run has no score. Resuming tests it again.")
    _, *earlier_tests = with_earlier(run)
    for folder in [*earlier_tests, *sorted(run.glob(f"evaluations/{update}-*"))]:
        for each in filter(RESULT.exists_in, with_earlier(folder)):
            try:
                with _reading(each) as result:
                    if folder in earlier_tests:
                        label = f"an earlier final test, of update {_update_of(result)}"
                        found.add_other(label, _score(each, result))
                    else:
                        _add(found, each, result, _name(folder).removeprefix(f"{update}-"), seed, trained_in)
            except ArmkitError as error:
                logger.warning(f"An evaluation is left out: {error}")
    return found


@contextmanager
def _reading(folder: Path) -> Iterator[Document]:
    """The result in a folder. A field that the block finds missing or malformed gives a short error."""
    try:
        yield RESULT.read(folder)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ArmkitError(
            f"{folder / RESULT.file} is not the result of an evaluation. Restore or remove it."
        ) from error


def _update_of(result: Document) -> str:
    return Path(str(result.get("checkpoint"))).name


def _name(folder: Path) -> str:
    """A robot's repeats of `<name>` are `<name>-2` and so on. An earlier release made none."""
    first = re.sub(r"-\d+$", "", folder.name)
    is_repeat = first != folder.name and folder.with_name(first).is_dir() and RESULT.exists_in(folder)
    return first if is_repeat and "environment" in RESULT.read(folder) else folder.name


def _add(
    found: Evaluations,
    folder: Path,
    result: Document,
    name: str,
    test_seed: int,
    trained_in: EnvIdentity | None,
) -> None:
    suffix = f', goal "{result["goal"]}"' if "goal" in result else ""
    suffix += "".join(f", {key}={value}" for key, value in result.get("overrides", {}).items())
    name = re.sub(r"-(goal|overrides)[0-9a-f]{6}", "", name)
    if "demos" in result:
        found.errors |= _errors(result, f"{result['demos']}{re.sub('^demos[0-9a-f]+', '', name)}{suffix}")
        return
    # A plain name has only the test's seed, a count, and at most one word, which may be a perturbation.
    score, plain = _score(folder, result), re.fullmatch(rf"seed{test_seed}-\d+episodes-?([a-z+]*)", name)
    suffix += _elsewhere(result, trained_in)
    is_on_test_scenes = plain and found.test and not suffix and _repeats_episodes(result)
    if not (plain and is_on_test_scenes) or (plain[1] and not set(plain[1].split("+")) <= set(FACTORS)):
        words = re.sub(r"^seed(\d+)-(\d+)episodes", r"\2 scenes of set \1", name).replace(" of set 0", "")
        found.add_other(words.replace("-", ", ") + suffix, score)
    elif plain[1]:
        found.perturbed[plain[1]] = _longest(score, found.perturbed.get(plain[1]))
    elif score.has_steps:
        found.retest = _longest(score, found.retest)


def _elsewhere(result: Document, trained_in: EnvIdentity | None) -> str:
    """What its folder's name does not say: which of the user's code it ran in, or which task version."""
    if not (recorded := result.get("environment")):
        return ""
    where = EnvIdentity(**recorded)
    is_elsewhere = trained_in is None or where.name != trained_in.name
    if same_env(where, trained_in) or (is_elsewhere and not where.has_users_code):
        return ""
    return f", in {where.title}" if where.digest else f", task {where.task_version}"


def _repeats_episodes(result: Document) -> bool:
    """Whether its backend repeats episodes. If not, scoring the test scenes again is new evidence."""
    backend = all_backends().get(str(result.get("backend", EnvConfig.backend)))
    return backend is not None and backend.repeats_seeds


def _pooled(one: Score, other: Score) -> Score:
    weights = one.episodes, other.episodes
    return replace(
        one,
        success_rate=fmean((one.success_rate, other.success_rate), weights),
        invalid_action_rate=fmean((one.invalid_action_rate, other.invalid_action_rate), weights),
        outcomes=one.outcomes + other.outcomes,
        has_steps=one.has_steps and other.has_steps,
        stages=one.stages + other.stages,
    )


def _longest(score: Score, other: Score | None) -> Score:
    return other if other and other.episodes > score.episodes else score


def _score(folder: Path, result: Document) -> Score:
    for name in (Path(video).name for video in result.get("videos", ())):
        if not (folder / "videos" / name).exists():
            logger.warning(f"{folder / 'videos' / name} is missing.")
    low, high = result["interval"]
    return Score(
        folder,
        float(result["success_rate"]),
        (float(low), float(high)),
        float(result["invalid_action_rate"]),
        tuple(map(_outcome, result["episodes"])),
        "failures" in result,
        tuple(
            StageCount(str(each["task"]), str(each["stage"]), int(each["episodes"]), int(each["passed"]))
            for each in result.get("stages", ())
        ),
        time_to_success(result["episodes"]),
        {unit: float(time) for unit, time in result.get("time_of_demos", {}).items()},
    )


def _outcome(episode: Document) -> Outcome:
    actions, place = [Action.of(step["action"]) for step in episode.get("trace", ())], None
    if actions:
        action = next((each for each in actions if not each.opens), actions[-1])
        if episode["failure"] not in (None, "out_of_time", "ended_early", "aborted"):
            # An object is dropped during a move, so it was last known to be held at the action before.
            action = actions[episode["failure_step"] - (episode["failure"] == "dropped")]
        x, y, _ = action.position
        place = float(x), float(y)
    about = map(episode.get, ("task", "variation", "goal", "failure", "invalid_reason"))
    return Outcome._make((episode.get("seed"), bool(episode.get("success")), *about, place))


def _errors(result: Document, label: str) -> dict[str, Numbers]:
    """The errors by label. Demos that were trained on are left out, unless all were."""

    def numbers(errors: Mapping[str, Any], episodes: Sequence[Document]) -> Numbers:
        found = {name: float(errors[name]) for name in REPORTED_ERRORS}
        if errors["blind"]:
            found |= {f"blind_{name}": float(errors["blind"][name]) for name in REPORTED_ERRORS}
        return {**found, "episodes": len(episodes), **standard_errors(episodes)}

    episodes = result["episodes"]
    if "held_out" in result:
        unseen = [each for each in episodes if not each["trained_on"]]
        return {f"{label}, less the training demos": numbers(result["held_out"], unseen)}
    if episodes[0]["trained_on"]:
        label += ", the training demos"
    found, groups = {label: numbers(result, episodes)}, result.get("by_variation", [])
    if len(groups) > 1:
        for group in groups:
            own = [each for each in episodes if all(each[key] == group[key] for key in ("task", "variation"))]
            found[f"{label}: {group['task']}, variation {group['variation']}"] = numbers(group, own)
    return found


def read_unfinished(run: Path) -> list[Unfinished]:
    """Those of any checkpoint. The validation episodes in a run's own log are left out."""
    names = dict.fromkeys(with_earlier(run), "an earlier final test") | {run: "final test"}
    for folder in sorted(run.glob("evaluations/*/")):
        names |= dict.fromkeys(with_earlier(folder), folder.name)
    found = []
    for folder, name in names.items():
        rollouts = list(read_episode_log(folder).values())
        if not folder.is_relative_to(run / "evaluations"):
            rollouts = [each for each in rollouts if stream_of(each.scene) == "test"]
        if rollouts and {(each.scene, each.success) for each in rollouts} != _in_result(folder):
            succeeded = sum(each.success for each in rollouts)
            aborted = sum(each.aborted for each in rollouts)
            count = len(rollouts)
            found.append(Unfinished(name, count, succeeded, aborted, count - succeeded - aborted, folder))
    return found


def _in_result(folder: Path) -> set[tuple[int, bool]]:
    """An episode log outlasts its evaluation if the process ends just as the result is saved."""
    with suppress(ArmkitError, LookupError, TypeError):
        return {(each["seed"], each["success"]) for each in RESULT.read(folder)["episodes"]}
    return set()
