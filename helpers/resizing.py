"""Resizing a camera so that its points stay where they are in the world.

Shrunk by a factor k, pixel i looks along the ray of source position k * i, and the intrinsics are divided
by k. Image libraries sample half a pixel away from that, which moves a table by millimetres.
Shapes are (height, width).
"""

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray

_SURFACE_TOLERANCE = 0.002
"""How far, as a share of its depth, a pixel may lie off its neighbours' line and be of their surface."""


def resize_intrinsics(intrinsics: FloatArray, source: tuple[int, int], shape: tuple[int, int]) -> FloatArray:
    return intrinsics * np.array([[shape[1] / source[1]], [shape[0] / source[0]], [1.0]])


def resize_rgb(rgb: NDArray[np.uint8], shape: tuple[int, int]) -> NDArray[np.uint8]:
    """(H, W, 3), from the pixels that `resize_depth` starts from: a point keeps its surface's colour."""
    for axis, size in enumerate(shape):
        if size != rgb.shape[axis]:
            rgb = rgb.take(_source_pixels(rgb.shape[axis], size)[0], axis)
    return rgb


def resize_depth(depth: FloatArray, shape: tuple[int, int]) -> FloatArray:
    """Metres (H, W), 0 in a hole. Exact on planes, and never a blend of two surfaces or with a hole."""
    return _resize_rows(_resize_rows(depth, shape[0]).T, shape[1]).T


def _source_pixels(source: int, size: int) -> tuple[NDArray[np.intp], FloatArray]:
    """For each new pixel, the nearest old one and the signed distance from it."""
    position = np.arange(size) * source / size
    nearest = np.rint(position).clip(max=source - 1).astype(np.intp)
    return nearest, position - nearest


def _resize_rows(depth: FloatArray, size: int) -> FloatArray:
    if len(depth) % size == 0:
        return depth[:: len(depth) // size]
    nearest, offset = _source_pixels(len(depth), size)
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
