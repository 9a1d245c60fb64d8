"""Catching demos in the wrong unit or frame before anything is trained on them."""

from collections.abc import Sequence

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demo import Demo
from armkit.helpers.errors import ArmkitError

_LEAST_SHARE_INSIDE = 0.01
"""Walls and floor may fill most of a view, so only a cloud that all but misses the bounds is an error."""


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
        if _inside(points, bounds).mean() < _LEAST_SHARE_INSIDE:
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


def _inside(points: FloatArray, bounds: FloatArray) -> np.ndarray:
    return ((points >= bounds[0]) & (points <= bounds[1])).all(axis=1)


def _extent(points: FloatArray) -> str:
    spans = zip("xyz", points.min(axis=0), points.max(axis=0), strict=True)
    return ", ".join(f"{axis} {low:.2f} to {high:.2f}" for axis, low, high in spans)
