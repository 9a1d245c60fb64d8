"""Pinhole geometry in RLBench's convention: focal lengths may be negative, pixel centres are integers.

Resizing keeps a camera's points where they are in the world. Shrunk by a factor k, pixel i looks along the
ray of source position k * i, and the intrinsics are divided by k. Image libraries sample half a pixel away
from that, which moves a table by millimetres. Shapes are (height, width).
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError

FloatArray = NDArray[np.floating[Any]]

MAX_IMAGE_SIDE = 4096
LARGEST_VALUE = 1e9
"""No real pose, joint reading or calibration has a number this large."""
_SURFACE_TOLERANCE = 0.002
"""A pixel is on its neighbours' surface if it is off their line by less than this fraction of its depth."""
_NEAREST_DEPTH = 1e-6
UNIT_TOLERANCE = 0.02
"""How far a recorded quaternion or rotation matrix may be from unit length."""


@dataclass(frozen=True)
class Camera:
    intrinsics: FloatArray
    """(3, 3), in pixels."""
    extrinsics: FloatArray
    """(4, 4), camera to world."""


def camera_names(cameras: Iterable[str]) -> tuple[str, ...]:
    """A single string names one camera, not one for each letter."""
    return (cameras,) if isinstance(cameras, str) else tuple(cameras)


def checked_resolution(resolution: Sequence[int], key: str = "resolution") -> tuple[int, int]:
    """`key` names the setting in the error."""
    if np.shape(resolution) != (2,) or not all(side in range(1, MAX_IMAGE_SIDE + 1) for side in resolution):
        raise ArmkitError(f"{key} must be (width, height), each 1 to {MAX_IMAGE_SIDE}, not {resolution}.")
    return int(resolution[0]), int(resolution[1])


def shown(numbers: Any) -> list[float]:
    """A position or a pose, to the millimetre, for a message."""
    return np.round(np.asarray(numbers, np.float64), 3).tolist()


def is_unit(quat_xyzw: FloatArray) -> Any:
    """Whether each of the quaternions (..., 4) has a length near enough to 1."""
    return abs(np.linalg.norm(quat_xyzw, axis=-1) - 1) < UNIT_TOLERANCE


def is_pinhole(intrinsics: FloatArray) -> Any:
    """Whether each matrix (..., 3, 3) is upper triangular, with two focal lengths and a last row 0 0 1."""
    lower = abs(np.tril(intrinsics) - intrinsics * np.diag([1, 1, 0]) - np.diag([0, 0, 1]))
    return (lower.max(axis=(-2, -1)) < 1e-6) & (abs(intrinsics[..., [0, 1], [0, 1]]).min(axis=-1) > 1e-3)


def is_rigid(transforms: FloatArray) -> Any:
    """Whether each matrix (..., 4, 4) is orthonormal with a translation. A reflection passes too."""
    rotations = transforms[..., :3, :3]
    skew = abs(rotations @ rotations.swapaxes(-2, -1) - np.eye(3)).max(axis=(-2, -1))
    return (skew < UNIT_TOLERANCE) & (abs(transforms[..., 3, :] - [0, 0, 0, 1]).max(axis=-1) < 1e-6)


def rlbench_size_if_other(intrinsics: FloatArray, shape: tuple[int, ...]) -> str | None:
    """The image size that RLBench's intrinsics are for, if it is not `shape`.

    RLBench is known by its negative focal lengths, and puts the principal point at the image's centre.
    """
    (fx, _, cx), (_, fy, cy), _ = intrinsics
    height, width = shape
    # Its two focal lengths are computed separately, and so may differ by rounding.
    resized = fx < 0 and np.allclose([fx, cx * height], [fy, cy * width]) and abs(cx - width / 2) > 0.5
    return f"{2 * cx:g}x{2 * cy:g}" if resized else None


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


def pixel_target(
    position: FloatArray, camera: Camera, image_shape: tuple[int, int]
) -> tuple[NDArray[np.int32], bool]:
    """The (row, column) nearest to a world position, and whether the camera sees that position.

    Out of view or behind the camera, it is the border pixel on the position's side.
    """
    x, y, depth = to_camera_frame(np.asarray(position, np.float64), camera)
    # Dividing by a negative depth would mirror the target to the far side of the image.
    ahead = max(depth, _NEAREST_DEPTH)
    column, row, _ = camera.intrinsics @ [x / ahead, y / ahead, 1.0]
    nearest = np.rint([row, column])
    inside = np.clip(nearest, 0, np.subtract(image_shape, 1))
    return inside.astype(np.int32), bool(depth > 0 and (inside == nearest).all())


def resize_intrinsics(intrinsics: FloatArray, source: tuple[int, int], shape: tuple[int, int]) -> FloatArray:
    return intrinsics * np.array([[shape[1] / source[1]], [shape[0] / source[0]], [1.0]])


def resize_rgb(rgb: NDArray[np.uint8], shape: tuple[int, int]) -> NDArray[np.uint8]:
    """(H, W, 3), from the pixels that `resize_depth` starts from: a point keeps its surface's colour."""
    for axis, size in enumerate(shape):
        if size != rgb.shape[axis]:
            rgb = rgb.take(source_pixels(rgb.shape[axis], size)[0], axis)
    return rgb


def resize_depth(depth: FloatArray, shape: tuple[int, int]) -> FloatArray:
    """Metres (H, W), 0 in a hole. Exact on planes, and never a blend of two surfaces or with a hole."""
    return _resize_rows(_resize_rows(depth, shape[0]).T, shape[1]).T


@functools.lru_cache(maxsize=32)
def source_pixels(source: int, size: int) -> tuple[NDArray[np.intp], FloatArray]:
    """For each new pixel, the nearest old one and the signed distance from it."""
    position = np.arange(size) * source / size
    nearest = np.rint(position).clip(max=source - 1).astype(np.intp)
    return nearest, position - nearest


def _resize_rows(depth: FloatArray, size: int) -> FloatArray:
    if len(depth) % size == 0:
        return depth[:: len(depth) // size]
    nearest, offset = source_pixels(len(depth), size)
    # Inverse depth is linear across the image of a plane. NaN stands for holes and for beyond the border.
    inverse = np.pad(1 / np.where(depth > 0, depth, np.nan), ((2, 2), (0, 0)), constant_values=np.nan)
    side = np.where(offset < 0, -1, 1)
    line = np.stack([inverse[nearest + 2 + side * step] for step in range(-2, 3)])
    far_behind, behind, ahead, far_ahead = np.diff(line, axis=0)
    tolerance = _SURFACE_TOLERANCE * line[2]
    # A step is a slope, not an edge, if a step next to it is alike. At an edge the near surface is extended.
    smooth_ahead = np.fmin(abs(ahead - behind), abs(ahead - far_ahead)) < tolerance
    smooth_behind = abs(behind - far_behind) < tolerance
    slope = np.where(smooth_ahead, ahead, np.where(smooth_behind, behind, 0.0))
    resized = line[2] + abs(offset)[:, None] * slope
    return np.divide(1, resized, out=np.zeros_like(resized), where=resized > 0)
