"""Finding steps of two demos that may look alike and that lead apart, without comparing every image."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.look_alikes import APART, Images, memories_differ, poses_alike
from armkit.helpers.event_memory import SAME_PLACE
from armkit.helpers.spaces import Action

_FAR = 0.06
"""Metres between targets that lead apart. A pixel's shift of two objects can explain nearly as much."""
_BLOCK, _SKETCH_SIZE = 8, 24
"""Images are averaged over blocks of this many pixels a side, and then projected to so many numbers."""


class Summary(NamedTuple):
    """The few numbers that are kept of a step. Those of several steps have a first axis more."""

    pose: FloatArray
    target: FloatArray
    next_target: FloatArray
    """The keypoint after `target`, or `target` again at the end of the demo."""
    history: FloatArray
    """(timesteps - 1, 8): the poses in the earlier frames that the policy sees."""
    memory: FloatArray
    sketch: FloatArray


def sketch_of(images: Images) -> FloatArray:
    """A few numbers that are close for images that are alike."""
    colours = images.values[:, :3]
    blocks = colours.reshape(-1, _BLOCK, colours.shape[3] // _BLOCK, _BLOCK).mean((1, 3)).ravel()
    return blocks @ _projection(len(blocks))


@cache
def _projection(size: int) -> FloatArray:
    return np.random.default_rng(0).normal(0, _SKETCH_SIZE**-0.5, (size, _SKETCH_SIZE))


def pasts_differ(one: Summary, other: Summary, memory_size: int) -> np.ndarray:
    """Whether the policy's memory or its earlier frames tell the steps apart."""
    same_history = poses_alike(one.history, other.history, APART).all(-1)
    return memories_differ(one.memory, other.memory, memory_size) | ~same_history


def forks(steps: Sequence[Summary], demos: Sequence[Path], memory_size: int) -> dict[tuple[int, int], float]:
    """Pairs each step with the most similar of another demo that leads elsewhere from the same pose.

    `demos` has each step's demo. Returns each pair's indices, with the distance between their sketches.
    """
    table = Summary(*map(np.array, zip(*steps, strict=True)))
    owners = np.unique([str(path) for path in demos], return_inverse=True)[1]
    positions = Action.of(table.pose).position
    order = np.argsort(positions[:, 0], kind="stable")
    windows = np.searchsorted(positions[order, 0], positions[:, :1] + [-SAME_PLACE, SAME_PLACE])
    found = {}
    for index, (step, (start, end)) in enumerate(zip(steps, windows, strict=True)):
        near = order[start:end]
        near = near[(np.abs(positions[near] - positions[index]) < SAME_PLACE).all(1)]
        near = near[owners[near] != owners[index]]
        others = Summary(*(column[near] for column in table))
        rivals = poses_alike(step.pose, others.pose) & ~pasts_differ(step, others, memory_size)
        rivals &= ~_on_the_way(step, others) & ~_on_the_way(others, step)
        if rivals.any():
            distances = np.linalg.norm(others.sketch[rivals] - step.sketch, axis=1)
            nearest = int(near[rivals][distances.argmin()])
            found[min(index, nearest), max(index, nearest)] = float(distances.min())
    return found


def _on_the_way(one: Summary, other: Summary) -> np.ndarray:
    """Whether the target of `one` is that of `other`, or only a stop on the straight way to it.

    Rotations are left out, since several of them grasp a symmetric object equally well.
    """
    here, stop, after, end = map(Action.of, (one.pose, one.target, one.next_target, other.target))
    part, whole = stop.position - here.position, end.position - here.position
    fraction = ((part * whole).sum(-1) / (whole * whole).sum(-1).clip(min=1e-9)).clip(0, 1)
    on_line = np.linalg.norm(part - fraction[..., None] * whole, axis=-1) < _FAR
    there = np.linalg.norm(part - whole, axis=-1) < _FAR
    # A demo may pause at an object before it grasps, where another grasps on arrival.
    arrives = (stop.opens == end.opens) | ((stop.opens == here.opens) & (after.opens == end.opens))
    return np.where(there, arrives, on_line & (stop.opens == here.opens))
