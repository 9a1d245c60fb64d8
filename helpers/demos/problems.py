"""What can be wrong with demos that load, what to do about it, and whether they fit a run's settings."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, unique
from typing import Literal

import numpy as np

from armkit.helpers.camera import FloatArray, shown
from armkit.helpers.demos.glitches import Jumps
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError, listed
from armkit.helpers.rotations import angle_between
from armkit.helpers.spaces import Pose


@unique
class Cause(Enum):
    """The name is the `cause` in JSON output, and the value is the advice."""

    inverted = "The extrinsics are probably world-to-camera. Store their inverse, camera-to-world."
    opengl_axes = "The extrinsics probably have OpenGL's axes. Negate their second and third columns."
    ros_axes = "Import with --camera-axes ros, or give the pose of the camera's optical frame."
    optical_axes = "The extrinsics probably had an optical frame's axes already: use --camera-axes opencv."
    inverted_opengl_axes = "Invert the extrinsics (--extrinsics), and import with --camera-axes opengl."
    inverted_ros_axes = "Invert the extrinsics (--extrinsics), and import with --camera-axes ros."
    base_frame = (
        "Give the extrinsics in the frame of the poses. A UR arm's base and base_link are half a turn apart."
    )
    tool_frame = "Calibrate the camera against the frame whose poses are logged, not another of the wrist."
    swapped = "The cameras were probably swapped. Give each one's images its own calibration."
    mounted = (
        'For a camera on the arm, import with "mounted_on": "gripper" in its calibration, or store its pose '
        "in the world in every frame."
    )
    fixed = 'Give a fixed camera one pose in the world, and leave "mounted_on" out of its calibration.'
    moved = "The camera probably moved. Fix it, calibrate it and record again, or remove the episode."
    turned_images = "Store colour and depth as the camera was calibrated, with no flip or turn."
    unaligned = "Record depth aligned to the colour, as rs.align does, and give the colour's intrinsics."
    stalled = "The camera stalled. Record the episode again, or remove it."
    frozen_poses = "The pose log froze. Record the episode again, or remove it."
    out_of_step = "Check the order and the times of the poses and the images."
    quaternion = "Store qx, qy, qz, qw in that order; in a pose log, check the names of those columns."
    rotation = "Store the hand's rotation in the world, not the world's in the hand's frame."
    calibration = (
        "Calibrate the camera again, in the frame of the poses, on images as they are stored. For a fixed "
        "camera that is roughly right, try `armkit demos calibrate`."
    )
    offset = "Correct it with `armkit demos calibrate DEMOS --out DIR`."
    not_up = "Give the poses and the extrinsics in a frame whose z points up."
    depth_unit = "Check rlbench.depth_scale, the counts in a metre."
    pose_unit = "Store gripper_pose and the shift of the extrinsics in metres."
    disagreement = (
        "Check both cameras' rlbench.depth_scale, and their extrinsics, as `armkit demos calibrate` does."
    )
    glitch = "No keypoint, start or bound is taken from there."
    jump = "Rows may be missing from the log. If the poses after it are wrong, remove the episode."
    false_jump = "The poses on one side of it are wrong. Correct them, or remove the episode."
    bounds = "Widen rlbench.scene_bounds: no action leaves them. `armkit demos inspect` suggests some."
    gripper = "If that is wrong, set rlbench.gripper_threshold to the reading above which it is open."
    episode_length = "Raise it, or find fewer keypoints with rlbench.keypoints."
    no_memory = "A memory would tell them apart: train ARM or BC from scratch with method.memory=true."
    look_alike = "No memory tells them apart. Let a camera see what differs, or set method.include_time=true."
    contradiction = (
        "Unless both are right, remove the wrong demo, let a camera see what differs, or give each its own "
        "goal (rlbench.goals=true)."
    )


_AT_A_FRAME = (Cause.glitch, Cause.jump, Cause.false_jump, Cause.stalled, Cause.frozen_poses)
POSE_LOG_FAULTS = (Cause.frozen_poses, Cause.false_jump)
"""These explain a jump in the poses, and make it impossible to check any camera."""
_MOST_LISTED = 8
_LEAST_FRACTION_INSIDE = 0.01
"""Walls and floor may fill most of a view, so only a cloud that all but misses the bounds is an error."""


@dataclass(frozen=True)
class Problem:
    cause: Cause
    evidence: str
    """What was seen, in the first of the episodes."""
    certainty: Literal["certain", "likely", "possible"]
    """Training stops if any episode has a certain problem, or most have a likely one."""
    cameras: tuple[str, ...] = ()
    episodes: tuple[str, ...] = ()
    size: int = 0
    """The episode with the largest comes first, so that a fix for it holds for all."""

    @property
    def stops_training(self) -> bool:
        return self.certainty == "certain"

    def message(self, advice: Mapping[Cause, str] | None = None) -> str:
        """`advice` replaces that of some causes, for a command with other flags."""
        more = f" and {len(self.episodes) - 1} more" if len(self.episodes) > 1 else ""
        return f"{self.episodes[0]}{more}: {self.evidence} {(advice or {}).get(self.cause, self.cause.value)}"


def merge_problems(problems: Sequence[Problem], episodes: int) -> list[Problem]:
    """One for each cause and camera. One that is only likely becomes certain if most episodes show it."""
    groups: dict[tuple[Cause, tuple[str, ...], tuple[str, ...]], list[Problem]] = {}
    explained = {problem.episodes for problem in problems if problem.cause in POSE_LOG_FAULTS}
    problems = [each for each in problems if each.cause != Cause.jump or each.episodes not in explained]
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
    found = list(_jumps(demo.poses, keypoints))
    if scene_bounds is not None:
        bounds, positions = np.reshape(scene_bounds, (2, 3)), demo.positions[list(keypoints)]
        if (outside := np.flatnonzero(~_inside(positions, bounds))).size:
            evidence = (
                f"The keypoint at frame {keypoints[outside[0]]}, {shown(positions[outside[0]])}, lies "
                f"outside the bounds: {_extent(bounds)}."
            )
            found.append(Problem(Cause.bounds, evidence, "possible"))
    if (width := demo.gripper.unclear_width) is not None:
        state = "open" if demo.gripper.is_open[0] else "closed"
        evidence = f"gripper_open stays near {width:.3g}, which is read as {state}."
        found.append(Problem(Cause.gripper, evidence, "possible"))
    if episode_length is not None and len(keypoints) > episode_length:
        evidence = f"A demo has {len(keypoints)} keypoints, but rlbench.episode_length is {episode_length}."
        found.append(Problem(Cause.episode_length, evidence, "certain", size=len(keypoints)))
    return [replace(problem, episodes=(str(demo.path),)) for problem in found]


def _jumps(poses: FloatArray, keypoints: Sequence[int]) -> Iterator[Problem]:
    """A glitch that is a keypoint was not left out, so it is reported as a jump."""
    jumps = Jumps.of(poses, keypoints)
    if jumps.glitches:
        spans = [
            f"frame {rows[0]}" if len(rows) == 1 else f"frames {rows[0]} to {rows[-1]}"
            for rows in jumps.glitches
        ]
        rows = jumps.glitches[0]
        step = _step(poses, rows[0], rows[0] - 1) if rows[0] else _step(poses, rows[-1], rows.stop)
        evidence = f"No arm could have reached the pose in {listed(spans, _MOST_LISTED)}: {step}."
        yield Problem(Cause.glitch, evidence, "possible")
    if jumps.gaps:
        spans = [f"frame {frame}" for frame in jumps.gaps]
        step = _step(poses, jumps.gaps[0], jumps.gaps[0] - 1)
        yield Problem(Cause.jump, f"The hand jumps in {listed(spans, _MOST_LISTED)}: {step}.", "possible")


def _step(poses: FloatArray, frame: int, other: int) -> str:
    here, there = Pose.of(poses[frame]), Pose.of(poses[other])
    metres = np.linalg.norm(here.position - there.position)
    degrees = np.degrees(angle_between(here.quat_xyzw, there.quat_xyzw))
    return (
        f"{shown(here.position)} is {metres:.2f} m and {degrees:.0f} degrees from the pose in frame {other}"
    )


def check_scene_bounds(demo: Demo, scene_bounds: Sequence[float]) -> None:
    """Refuse a demo if a camera's first cloud, or the gripper's whole path, lies outside the bounds.

    `scene_bounds` is the lowest x, y, z and then the highest, in metres.
    """
    bounds = np.reshape(scene_bounds, (2, 3))
    observation = demo[demo.valid_frames[0]]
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
    positions = demo.positions[demo.valid_frames]
    if not _inside(positions, bounds).any():
        raise ArmkitError(
            f"The gripper in {demo.path} is never inside rlbench.scene_bounds.\n"
            f"  gripper: {_extent(positions)}\n  bounds:  {_extent(bounds)}\n"
            "Store gripper_pose in metres in the world frame, or set rlbench.scene_bounds to your workspace."
        )


def misses_bounds(points: FloatArray, scene_bounds: Sequence[float]) -> bool:
    """Whether almost none of a cloud (N, 3), which has NaN in its holes, is inside the bounds."""
    inside = _inside(points, np.reshape(scene_bounds, (2, 3))).sum()
    return bool(inside < _LEAST_FRACTION_INSIDE * np.isfinite(points).all(axis=1).sum())


def _inside(points: FloatArray, bounds: FloatArray) -> np.ndarray:
    return ((points >= bounds[0]) & (points <= bounds[1])).all(axis=1)


def _extent(points: FloatArray) -> str:
    spans = zip("xyz", points.min(axis=0), points.max(axis=0), strict=True)
    return ", ".join(f"{axis} {low:.2f} to {high:.2f}" for axis, low, high in spans)
