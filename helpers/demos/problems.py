"""What can be wrong with demos that load, what to do about it, and whether they fit a run's settings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.corners import turns_between
from armkit.helpers.demos.glitches import Jumps
from armkit.helpers.demos.keypoints import sound_frames
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError

Cause = Literal[
    "inverted",
    "opengl_axes",
    "ros_axes",
    "optical_axes",
    "inverted_opengl_axes",
    "inverted_ros_axes",
    "base_frame",
    "tool_frame",
    "swapped",
    "mounted",
    "fixed",
    "moved",
    "turned_images",
    "unaligned",
    "stalled",
    "frozen_poses",
    "out_of_step",
    "quaternion",
    "rotation",
    "calibration",
    "not_up",
    "depth_unit",
    "pose_unit",
    "disagreement",
    "glitch",
    "jump",
    "false_jump",
    "bounds",
    "gripper",
    "episode_length",
]
ADVICE: Mapping[Cause, str] = {
    "inverted": "The extrinsics are probably world-to-camera. Store their inverse, camera-to-world.",
    "opengl_axes": "The extrinsics probably have OpenGL's axes. Negate their second and third columns.",
    "ros_axes": "Import with --camera-axes ros, or give the pose of the camera's optical frame.",
    "optical_axes": "The extrinsics probably had an optical frame's axes already: use --camera-axes opencv.",
    "inverted_opengl_axes": "Invert the extrinsics (--extrinsics), and import with --camera-axes opengl.",
    "inverted_ros_axes": "Invert the extrinsics (--extrinsics), and import with --camera-axes ros.",
    "base_frame": (
        "Give the extrinsics in the frame of the poses. A UR arm's base and base_link are half a turn apart."
    ),
    "tool_frame": "Calibrate the camera against the frame whose poses are logged, not another of the wrist.",
    "swapped": "The cameras were probably swapped. Give each one's images its own calibration.",
    "mounted": (
        'For a camera on the arm, import with "mounted_on": "gripper" in its calibration, or store its pose '
        "in the world in every frame."
    ),
    "fixed": 'Give a fixed camera one pose in the world, and leave "mounted_on" out of its calibration.',
    "moved": "The camera probably moved. Fix it, calibrate it and record again, or remove the episode.",
    "turned_images": "Store colour and depth as the camera was calibrated, with no flip or turn.",
    "unaligned": "Record depth aligned to the colour, as rs.align does, and give the colour's intrinsics.",
    "stalled": "The camera stalled. Record the episode again, or remove it.",
    "frozen_poses": "The pose log froze. Record the episode again, or remove it.",
    "out_of_step": "Check the order and the times of the poses and the images.",
    "quaternion": "Store qx, qy, qz, qw in that order; in a pose log, check the names of those columns.",
    "rotation": "Store the hand's rotation in the world, not the world's in the hand's frame.",
    "calibration": "Calibrate the camera again, in the frame of the poses, on images as they are stored.",
    "not_up": "Give the poses and the extrinsics in a frame whose z points up.",
    "depth_unit": "Check rlbench.depth_scale, the counts in a metre.",
    "pose_unit": "Store gripper_pose and the shift of the extrinsics in metres.",
    "disagreement": "Check both cameras' extrinsics, and their rlbench.depth_scale.",
    "glitch": "No keypoint, start or bound is taken from there.",
    "jump": "Rows may be missing from the log. If the poses after it are wrong, remove the episode.",
    "false_jump": "The poses on one side of it are wrong. Correct them, or remove the episode.",
    "bounds": "Widen rlbench.scene_bounds: no action leaves them. `armkit demos inspect` suggests some.",
    "gripper": "If that is wrong, set rlbench.gripper_threshold to the reading above which it is open.",
    "episode_length": "Raise it, or find fewer keypoints with rlbench.keypoints.",
}
_AT_A_FRAME = ("glitch", "jump", "false_jump", "stalled", "frozen_poses")
OF_THE_LOG = ("frozen_poses", "false_jump")
"""Causes that explain a jump, and under which no camera can be judged."""
_MOST_LISTED = 8
_LEAST_SHARE_INSIDE = 0.01
"""Walls and floor may fill most of a view, so only a cloud that all but misses the bounds is an error."""


Certainty = Literal["certain", "likely", "possible"]
"""What it takes to stop training: one episode that shows it, most of them, or more than that."""


class Finding(NamedTuple):
    cause: Cause
    evidence: str
    certainty: Certainty


@dataclass(frozen=True)
class Problem:
    cause: Cause
    cameras: tuple[str, ...]
    evidence: str
    """Of the first of the episodes."""
    episodes: tuple[str, ...]
    certainty: Certainty
    size: int = 0
    """The episode with the largest comes first, so that a fix for it holds for all."""

    @property
    def stops_training(self) -> bool:
        return self.certainty == "certain"

    def message(self, advice: Mapping[Cause, str] = ADVICE) -> str:
        more = f" and {len(self.episodes) - 1} more" if len(self.episodes) > 1 else ""
        return f"{self.episodes[0]}{more}: {self.evidence} {advice[self.cause]}"


def merge_problems(problems: Sequence[Problem], episodes: int) -> list[Problem]:
    """One for each cause and camera. One that is only likely becomes certain if most episodes show it."""
    groups: dict[tuple[Cause, tuple[str, ...], tuple[str, ...]], list[Problem]] = {}
    explained = {problem.episodes for problem in problems if problem.cause in OF_THE_LOG}
    problems = [each for each in problems if each.cause != "jump" or each.episodes not in explained]
    for problem in sorted(problems, key=lambda problem: (not problem.stops_training, -problem.size)):
        # Each episode has its own frames to name.
        own = problem.episodes if problem.cause in _AT_A_FRAME else ()
        groups.setdefault((problem.cause, problem.cameras, own), []).append(problem)
    # One mistake may look like several, so a camera's episodes are counted together.
    suspect = Counter(
        each.cameras for group in groups.values() for each in group if each.certainty != "possible"
    )
    merged = []
    for group in groups.values():
        problem = replace(group[0], episodes=tuple(each.episodes[0] for each in group))
        is_usual = problem.certainty == "likely" and 2 * suspect[problem.cameras] > episodes
        merged.append(replace(problem, certainty="certain") if is_usual else problem)
    return merged


def arm_problems(
    demo: Demo, keypoints: Sequence[int], scene_bounds: Sequence[float] | None, episode_length: int | None
) -> list[Problem]:
    """What a policy could not repeat, or would learn wrongly. No image is decoded."""
    found = _jumps(demo, keypoints)
    if scene_bounds is not None:
        bounds, positions = np.reshape(scene_bounds, (2, 3)), demo.arm["gripper_pose"][list(keypoints), :3]
        if (outside := np.flatnonzero(~_inside(positions, bounds))).size:
            found["bounds"] = (
                f"The keypoint at frame {keypoints[outside[0]]}, {positions[outside[0]].round(3).tolist()}, "
                f"lies outside the bounds: {_extent(bounds)}."
            )
    if (width := demo.gripper.unclear_width) is not None:
        state = "open" if demo.gripper.is_open[0] else "closed"
        found["gripper"] = f"gripper_open stays near {width:.3g}, which is read as {state}."
    problems = [
        Problem(cause, (), evidence, (str(demo.path),), "possible") for cause, evidence in found.items()
    ]
    if episode_length is not None and len(keypoints) > episode_length:
        evidence = f"A demo has {len(keypoints)} keypoints, but rlbench.episode_length is {episode_length}."
        problems.append(Problem("episode_length", (), evidence, (str(demo.path),), "certain", len(keypoints)))
    return problems


def _jumps(demo: Demo, keypoints: Sequence[int]) -> dict[Cause, str]:
    """A pose that is a keypoint all the same was not left out, so it is told as a jump."""
    poses = demo.arm["gripper_pose"]
    jumps, found = Jumps.of(poses, keypoints), dict[Cause, str]()
    if jumps.glitches:
        spans = [
            f"frame {rows[0]}" if len(rows) == 1 else f"frames {rows[0]} to {rows[-1]}"
            for rows in jumps.glitches
        ]
        rows = jumps.glitches[0]
        step = _step(poses, rows[0], rows[0] - 1) if rows[0] else _step(poses, rows[-1], rows.stop)
        found["glitch"] = f"No arm could have reached the pose in {_listed(spans)}: {step}."
    if jumps.gaps:
        spans = [f"frame {frame}" for frame in jumps.gaps]
        step = _step(poses, jumps.gaps[0], jumps.gaps[0] - 1)
        found["jump"] = f"The hand jumps in {_listed(spans)}: {step}."
    return found


def _step(poses: FloatArray, frame: int, other: int) -> str:
    metres = np.linalg.norm(poses[frame, :3] - poses[other, :3])
    degrees = np.degrees(turns_between(poses[[frame, other]])[0])
    return (
        f"{poses[frame, :3].round(3).tolist()} is {metres:.2f} m and {degrees:.0f} degrees from the pose in "
        f"frame {other}"
    )


def _listed(words: Sequence[str]) -> str:
    more = f" and {len(words) - _MOST_LISTED} more" if len(words) > _MOST_LISTED else ""
    return ", ".join(words[:_MOST_LISTED]) + more


def check_scene_bounds(demo: Demo, scene_bounds: Sequence[float]) -> None:
    """Refuse a demo if a camera's first cloud, or the gripper's whole path, lies outside the bounds.

    `scene_bounds` is the lowest x, y, z and then the highest, in metres.
    """
    bounds = np.reshape(scene_bounds, (2, 3))
    frames = sound_frames(demo)
    observation = demo[frames[0]]
    for camera in demo.cameras:
        points = observation[f"{camera}_point_cloud"].reshape(3, -1).T
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) == 0:
            raise ArmkitError(
                f"The first {camera} depth image of {demo.path} is all holes. Use another camera or episode."
            )
        if misses_bounds(points, scene_bounds):
            raise ArmkitError(
                f"The {camera} point cloud of {demo.path} lies outside rlbench.scene_bounds.\n"
                f"  cloud:  {_extent(points)}\n  bounds: {_extent(bounds)}\n"
                "Both must be in metres in the world frame. Check rlbench.depth_scale (1000 for "
                "millimetres) and the camera's extrinsics, or set rlbench.scene_bounds to your workspace."
            )
    positions = demo.arm["gripper_pose"][frames, :3]
    if not _inside(positions, bounds).any():
        raise ArmkitError(
            f"The gripper in {demo.path} is never inside rlbench.scene_bounds.\n"
            f"  gripper: {_extent(positions)}\n  bounds:  {_extent(bounds)}\n"
            "Store gripper_pose in metres in the world frame, or set rlbench.scene_bounds to your workspace."
        )


def misses_bounds(points: FloatArray, scene_bounds: Sequence[float]) -> bool:
    """For a cloud (N, 3), with NaN in its holes."""
    inside = _inside(points, np.reshape(scene_bounds, (2, 3))).sum()
    return bool(inside < _LEAST_SHARE_INSIDE * np.isfinite(points).all(axis=1).sum())


def _inside(points: FloatArray, bounds: FloatArray) -> np.ndarray:
    return ((points >= bounds[0]) & (points <= bounds[1])).all(axis=1)


def _extent(points: FloatArray) -> str:
    spans = zip("xyz", points.min(axis=0), points.max(axis=0), strict=True)
    return ", ".join(f"{axis} {low:.2f} to {high:.2f}" for axis, low, high in spans)
