"""Depth in images: RLBench's 24 bits between the clip planes, red most significant, or a sensor's counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray

_FULL_SCALE = 2**24 - 1


def encode_depth(depth: FloatArray, near: float, far: float) -> NDArray[np.uint8]:
    """Metres (H, W) to RGB (H, W, 3). Holes, and depths outside the clip planes, become 0."""
    fraction = (depth.astype(np.float64) - near) / (far - near)
    # The margin keeps a depth of exactly `far` that was rounded to float32.
    seen = (fraction > 0) & (fraction < 1 + 1e-6)
    counts = np.where(seen, np.rint(fraction * _FULL_SCALE).clip(1, _FULL_SCALE), 0).astype(np.uint32)
    return np.stack([counts >> 16, counts >> 8, counts], axis=-1).astype(np.uint8)


def decode_depth(image: NDArray[np.uint8], near: float, far: float) -> FloatArray:
    """RGB (H, W, 3) to metres (H, W), 0 in a hole."""
    counts = _counts(image)
    return np.where(counts > 0, near + counts * ((far - near) / _FULL_SCALE), 0.0)


def decode_sensor_depth(image: NDArray[Any], counts_per_metre: float) -> FloatArray:
    """Grey (H, W) or 24-bit RGB (H, W, 3) counts to metres (H, W). No reading and saturation both give 0."""
    counts, saturated = (
        (image, np.iinfo(image.dtype).max) if image.ndim == 2 else (_counts(image), _FULL_SCALE)
    )
    return np.where(counts < saturated, counts / counts_per_metre, 0.0)


def _counts(image: NDArray[np.uint8]) -> NDArray[np.int32]:
    red, green, blue = (image[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue
