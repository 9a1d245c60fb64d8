"""Pinhole geometry in RLBench's convention: focal lengths may be negative, pixel centres are integers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError

FloatArray = NDArray[np.floating[Any]]

MAX_IMAGE_SIDE = 4096


@dataclass(frozen=True)
class Camera:
    intrinsics: FloatArray
    """(3, 3), in pixels."""
    extrinsics: FloatArray
    """(4, 4), camera to world."""


def camera_names(cameras: Iterable[str]) -> tuple[str, ...]:
    """A lone name is one camera, not one for each letter."""
    return (cameras,) if isinstance(cameras, str) else tuple(cameras)


def checked_resolution(resolution: Sequence[int], key: str = "resolution") -> tuple[int, int]:
    """`key` names the setting in the error."""
    if np.shape(resolution) != (2,) or not all(side in range(1, MAX_IMAGE_SIDE + 1) for side in resolution):
        raise ArmkitError(f"{key} must be (width, height), each 1 to {MAX_IMAGE_SIDE}, not {resolution}.")
    return int(resolution[0]), int(resolution[1])


def to_camera_frame(points_world: FloatArray, camera: Camera) -> FloatArray:
    """World points (..., 3) in the camera's frame, where z is the depth."""
    return (points_world - camera.extrinsics[:3, 3]) @ camera.extrinsics[:3, :3]


def project(points_world: FloatArray, camera: Camera) -> FloatArray:
    """World points (..., 3) in metres to fractional (row, column) pixels (..., 2)."""
    homogeneous = to_camera_frame(points_world, camera) @ camera.intrinsics.T
    return homogeneous[..., [1, 0]] / homogeneous[..., 2:]


def pixel_rays(shape: tuple[int, ...], camera: Camera) -> FloatArray:
    """The world offset (H, W, 3) from the camera to the point at depth 1 in each pixel."""
    rows, columns = np.indices(shape)
    pixels = np.stack([columns, rows, np.ones(shape)], axis=-1)
    return pixels @ (camera.extrinsics[:3, :3] @ np.linalg.inv(camera.intrinsics)).T


def back_project(depth: FloatArray, camera: Camera) -> FloatArray:
    """Depth (H, W) in metres along the optical axis to world points (H, W, 3). A hole (0) gives NaN."""
    depth = np.where(depth > 0, depth, np.nan)
    return pixel_rays(depth.shape, camera) * depth[..., None] + camera.extrinsics[:3, 3]
