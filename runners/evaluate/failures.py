"""Why an episode failed, as far as the arm itself can tell, and a film strip of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armkit.helpers.formats import Document
from armkit.helpers.spaces import Action
from armkit.runners.evaluate.pictures import CYAN, strip_png, tile
from armkit.runners.rollouts.jobs import Rollout

KINDS = ("out_of_reach", "closed_on_nothing", "dropped", "out_of_time", "ended_early", "aborted")
_STEPS_SHOWN, _STEPS_BEFORE_FAILURE = 7, 3


class Failure(NamedTuple):
    kind: str
    step: int
    """The index of the action at which it showed."""


def failure_of(rollout: Rollout, *, grasps: bool) -> Failure | None:
    """An abort or an invalid action; else the first miss or drop with no later grasp; else how it ended."""
    if rollout.success:
        return None
    last = rollout.steps - 1
    if rollout.aborted:
        return Failure("aborted", last)
    if rollout.invalid:
        return Failure("out_of_reach", last)
    mishap = _grasp_failure(rollout.trace) if grasps else None
    return mishap or Failure("out_of_time" if rollout.timed_out or not rollout.trace else "ended_early", last)


def _grasp_failure(trace: Sequence[Document]) -> Failure | None:
    mishap, before = None, None
    for index, step in enumerate(trace):
        if step["gripper"] == "holding":
            mishap = None
        elif step["gripper"] == "empty" and not Action.of(step["action"]).opens:
            mishap = mishap or Failure("dropped" if before == "holding" else "closed_on_nothing", index)
        before = step["gripper"]
    return mishap


def in_words(kind: str) -> str:
    return kind.replace("_", " ")


def film_strip_png(rollout: Rollout, failure: Failure, episode: int) -> bytes:
    """The policy's images at the steps around the failure. If time ran out, they span the episode."""
    count, tiles = min(_STEPS_SHOWN, rollout.steps), []
    first = max(min(failure.step - _STEPS_BEFORE_FAILURE, rollout.steps - count), 0)
    last = first + count - 1
    for index in np.linspace(0 if failure.kind == "out_of_time" else first, last, count).round().astype(int):
        step = rollout.trace[index]
        value = "" if step["value"] is None else f", value {step['value']:.2f}"
        outcome = f"then {step['gripper']}" if step["gripper"] else " "
        if index == failure.step:
            outcome = in_words(failure.kind).upper()
        tiles.append(tile(rollout.images[index], {CYAN: step["action"]}, [f"Step {index}{value}", outcome]))
    if last + 1 < len(rollout.images):
        tiles.append(tile(rollout.images[last + 1]._replace(attention=None), {}, ["Afterwards"]))
    reason = f" ({rollout.invalid_reason})" if rollout.invalid_reason else ""
    goal = f' Goal: "{rollout.goal}".' if rollout.goal else ""
    title = f"Episode {episode}: {in_words(failure.kind)}{reason}.{goal} Blue: the pose that was chosen."
    return strip_png(title, tiles)
