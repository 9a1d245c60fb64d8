"""PNG files, checked before they are decoded. Colour is RGB, whatever OpenCV prefers."""

import struct
import zlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import MAX_IMAGE_SIDE
from armkit.helpers.errors import ArmkitError
from armkit.helpers.limited_read import read_limited

MAX_IMAGE_BYTES = 64 * 2**20

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def read_png(path: Path) -> NDArray[Any]:
    """(H, W) grey or (H, W, 3) RGB, of 8 or 16 bits as stored. Alpha is dropped."""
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
    return cv2.imencode(".png", image if image.ndim == 2 else image[..., ::-1])[1].tobytes()


def _check(path: Path, data: bytes) -> tuple[int, int]:
    """The size, once every checksum holds. OpenCV gives no cause, and lets some damage pass."""
    if not data.startswith(_START):
        raise _damaged(path, "it is not a PNG")
    at, kind = 8, b""
    while kind != b"IEND":
        end = at + 8 + int.from_bytes(data[at : at + 4])
        if end + 4 > len(data):
            raise _damaged(path, "it is cut short")
        if zlib.crc32(data[at + 4 : end]) != int.from_bytes(data[end : end + 4]):
            raise _damaged(path, "a checksum is wrong")
        at, kind = end + 4, data[at + 4 : at + 8]
    width, height = struct.unpack_from(">II", data, len(_START))
    if not (0 < width <= MAX_IMAGE_SIDE and 0 < height <= MAX_IMAGE_SIDE):
        raise ArmkitError(
            f"{path} is {width}x{height}; an image may have 1 to {MAX_IMAGE_SIDE} pixels a side."
        )
    return width, height


def _damaged(path: Path, cause: str) -> ArmkitError:
    return ArmkitError(f"{path} is damaged ({cause}). Copy or record it again.")
