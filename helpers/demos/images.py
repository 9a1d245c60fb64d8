"""A demo's PNG files, checked before they are decoded. Colour is RGB, whatever OpenCV prefers.

Depth is RLBench's 24 bits between the clip planes, red most significant, or a sensor's counts and a scale.
The image libraries are imported late, since checking a config imports this.
"""

import io
import math
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import MAX_IMAGE_SIDE, FloatArray
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.files import read_limited

MAX_IMAGE_BYTES = 64 * 2**20
ByCamera = tuple[tuple[str, float], ...]
"""A depth scale for each camera, as (camera, counts per metre) pairs."""

_FULL_SCALE = 2**24 - 1
MILLIMETRE_PLANES = (0.0, _FULL_SCALE / 1000)
"""Clip planes that make a count a millimetre, so that a needless rlbench.depth_scale=1000 does no harm."""
_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_END = b"\0\0\0\0IEND\xaeB`\x82"
"""Pillow stops before the last chunk's checksum."""
_FILTER_UP, _GREY, _RGB = 2, 0, 2
"""PNG's codes for rows that are stored as differences from the row above, and for two kinds of pixel."""


def read_png(path: Path) -> NDArray[Any]:
    """(H, W) grey or (H, W, 3) RGB, of 8 or 16 bits as stored. Alpha is dropped."""
    import cv2

    data = read_limited(path, MAX_IMAGE_BYTES)
    _check(path, data)
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    if image is None:
        raise _damaged(path, "it cannot be decoded")
    return image if image.ndim == 2 else image[..., 2::-1]


def png_size(path: Path) -> tuple[int, int]:
    """(width, height), without decoding."""
    return _check(path, read_limited(path, MAX_IMAGE_BYTES))


def encode_png(image: NDArray[Any]) -> bytes:
    """The file for (H, W) grey or (H, W, 3) RGB."""
    import cv2

    return cv2.imencode(".png", image if image.ndim == 2 else image[..., ::-1])[1].tobytes()


def encode_png_quickly(image: NDArray[Any]) -> bytes:
    """As `encode_png`, in a quarter of the time, which is most of what storing a sensor's frame costs."""
    from isal import isal_zlib
    from PIL.PngImagePlugin import putchunk

    height, width = image.shape[:2]
    rows = np.ascontiguousarray(image, image.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    filtered = np.full((height, 1 + rows.shape[1]), _FILTER_UP, np.uint8)
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBB3x", width, height, 8 * image.itemsize, _GREY if image.ndim == 2 else _RGB)
    file = io.BytesIO()
    file.write(_START[:8])
    for kind, data in ((b"IHDR", header), (b"IDAT", isal_zlib.compress(filtered.data, 1)), (b"IEND", b"")):
        putchunk(file, kind, data)
    return file.getvalue()


def _check(path: Path, data: bytes) -> tuple[int, int]:
    """The size, once every checksum holds. OpenCV gives no cause, and lets some damage pass."""
    from PIL.PngImagePlugin import ChunkStream

    if not data.startswith(_START):
        raise _damaged(path, "it is not a PNG")
    if _END not in data:
        raise _damaged(path, "it is cut short")
    try:
        # Image.verify would also refuse files for their notes and colour profiles, which are never read.
        ChunkStream(io.BytesIO(data[8:])).verify()
    except (SyntaxError, OSError):
        raise _damaged(path, "a checksum is wrong") from None
    width, height = struct.unpack_from(">II", data, len(_START))
    if not (0 < width <= MAX_IMAGE_SIDE and 0 < height <= MAX_IMAGE_SIDE):
        raise ArmkitError(
            f"{path} is {width}x{height}; an image may have 1 to {MAX_IMAGE_SIDE} pixels a side."
        )
    return width, height


def _damaged(path: Path, cause: str) -> ArmkitError:
    return ArmkitError(f"{path} is damaged ({cause}). Copy or record it again.")


def encode_depth(depth: FloatArray, near: float, far: float) -> NDArray[np.uint8]:
    """Metres (H, W) to RGB (H, W, 3). Holes, and depths outside the clip planes, become 0."""
    import cv2

    counts = np.subtract(depth, near, dtype=np.float64, order="C")
    counts /= far - near
    # The margin keeps a depth of exactly `far` that was rounded to float32.
    unseen = ~((counts > 0) & (counts < 1 + 1e-6))
    counts *= _FULL_SCALE
    np.rint(counts, out=counts).clip(1, _FULL_SCALE, out=counts)
    counts[unseen] = 0
    # With its lowest byte first, a count is blue, green, red and a spare byte.
    pixels = counts.astype("<i4").view(np.uint8).reshape(*depth.shape, 4)
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB), np.uint8)


def decode_depth(image: NDArray[np.uint8], near: float, far: float) -> FloatArray:
    """RGB (H, W, 3) to metres (H, W), 0 in a hole."""
    counts = _counts(image)
    return np.where(counts > 0, near + counts * ((far - near) / _FULL_SCALE), 0.0)


def decode_sensor_depth(image: NDArray[Any], counts_per_metre: float, dtype: type = np.float64) -> FloatArray:
    """Grey (H, W) or 24-bit RGB (H, W, 3) counts to metres (H, W). No reading and saturation both give 0."""
    if image.ndim == 3:
        counts, saturated = _counts(image), float(_FULL_SCALE)
    else:
        counts, saturated = image, np.iinfo(image.dtype).max if image.dtype.kind in "iu" else np.inf
    metres = np.divide(counts, counts_per_metre, dtype=dtype)
    metres[~((counts > 0) & (counts < saturated))] = 0
    return metres


def checked_depth_scale(scale: Any, key: str = "rlbench.depth_scale") -> float | ByCamera | None:
    """The scale as a float or as (camera, float) pairs, which a frozen config can hold."""
    with suppress(TypeError, ValueError):
        if not isinstance(scale, Mapping | list | tuple):
            if scale is None or 0 < scale < math.inf:
                return None if scale is None else float(scale)
        elif scale and all(0 < each < math.inf for each in dict(scale).values()):
            return tuple(sorted((name, float(each)) for name, each in dict(scale).items()))
    raise ArmkitError(
        f"{key} must be above 0, or such a number by camera, as in {{front:1000,wrist:10000}}; not {scale}."
    )


def scales_by_camera(scale: float | ByCamera | None, cameras: Sequence[str], prefix: str) -> dict[str, Any]:
    """A camera that `scale` does not name is left out. `prefix` starts the error for an unknown camera."""
    scales: dict[str, Any] = dict(scale) if isinstance(scale, tuple) else dict.fromkeys(cameras, scale)
    if unknown := scales.keys() - cameras:
        raise ArmkitError(f"{prefix} {unknown_choice('camera', min(unknown), cameras)}")
    return scales


def _counts(image: NDArray[np.uint8]) -> NDArray[np.int32]:
    red, green, blue = (image[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue
