"""Where the poses say that the arm waits, the pictures must show it waiting.

Much else may move meanwhile: the fingers, an object, a person. So the witness is the hand's own body or, for
a camera on the arm, the scene as a whole.
"""

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray, to_camera_frame
from armkit.helpers.demos.problems import Finding
from armkit.helpers.demos.reading import Demo
from armkit.helpers.demos.takes.fit import SHORTEST_PATH, at_the_hand
from armkit.helpers.demos.takes.samples import Samples, slack
from armkit.helpers.demos.takes.stalls import Repeats, scene_pixels

_SAME_POSE = 0.002
"""In metres, and in a quaternion's components."""
_FEWEST_FRAMES, _TIMES_USUAL = 4, 3
"""A log that is slower than the camera repeats every pose. A wait is a much longer repeat."""
_MOST_LATENCY = 4
"""Frames by which the pictures may start or stop moving before or after the poses."""
_PICTURES = 6
_FINGERS, _UNDER, _IN_FRONT = 0.06, 0.03, 0.15
"""Metres from the reported point: within which fingers move, below which an object hangs, and beyond which
a nearer surface is not the arm."""
_FEWEST_GONE = 12
_LEAST_ARM, _LEAST_SCENE = 0.005, 0.1
"""Shares of a picture."""
_MOST_OF_IT = 0.8


def frozen_poses(
    demo: Demo, name: str, repeats: Repeats, samples: Samples, sound: NDArray[np.intp]
) -> Finding | None:
    """`samples` lie along the path, and so in no wait. `sound` are the frames whose poses can be true."""
    for frames in _waits(demo.arm["gripper_pose"], sound):
        margin = min(len(frames) // 2, _MOST_LATENCY)
        inner = frames[margin:] if frames[-1] == sound[-1] else frames[margin:-margin]
        # A slow camera's repeated picture may be from before the wait.
        if len(new := inner[~repeats["depth"][inner]]) < 2:
            continue
        chosen = new[np.linspace(0, len(new) - 1, _PICTURES).round().astype(int)]
        every = Samples.of(demo, name, np.unique([frames[0], *chosen]))
        if len(every) < 3:
            continue
        start, wait = every.part(slice(1)), every.part(slice(1, None))
        if samples.is_fixed and _hand_leaves(wait, samples):
            seen = f"the {name} camera sees the hand move away"
        elif _is_on_the_arm(wait, samples) and _scene_moves(wait, start, samples):
            seen = f"the {name} camera's images show that it moves on"
        elif frames[-1] == sound[-1] and _goes_nowhere(samples) and _arm_enters(wait):
            seen = f"the {name} camera sees something come in and move, far from a hand that never sets out"
        else:
            continue
        evidence = (
            f"The poses stop changing at frame {frames[0]}, and stay the same until frame {frames[-1]}, "
            f"while {seen}."
        )
        return Finding("frozen_poses", evidence, "certain")
    return None


def _waits(poses: FloatArray, sound: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """The frames of each."""
    starts, rows = [0], poses[sound].tolist()
    for row, pose in enumerate(rows):
        if any(abs(now - then) > _SAME_POSE for now, then in zip(pose, rows[starts[-1]], strict=True)):
            starts.append(row)
    spans = np.split(sound, starts[1:])
    usual = np.median(sorted(map(len, spans))[:-1] or [1])
    return [frames for frames in spans if len(frames) >= max(_FEWEST_FRAMES, _TIMES_USUAL * usual)]


def _hand_leaves(wait: Samples, samples: Samples) -> bool:
    """For a fixed camera: whether a later picture sees through most of the hand that the first one shows."""
    depth = wait.pictures.depth
    backdrop = np.r_[depth, samples.pictures.depth].max(axis=0)
    first, later, behind = depth[0, depth[0] > 0], depth[1:, depth[0] > 0], backdrop[depth[0] > 0]
    hand, lens = wait.poses[0, :3], wait.extrinsics[0, :3, 3]
    offsets = wait.clouds[0] - hand
    is_body = at_the_hand(offsets @ wait.hands[0, :3, :3]) & (behind - first > slack(first))
    is_body &= (np.linalg.norm(offsets, axis=1) > _FINGERS) & (offsets[:, 2] > -_UNDER)
    # Of a hand that is hidden, only what it lets go of may be seen. So what hides it counts too.
    own = to_camera_frame(hand, wait.camera(0))[2]
    beside = lens + (wait.clouds[0] - lens) * (own / first[:, None]) - hand
    hides = (first < own - _IN_FRONT) & (np.linalg.norm(beside, axis=1) < 2 * _FINGERS)
    change, tolerance = later - first, slack(first)
    gone = (change > tolerance) & is_body
    # Nor is anything known of what has since been hidden, or become a hole.
    stays = (abs(change) < 0.4 * tolerance) | (change < -_IN_FRONT)
    least = np.maximum(_FEWEST_GONE, 2 * (stays & (is_body | hides)).sum(axis=1))
    return bool((gone.sum(axis=1) >= least).any())


def _goes_nowhere(samples: Samples) -> bool:
    return bool(np.ptp(samples.poses[:, :3], axis=0).max() < SHORTEST_PATH)


def _arm_enters(wait: Samples) -> bool:
    """For a hand that is not seen: whether something comes into a still scene, moves there, and stays."""
    near = (np.linalg.norm(cloud - wait.poses[0, :3], axis=1) < 2 * _FINGERS for cloud in wait.clouds)
    if min(map(np.count_nonzero, near)) >= _FEWEST_GONE:
        return False
    depth, changes = wait.pictures.depth, wait.pictures.changes
    entered = (changes[0] & (depth < depth[0])).mean(axis=(1, 2))
    moved = np.diagonal(changes.mean(axis=(2, 3)), 1)
    return bool(min(entered[-2:]) > _LEAST_ARM and np.median(moved) > _LEAST_ARM and moved.max() < 0.5)


def _is_on_the_arm(wait: Samples, samples: Samples) -> bool:
    """Or may be: under a log that never moves, every camera seems fixed."""
    if samples.is_fixed:
        return _goes_nowhere(samples)
    # A camera that has its own log, as on a robot's head, may move while the arm waits.
    return wait.is_fixed


def _scene_moves(wait: Samples, start: Samples, samples: Samples) -> bool:
    """Whether nearly all of the scene differs between any two of three pictures. Two, a passer-by can do."""
    if wait.pictures.changes.mean(axis=(2, 3)).max() < _LEAST_SCENE:
        return False
    # Once the pose is frozen the table is misplaced, so it is looked for until the start.
    before = samples.part(
        samples.pictures.frames <= max(start.pictures.frames[0], samples.pictures.frames[0])
    )
    depth = wait.pictures.depth
    scene = np.array([scene_pixels(wait.view(row), before) for row in range(len(wait))])
    scene |= scene_pixels(start.view(0), before) & (depth > 0)
    shared = scene[:, None] & scene
    moved = shared & (abs(depth[:, None] - depth) > 0.5 * slack(np.minimum(depth[:, None], depth)))
    sizes = shared.mean(axis=(2, 3))
    differ = (sizes > _LEAST_SCENE) & (moved.mean(axis=(2, 3)) > _MOST_OF_IT * sizes)
    return bool((differ @ differ & differ).any())
