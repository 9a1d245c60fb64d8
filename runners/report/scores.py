"""A run's saved evaluations read back: episodes in scenes, and errors on demos."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from armkit.envs.perturbations import FACTORS
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RESULT, Document
from armkit.helpers.tables import Numbers

logger = logging.getLogger(__name__)

ERRORS = ("position_error_m", "rotation_error_deg", "gripper_error")
VALIDATION = "validation"


class Outcome(NamedTuple):
    """One episode. A result from an earlier release says less."""

    scene: int | None
    success: bool
    task: str | None
    variation: int | None
    goal: str | None
    failure: str | None
    invalid_reason: str | None
    place: tuple[float, float] | None
    """x and y: of the mishap or the invalid action; else where the gripper first closed, or last went."""


@dataclass(frozen=True)
class Score:
    folder: Path
    success_rate: float
    interval: tuple[float, float]
    invalid_action_rate: float
    outcomes: tuple[Outcome, ...]
    has_steps: bool

    @property
    def episodes(self) -> int:
        return len(self.outcomes)


@dataclass
class Evaluations:
    """Those of the checkpoint that a run stands for."""

    test: Score | None = None
    retest: Score | None = None
    """The longest on the test scenes since. It has the steps that an earlier release's test lacks."""
    perturbed: dict[str, Score] = field(default_factory=dict)
    """By condition, the longest on the test scenes."""
    others: dict[str, Score] = field(default_factory=dict)
    """By what sets them apart."""
    errors: dict[str, Numbers] = field(default_factory=dict)
    """By the demos that they are on."""

    def with_steps(self, case: str) -> Score | None:
        choices = [self.perturbed.get(case), self.others.get(case)] if case else [self.test, self.retest]
        return next((score for score in choices if score and score.has_steps), None)


def read_evaluations(run: Path, validations: Sequence[Numbers], last_update: int) -> Evaluations:
    found, update, seed = Evaluations(), str(last_update), 0
    if on_demos := [row for row in validations if "pose_error" in row]:
        best = found.errors[VALIDATION] = min(on_demos, key=lambda row: (row["pose_error"], -row["update"]))
        update = f"{best['update']:.0f}"
    elif in_scenes := [row for row in validations if "success_rate" in row]:
        update = f"{max(in_scenes, key=lambda row: (row['success_rate'], row['update']))['update']:.0f}"
    if RESULT.exists_in(run):
        test = RESULT.read(run)
        found.test, update, seed = (
            _score(run, test),
            Path(str(test.get("checkpoint"))).name,
            test.get("seed", 0),
        )
    elif (run / "episodes.csv").exists():
        logger.warning(f"{run / RESULT.file} is missing, so that run has no score. Resuming tests it again.")
    for folder in sorted((run / "evaluations").glob("*")):
        if folder.name.startswith(f"{update}-") and RESULT.exists_in(folder):
            try:
                _add(found, folder, folder.name.removeprefix(f"{update}-"), seed)
            except ArmkitError as error:
                logger.warning(f"An evaluation is left out: {error}")
    return found


def _add(found: Evaluations, folder: Path, name: str, test_seed: int) -> None:
    result = RESULT.read(folder)
    told = f', told "{result["goal"]}"' if "goal" in result else ""
    name = re.sub(r"-goal[0-9a-f]{6}", "", name)
    if "demos" in result:
        found.errors |= _errors(
            folder, result, f"{result['demos']}{re.sub('^demos[0-9a-f]+', '', name)}{told}"
        )
        return
    score, plain = _score(folder, result), re.fullmatch(rf"seed{test_seed}-\d+episodes-?([a-z+]*)", name)
    if told or not (plain and found.test) or (plain[1] and not set(plain[1].split("+")) <= set(FACTORS)):
        words = re.sub(r"^seed(\d+)-(\d+)episodes", r"\2 scenes of set \1", name).replace(" of set 0", "")
        found.others[words.replace("-", ", ") + told] = score
    elif plain[1]:
        found.perturbed[plain[1]] = _longest(score, found.perturbed.get(plain[1]))
    elif score.has_steps:
        found.retest = _longest(score, found.retest)


def _longest(score: Score, other: Score | None) -> Score:
    return other if other and other.episodes > score.episodes else score


def _score(folder: Path, result: Document) -> Score:
    try:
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
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _unreadable(folder) from error


def _outcome(episode: Document) -> Outcome:
    actions, place = [step["action"] for step in episode.get("trace", ())], None
    if actions:
        action = next((each for each in actions if each[7] <= 0.5), actions[-1])
        if episode["failure"] in ("out_of_reach", "closed_on_nothing", "dropped"):
            # An object falls somewhere on the way, and was last known to be held where that way began.
            action = actions[episode["failure_step"] - (episode["failure"] == "dropped")]
        place = float(action[0]), float(action[1])
    about = map(episode.get, ("task", "variation", "goal", "failure", "invalid_reason"))
    return Outcome._make((episode.get("seed"), bool(episode.get("success")), *about, place))


def _errors(folder: Path, result: Document, label: str) -> dict[str, Numbers]:
    """Without the demos that were trained on, unless all were."""

    def numbers(errors: Mapping[str, Any]) -> Numbers:
        blind = {f"blind_{name}": float(errors["blind"][name]) for name in ERRORS} if errors["blind"] else {}
        return {name: float(errors[name]) for name in ERRORS} | blind

    try:
        if "held_out" in result:
            return {f"{label}, less the training demos": numbers(result["held_out"])}
        label += ", the training demos" * result["episodes"][0]["trained_on"]
        groups = result.get("by_variation", [])
        return {label: numbers(result)} | {
            f"{label}: {each['task']}, variation {each['variation']}": numbers(each)
            for each in groups
            if len(groups) > 1
        }
    except (ValueError, LookupError, TypeError) as error:
        raise _unreadable(folder) from error


def _unreadable(folder: Path) -> ArmkitError:
    return ArmkitError(f"{folder / RESULT.file} is not the result of an evaluation. Restore or remove it.")
