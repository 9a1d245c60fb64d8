"""Faults of the pose log that the images reveal: poses that freeze, and poses that jump to an offset."""

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray, to_camera_frame
from armkit.helpers.demos.checks.motion_fit import MotionFit, at_the_hand
from armkit.helpers.demos.checks.samples import Samples, depth_tolerance
from armkit.helpers.demos.checks.stalls import Repeats, scene_pixels
from armkit.helpers.demos.problems import Cause, Problem
from armkit.helpers.demos.reading import Demo
from armkit.helpers.spaces import Pose

_SAME_POSE = 0.002
"""In metres, and in a quaternion's components."""
_FEWEST_FRAMES, _TIMES_USUAL = 4, 3
"""A log that is slower than the camera repeats every pose. A wait is a much longer repeat."""
_MOST_LATENCY = 4
"""Frames by which the images may start or stop moving before or after the poses."""
_IMAGES = 6
_FINGERS, _UNDER, _IN_FRONT = 0.06, 0.03, 0.15
"""Metres from the reported point: within which fingers move, below which an object hangs, and beyond which
a nearer surface is not the arm."""
_FEWEST_PIXELS = 12
_LEAST_ARM, _LEAST_SCENE = 0.005, 0.1
"""Fractions of an image."""
_LEAST_MOVED = 0.8
_AROUND = np.array([-9, -5, -1, 0, 4, 8])
"""The frames that are compared around a jump, counted from the first one after it."""
_FEWEST_POINTS = 30


def frozen_poses(demo: Demo, samples: Samples, repeats: Repeats) -> Problem | None:
    """Wherever the poses say that the arm waits, the images must show it waiting.

    The fingers, an object or a person may still move. So only the hand's own body counts or, for a camera on
    the arm, the scene as a whole. `samples` are spread along the path, so each wait is sampled afresh.
    """
    name, valid = samples.name, demo.valid_frames
    for frames in _waits(demo.poses, valid):
        margin = min(len(frames) // 2, _MOST_LATENCY)
        inner = frames[margin:] if frames[-1] == valid[-1] else frames[margin:-margin]
        # A slow camera's repeated image may be from before the wait.
        if len(new := inner[~repeats["depth"][inner]]) < 2:
            continue
        chosen = new[np.linspace(0, len(new) - 1, _IMAGES).round().astype(int)]
        every = Samples.of(demo, name, np.unique([frames[0], *chosen]))
        if len(every) < 3:
            continue
        start, wait = every.part(slice(1)), every.part(slice(1, None))
        if samples.is_fixed and _hand_leaves(wait, samples):
            seen = f"the {name} camera sees the hand move away"
        elif _is_on_the_arm(wait, samples) and _scene_moves(wait, start, samples):
            seen = f"the {name} camera's images show that it moves on"
        elif frames[-1] == valid[-1] and not samples.hand_travels and _arm_enters(wait):
            seen = f"the {name} camera sees something come in and move, far from a hand that never sets out"
        else:
            continue
        evidence = (
            f"The poses stop changing at frame {frames[0]}, and stay the same until frame {frames[-1]}, "
            f"while {seen}."
        )
        return Problem(Cause.frozen_poses, evidence, "certain")
    return None


def _waits(poses: FloatArray, valid: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """The frames of each wait."""
    starts, rows = [0], poses[valid].tolist()
    for row, pose in enumerate(rows):
        if any(abs(now - then) > _SAME_POSE for now, then in zip(pose, rows[starts[-1]], strict=True)):
            starts.append(row)
    spans = np.split(valid, starts[1:])
    usual = np.median(sorted(map(len, spans))[:-1] or [1])
    return [frames for frames in spans if len(frames) >= max(_FEWEST_FRAMES, _TIMES_USUAL * usual)]


def _hand_leaves(wait: Samples, samples: Samples) -> bool:
    """For a fixed camera: whether a later image sees through most of the hand that the first one shows."""
    depth = wait.images.depth
    background = np.r_[depth, samples.images.depth].max(axis=0)
    first, later, behind = depth[0, depth[0] > 0], depth[1:, depth[0] > 0], background[depth[0] > 0]
    hand, lens = wait.positions[0], wait.extrinsics[0, :3, 3]
    offsets = wait.clouds[0] - hand
    is_body = at_the_hand(offsets @ wait.hand_to_world[0, :3, :3]) & (behind - first > depth_tolerance(first))
    is_body &= (np.linalg.norm(offsets, axis=1) > _FINGERS) & (offsets[:, 2] > -_UNDER)
    # If the hand is hidden, what moves may be only an object that it released. So what hides it counts too.
    own = to_camera_frame(hand, wait.camera(0))[2]
    beside = lens + (wait.clouds[0] - lens) * (own / first[:, None]) - hand
    hides = (first < own - _IN_FRONT) & (np.linalg.norm(beside, axis=1) < 2 * _FINGERS)
    change, tolerance = later - first, depth_tolerance(first)
    gone = (change > tolerance) & is_body
    # A pixel that has since been hidden, or become a hole, is no evidence that the hand left.
    stays = (abs(change) < 0.4 * tolerance) | (change < -_IN_FRONT)
    least = np.maximum(_FEWEST_PIXELS, 2 * (stays & (is_body | hides)).sum(axis=1))
    return bool((gone.sum(axis=1) >= least).any())


def _arm_enters(wait: Samples) -> bool:
    """For a hand that is not seen: whether something comes into a still scene, moves there, and stays."""
    near = (np.linalg.norm(cloud - wait.positions[0], axis=1) < 2 * _FINGERS for cloud in wait.clouds)
    if min(map(np.count_nonzero, near)) >= _FEWEST_PIXELS:
        return False
    depth, changes = wait.images.depth, wait.images.changes
    entered = (changes[0] & (depth < depth[0])).mean(axis=(1, 2))
    moved = np.diagonal(changes.mean(axis=(2, 3)), 1)
    return bool(min(entered[-2:]) > _LEAST_ARM and np.median(moved) > _LEAST_ARM and moved.max() < 0.5)


def _is_on_the_arm(wait: Samples, samples: Samples) -> bool:
    """Whether the camera may be on the arm. If the poses never change, every camera seems fixed."""
    if samples.is_fixed:
        return not samples.hand_travels
    # A camera that has its own log, as on a robot's head, may move while the arm waits.
    return wait.is_fixed


def _scene_moves(wait: Samples, start: Samples, samples: Samples) -> bool:
    """Whether three images all differ over most of the scene. A passer-by could make two differ."""
    if wait.images.changes.mean(axis=(2, 3)).max() < _LEAST_SCENE:
        return False
    # Once the pose is frozen the table is misplaced, so look for it only before the wait.
    before = samples.part(samples.images.frames <= max(start.images.frames[0], samples.images.frames[0]))
    depth = wait.images.depth
    scene = np.array([scene_pixels(wait.view(row), before) for row in range(len(wait))])
    scene |= scene_pixels(start.view(0), before) & (depth > 0)
    shared = scene[:, None] & scene
    moved = shared & (abs(depth[:, None] - depth) > 0.5 * depth_tolerance(np.minimum(depth[:, None], depth)))
    sizes = shared.mean(axis=(2, 3))
    differ = (sizes > _LEAST_SCENE) & (moved.mean(axis=(2, 3)) > _LEAST_MOVED * sizes)
    return bool((differ @ differ & differ).any())


def false_jump(demo: Demo, name: str) -> Problem | None:
    """A jump in the poses that the images do not show. Had rows been lost, the images would jump too."""
    valid, gaps = demo.valid_frames, demo.jumps.gaps
    stretches = np.searchsorted(gaps, valid, "right")
    for index, gap in enumerate(gaps):
        frames = valid[(stretches == index) | (stretches == index + 1)]
        near = frames.take(frames.searchsorted(gap) + _AROUND, mode="clip")
        samples = Samples.of(demo, name, np.unique(near))
        is_later = samples.images.frames >= gap
        if is_later.all() or not is_later.any():
            continue
        step = demo.positions[gap] - demo.positions[gap - 1]
        matches, misses = MotionFit.of(samples).across(is_later)
        # Either side may be the right one.
        for side, shift in ((is_later, -step), (~is_later, step)):
            poses = samples.poses.copy()
            Pose.of(poses).position[side] += shift
            found, missed = MotionFit.of(samples.with_poses(poses)).across(is_later)
            finds_more = found > max(2 * matches + _FEWEST_POINTS, 8 * missed)
            misses_less = misses > 3 * missed + _FEWEST_POINTS and found > max(matches, 2 * missed)
            if finds_more or misses_less:
                evidence = (
                    f"The poses jump by {np.linalg.norm(step):.2f} m in frame {gap}, further than an arm can "
                    f"move, and the {name} camera's images show no such jump."
                )
                return Problem(Cause.false_jump, evidence, "certain")
    return None
