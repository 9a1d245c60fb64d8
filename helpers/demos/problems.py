"""What can be wrong with demos that load, what to do about it, and whether they fit a run's settings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError

Cause = Literal[
    "inverted",
    "opengl_axes",
    "depth_unit",
    "pose_unit",
    "disagreement",
    "bounds",
    "gripper",
    "episode_length",
]
ADVICE: Mapping[Cause, str] = {
    "inverted": "The extrinsics are probably world-to-camera. Store their inverse, camera-to-world.",
    "opengl_axes": "The extrinsics probably have OpenGL's axes. Negate their second and third columns.",
    "depth_unit": "Check rlbench.depth_scale, the counts in a metre.",
    "pose_unit": "Store gripper_pose and the shift of the extrinsics in metres.",
    "disagreement": "Check both cameras' extrinsics, and their rlbench.depth_scale.",
    "bounds": "Widen rlbench.scene_bounds: no action leaves them. `armkit demos inspect` suggests some.",
    "gripper": "If that is wrong, set rlbench.gripper_threshold to the reading above which it is open.",
    "episode_length": "Raise it, or find fewer keypoints with rlbench.keypoints.",
}
_LEAST_SHARE_INSIDE = 0.01
"""Walls and floor may fill most of a view, so only a cloud that all but misses the bounds is an error."""


@dataclass(frozen=True)
class Problem:
    cause: Cause
    cameras: tuple[str, ...]
    evidence: str
    """Of the first of the episodes."""
    episodes: tuple[str, ...]
    stops_training: bool
    size: int = 0
    """The episode with the largest comes first, so that a fix for it holds for all."""

    def message(self, advice: Mapping[Cause, str] = ADVICE) -> str:
        more = f" and {len(self.episodes) - 1} more" if len(self.episodes) > 1 else ""
        return f"{self.episodes[0]}{more}: {self.evidence} {advice[self.cause]}"


def merge_problems(problems: Iterable[Problem], episodes: int) -> list[Problem]:
    """One for each cause and camera. A camera's fault that most episodes do not show may be chance."""
    groups: dict[tuple[Cause, tuple[str, ...]], list[Problem]] = {}
    for problem in sorted(problems, key=lambda problem: -problem.size):
        groups.setdefault((problem.cause, problem.cameras), []).append(problem)
    return [
        replace(
            group[0],
            episodes=tuple(each.episodes[0] for each in group),
            stops_training=cause == "episode_length"
            or 2 * sum(each.stops_training for each in group) > episodes,
        )
        for (cause, _), group in groups.items()
    ]


def arm_problems(
    demo: Demo, keypoints: Sequence[int], scene_bounds: Sequence[float] | None, episode_length: int | None
) -> list[Problem]:
    """What a policy could not repeat, or would learn wrongly. No image is decoded."""
    found: dict[Cause, str] = {}
    if scene_bounds is not None:
        bounds, positions = np.reshape(scene_bounds, (2, 3)), demo.arm["gripper_pose"][list(keypoints), :3]
        if (outside := np.flatnonzero(~_inside(positions, bounds))).size:
            found["bounds"] = (
                f"The keypoint at frame {keypoints[outside[0]]}, {positions[outside[0]].round(3).tolist()}, "
                f"lies outside the bounds: {_extent(bounds)}."
            )
    if (width := demo._gripper.unclear_width) is not None:
        state = "open" if demo._gripper.is_open[0] else "closed"
        found["gripper"] = f"gripper_open stays near {width:.3g}, which is read as {state}."
    if episode_length is not None and len(keypoints) > episode_length:
        found["episode_length"] = (
            f"A demo has {len(keypoints)} keypoints, but rlbench.episode_length is {episode_length}."
        )
    return [
        Problem(cause, (), evidence, (str(demo.path),), False, len(keypoints) * (cause == "episode_length"))
        for cause, evidence in found.items()
    ]


def check_scene_bounds(demo: Demo, scene_bounds: Sequence[float]) -> None:
    """Refuse a demo if a camera's first cloud, or the gripper's whole path, lies outside the bounds.

    `scene_bounds` is the lowest x, y, z and then the highest, in metres.
    """
    bounds = np.reshape(scene_bounds, (2, 3))
    observation = demo[0]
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
    positions = demo.arm["gripper_pose"][:, :3]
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
