"""Why an episode failed, as far as the arm itself can tell, and a film strip of it."""

from collections.abc import Sequence

import numpy as np

from armkit.helpers.scene import DemoFacts
from armkit.helpers.spaces import Action
from armkit.runners.evaluate.pictures import CYAN, strip_png, tile
from armkit.runners.evaluate.progress import Failure, Progress
from armkit.runners.rollouts.jobs import Rollout

KINDS = (
    *("out_of_reach", "closed_on_nothing", "dropped", "wrong_object", "wrong_place", "repeated_pose"),
    *("out_of_time", "ended_early", "aborted"),
)
_STEPS_SHOWN, _STEPS_BEFORE_FAILURE = 7, 3
_SAME_PLACE, _SAME_ORIENTATION = 0.015, np.cos(np.radians(10) / 2)
_SPARE_REPEATS = 1
"""A policy may name a pose once more than the demos do, to correct itself."""


def failure_of(rollout: Rollout, progress: Progress, facts: DemoFacts | None) -> Failure | None:
    """An abort or an invalid action; else the first mistake that was not put right; else how it ended."""
    if rollout.success:
        return None
    last = rollout.steps - 1
    if rollout.aborted:
        return Failure("aborted", last)
    if rollout.invalid:
        return Failure("out_of_reach", last)
    if progress.mistake:
        return progress.mistake
    if rollout.trace and not rollout.timed_out:
        return Failure("ended_early", last)
    shown = facts.mean_keypoints if facts else ()
    usual = max((_repeats(shown[: count + 1]) for count in range(len(shown))), default=1)
    if (repeats := _repeats([step["action"] for step in rollout.trace])) > usual + _SPARE_REPEATS:
        return Failure("repeated_pose", rollout.steps - repeats)
    return Failure("out_of_time", last)


def _repeats(actions: Sequence[Sequence[float]]) -> int:
    """How many actions in a row, at the end, are the same as the last."""
    for count, action in enumerate(reversed(actions)):
        one, last = Action.of(np.array(action)), Action.of(np.array(actions[-1]))
        is_near = np.linalg.norm(one.position - last.position) < _SAME_PLACE
        is_aligned = abs(one.quat_xyzw @ last.quat_xyzw) > _SAME_ORIENTATION
        if not (is_near and is_aligned and one.opens == last.opens):
            return count
    return len(actions)


def in_words(kind: str) -> str:
    return kind.replace("_", " ")


def film_strip_png(rollout: Rollout, failure: Failure, progress: Progress, episode: int) -> bytes:
    """The policy's images at the steps around the failure. If time ran out, they span the episode."""
    count, tiles = min(_STEPS_SHOWN, rollout.steps), []
    first = max(min(failure.step - _STEPS_BEFORE_FAILURE, rollout.steps - count), 0)
    last = first + count - 1
    for index in np.linspace(0 if failure.kind == "out_of_time" else first, last, count).round().astype(int):
        step = rollout.trace[index]
        value = "" if step["value"] is None else f", value {step['value']:.2f}"
        outcome = f"then {step['gripper']}" if step["gripper"] else " "
        if index in progress.passed_at:
            outcome += f": passed {progress.names[progress.passed_at.index(index)]}"
        if index == failure.step:
            outcome = in_words(failure.kind).upper()
        tiles.append(tile(rollout.images[index], {CYAN: step["action"]}, [f"Step {index}{value}", outcome]))
    if last + 1 < len(rollout.images):
        tiles.append(tile(rollout.images[last + 1]._replace(attention=None), {}, ["Afterwards"]))
    reason = f" ({rollout.invalid_reason})" if rollout.invalid_reason else ""
    goal = f' Goal: "{rollout.goal}".' if rollout.goal else ""
    title = f"Episode {episode}: {in_words(failure.kind)}{reason}.{goal}"
    if (stages := len(progress.names)) > 1:
        title += f" Passed {len(progress.passed_at)} of {stages} stages; next: {progress.next_stage}."
    title += " Blue: the pose that was chosen."
    return strip_png(title, tiles)
