"""A recording's colour and depth images, with their pixels as stored, which is how a sensor is calibrated."""

import io
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from armkit.helpers.camera import MAX_IMAGE_SIDE
from armkit.helpers.demos.images import MAX_IMAGE_BYTES
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited

_AS_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
"""By orientation tag, what undoes it. Pillow applies the tag to a TIFF, and not to a JPEG or PNG."""


def read_images(colour: Path, depth: Path) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """RGB (H, W, 3), and depth (H, W) in the sensor's counts."""
    (rgb, colour_tag), (counts, depth_tag) = _read(colour), _read(depth)
    pixels = _colour_pixels(rgb, colour), _depth_pixels(counts, depth)
    # Colour alone is often tagged, for viewers. On depth alone, the tag may be what aligns the two.
    if depth_tag in _AS_STORED and depth_tag != colour_tag:
        raise ArmkitError(
            f"{depth} has orientation tag {depth_tag} and {colour.name} has {colour_tag or 'none'}, so it is "
            "unclear how they align. Save both with no such tag, the way up that the camera was calibrated."
        )
    return pixels


def decode_colour(data: bytes, where: str) -> NDArray[np.uint8]:
    """RGB (H, W, 3), from the bytes of an image file."""
    return _colour_pixels(_decode(io.BytesIO(data), where)[0], where)


def decode_counts(data: bytes, where: str) -> NDArray[Any]:
    """Depth (H, W) in the sensor's counts, from the bytes of an image file."""
    return _depth_pixels(_decode(io.BytesIO(data), where)[0], where)


def check_side(where: object, width: int, height: int) -> None:
    if max(width, height) > MAX_IMAGE_SIDE:
        raise ArmkitError(f"{where} is {width}x{height}; an image may have {MAX_IMAGE_SIDE} pixels a side.")


def _colour_pixels(image: Image.Image, where: object) -> NDArray[np.uint8]:
    if image.mode.startswith(("I", "F")):
        raise ArmkitError(f"{where} is a deep grey image, as depth is. Are colour and depth swapped?")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _depth_pixels(image: Image.Image, where: object) -> NDArray[Any]:
    if not image.mode.startswith(("I", "F")):
        raise ArmkitError(
            f"{where} has 8 bits a channel, so it is a picture of depth and no measurement. "
            "Save depth as 16-bit grey PNG, or as TIFF."
        )
    # Pillow before 10.3 widens a PNG's 16 bits, which would hide that a count is saturated.
    return np.asarray(image, np.uint16 if image.format == "PNG" else None)


def _read(path: Path) -> tuple[Image.Image, int | None]:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles one that its tag turns.
    return _decode(io.BytesIO(read_limited(path, MAX_IMAGE_BYTES)), path)


def _decode(file: BinaryIO, where: object) -> tuple[Image.Image, int | None]:
    """The image and its orientation tag. With Pillow, since OpenCV fills in a JPEG that is cut short."""
    try:
        with Image.open(file, formats=("PNG", "JPEG", "TIFF")) as image:
            check_side(where, *image.size)
            tag = image.getexif().get(ExifTags.Base.Orientation)
            image.load()
            if image.format == "TIFF" and tag in _AS_STORED:
                return image.transpose(_AS_STORED[tag]), tag
            return image, tag
    except Image.UnidentifiedImageError:
        raise ArmkitError(f"{where} cannot be decoded (it is no PNG, JPEG or TIFF). Copy it again.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ArmkitError(f"{where} cannot be decoded ({error}). Copy it again.") from None
