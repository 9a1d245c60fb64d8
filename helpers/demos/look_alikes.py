"""Steps of demos that look alike and lead to different keypoints, and the memory that tells them apart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import back_project, resize_rgb
from armkit.helpers.demos.reading import Demo
from armkit.helpers.event_memory import COUNT_ONLY, SAME_PLACE, WITH_ORIGIN, Memory, recall
from armkit.helpers.rotations import angle_between
from armkit.helpers.spaces import Action

APART, _TURNED = 2 * SAME_PLACE, 0.5
"""Metres and radians beyond which two poses clearly differ."""
SIDE = 64
"""The default size to compare images at, where a pixel on the table is a little under `SAME_PLACE`."""
_NOISE = np.array([30, 30, 30, 0.025], np.float32)[:, None, None]
"""What a sensor's noise may add to red, green and blue, of 255, and to depth in metres."""
_MOST_CHANGED = 2
"""Pixels of what lies below the hand, and so is no part of the arm."""
_CHANGED_AT_REST = 12
"""Pixels of the arm that may change with the hand in one pose, since the elbow need not return exactly."""
_CHANGED_PER_METRE, _LEVER, _FINGERTIPS = 3000, 0.05, 0.01
"""Pixels of the arm that may change as the hand moves; metres per radian; metres of finger below it."""


@dataclass(frozen=True)
class Images:
    values: NDArray[np.float32]
    """(cameras, 4, H, W): colour and depth in units of a sensor's noise, with NaN for the depth in a hole."""
    below_hand: NDArray[np.bool_]
    """(cameras, H, W)."""
    pose: NDArray[np.float32]


@dataclass(frozen=True)
class Step:
    """A demo's start or one of its keypoints, and the keypoint after it. Poses are in an action's form."""

    frame: int
    pose: NDArray[np.float32]
    target: NDArray[np.float32]
    memory: NDArray[np.float32]
    """With the origin."""


def memories(demo: Demo, stops: Sequence[int], size: int) -> list[NDArray[np.float32]]:
    """What a policy would remember at each of these frames, had it acted at those before."""
    poses = Action.of(np.array([demo.action(frame) for frame in stops]))
    return [recall(poses.position[:end], poses.opens[:end], size) for end in range(1, len(stops) + 1)]


def steps_of(demo: Demo, stops: Sequence[int]) -> list[Step]:
    """`stops` are the first frame and the keypoints. Steps that only wait or creep are left out."""
    steps = (
        Step(frame, demo.action(frame), demo.action(keypoint), memory)
        for (frame, keypoint), memory in zip(
            pairwise(stops), memories(demo, stops, WITH_ORIGIN), strict=False
        )
    )
    return [step for step in steps if not poses_alike(step.pose, step.target)]


def poses_alike(
    one: NDArray[np.float32], other: NDArray[np.float32], metres: float = SAME_PLACE
) -> np.ndarray:
    """For actions (..., 8), which are broadcast."""
    first, second = Action.of(one), Action.of(other)
    near = np.linalg.norm(first.position - second.position, axis=-1) < metres
    return near & (first.opens == second.opens) & (angle_between(first.quat_xyzw, second.quat_xyzw) < _TURNED)


def images_of(demo: Demo, frame: int, side: int = SIDE) -> Images:
    pose, shape, values, heights = demo.action(frame), (side, side), [], []
    for _, camera in sorted(demo.recordings.items()):
        rgb, depth = resize_rgb(camera.rgb(frame), shape), camera.depth(frame, shape)
        values.append([*rgb.transpose(2, 0, 1), np.where(depth > 0, depth, np.nan)])
        heights.append(back_project(depth, camera.calibration(frame, shape))[..., 2])
    below = np.array(heights) < Action.of(pose).position[2] - _FINGERTIPS
    return Images(np.array(values, np.float32) / _NOISE, below, pose)


def images_alike(one: Images, other: Images) -> bool:
    """Whether they differ only by noise, holes, edges that moved by a pixel, and the arm's own small move."""
    changed = _unexplained(one.values, other.values) | _unexplained(other.values, one.values)
    below = (one.below_hand & other.below_hand)[:, 1:-1, 1:-1]
    first, second = Action.of(one.pose), Action.of(other.pose)
    moved = math.dist(first.position, second.position) + _LEVER * angle_between(
        first.quat_xyzw, second.quat_xyzw
    )
    area = one.below_hand.size / SIDE**2
    of_arm = area * (_CHANGED_AT_REST + _CHANGED_PER_METRE * moved)
    return bool((changed & below).sum() <= _MOST_CHANGED and changed.sum() <= of_arm)


def _unexplained(one: NDArray[np.float32], other: NDArray[np.float32]) -> NDArray[np.bool_]:
    """The inner pixels of `one` that lie outside the range of the nine around them in `other`."""
    low = high = other
    for _ in range(2):
        low = np.minimum.reduce([low[..., :-2], low[..., 1:-1], low[..., 2:]]).swapaxes(2, 3)
        high = np.maximum.reduce([high[..., :-2], high[..., 1:-1], high[..., 2:]]).swapaxes(2, 3)
    inner = one[..., 1:-1, 1:-1]
    return np.asarray(((inner < low - 1) | (inner > high + 1)).any(1))


def look_alikes(demo: Demo, steps: Sequence[Step]) -> Iterator[tuple[Step, Step]]:
    """The pairs among one demo's steps. Images are decoded only where the arm comes back to a pose."""
    images = cache(partial(images_of, demo))
    poses, targets = np.array([step.pose for step in steps]), np.array([step.target for step in steps])
    for index, step in enumerate(steps):
        forks = poses_alike(poses[:index], step.pose) & ~poses_alike(targets[:index], step.target, APART)
        for earlier in compress(steps, forks):
            if images_alike(images(earlier.frame), images(step.frame)):
                yield earlier, step


def memories_differ(one: NDArray[np.floating], other: NDArray[np.floating], size: int) -> np.ndarray:
    """Whether a memory of this size tells steps apart. For `Step.memory` (..., 4), which are broadcast."""
    change = Memory.of((one - other)[..., :size])
    return change.arrivals.any(-1) | (np.linalg.norm(change.origin, axis=-1) > APART)


def memory_needed(one: Step, other: Step) -> int:
    """The least `memory_size` that tells two steps apart, or 0 if none does."""
    sizes = COUNT_ONLY, WITH_ORIGIN
    return next((size for size in sizes if memories_differ(one.memory, other.memory, size)), 0)
