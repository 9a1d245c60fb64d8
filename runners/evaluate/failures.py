"""Why an episode failed, as far as the arm itself can tell, and a film strip of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from armkit.helpers.formats import Document
from armkit.runners.evaluate.pictures import CYAN, strip_png, tile

if TYPE_CHECKING:  # A report needs no torch.
    from armkit.runners.rollouts.rollout import Rollout

KINDS = ("out_of_reach", "closed_on_nothing", "dropped", "out_of_time", "ended_early", "aborted")
_FILMED_STEPS, _LEAD_IN = 7, 3


class Failure(NamedTuple):
    kind: str
    step: int
    """The action at which it showed, from 0."""


def failure_of(rollout: Rollout, *, grasps: bool) -> Failure | None:
    """An abort or invalid action; else the first mishap that no later grasp made good; else its ending."""
    if rollout.success:
        return None
    last = rollout.steps - 1
    if rollout.aborted:
        return Failure("aborted", last)
    if rollout.invalid:
        return Failure("out_of_reach", last)
    mishap, before = None, None
    for index, step in enumerate(rollout.trace if grasps else ()):
        if step["gripper"] == "holding":
            mishap = None
        elif step["gripper"] == "empty" and step["action"][7] <= 0.5:
            mishap = mishap or Failure("dropped" if before == "holding" else "closed_on_nothing", index)
        before = step["gripper"]
    return mishap or Failure("out_of_time" if rollout.timed_out or not rollout.trace else "ended_early", last)


def in_words(kind: str) -> str:
    return kind.replace("_", " ")


def count_failures(episodes: Sequence[Document]) -> dict[str, int]:
    return {kind: sum(episode["failure"] == kind for episode in episodes) for kind in KINDS}


def film_png(rollout: Rollout, failure: Failure, episode: int) -> bytes:
    """The view before and after the steps around the failure. If time ran out, those of all the episode."""
    count, tiles = min(_FILMED_STEPS, rollout.steps), []
    first = max(min(failure.step - _LEAD_IN, rollout.steps - count), 0)
    last = first + count - 1
    for index in np.linspace(0 if failure.kind == "out_of_time" else first, last, count).round().astype(int):
        step = rollout.trace[index]
        value = "" if step["value"] is None else f", value {step['value']:.2f}"
        outcome = f"then {step['gripper']}" if step["gripper"] else " "
        if index == failure.step:
            outcome = in_words(failure.kind).upper()
        tiles.append(tile(rollout.shots[index], {CYAN: step["action"]}, [f"Step {index}{value}", outcome]))
    tiles += [
        tile(shot._replace(attention=None), {}, ["Afterwards"]) for shot in rollout.shots[last + 1 : last + 2]
    ]
    reason = f" ({rollout.invalid_reason})" if rollout.invalid_reason else ""
    told = f' Told "{rollout.goal}".' if rollout.goal else ""
    title = f"Episode {episode}: {in_words(failure.kind)}{reason}.{told} Blue: the pose that was chosen."
    return strip_png(title, tiles)
