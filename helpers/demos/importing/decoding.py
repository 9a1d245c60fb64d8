"""A recording's colour and depth files, with their pixels as stored, which is how a sensor is calibrated."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from armkit.helpers.camera import MAX_IMAGE_SIDE
from armkit.helpers.demos.images import MAX_IMAGE_BYTES
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import check_file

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
    (rgb, colour_tag), (counts, depth_tag) = _decode(colour), _decode(depth)
    if rgb.mode.startswith(("I", "F")):
        raise ArmkitError(
            f"{colour} is a deep grey image, as depth is. Are the colour and depth folders swapped?"
        )
    if not counts.mode.startswith(("I", "F")):
        raise ArmkitError(
            f"{depth} has 8 bits a channel, so it is a picture of depth and no measurement. "
            "Save depth as 16-bit grey PNG, or as TIFF."
        )
    # Colour alone is often tagged, for viewers. On depth alone, the tag may be what aligns the two.
    if depth_tag in _AS_STORED and depth_tag != colour_tag:
        raise ArmkitError(
            f"{depth} has orientation tag {depth_tag} and {colour.name} has {colour_tag or 'none'}, so it is "
            "unclear how they align. Save both with no such tag, the way up that the camera was calibrated."
        )
    if counts.size != rgb.size:
        raise ArmkitError(
            f"{depth} is {counts.width}x{counts.height}, and {colour.name} is {rgb.width}x{rgb.height}. Save "
            "depth aligned to the colour image."
        )
    # Pillow before 10.3 widens a PNG's 16 bits, which would hide that a count is saturated.
    return np.asarray(rgb.convert("RGB")), np.asarray(counts, np.uint16 if counts.format == "PNG" else None)


def _decode(path: Path) -> tuple[Image.Image, int | None]:
    """The image and its orientation tag. With Pillow, since OpenCV fills in a JPEG that is cut short."""
    check_file(path, MAX_IMAGE_BYTES)
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles one that its tag turns.
        with path.open("rb") as file, Image.open(file, formats=("PNG", "JPEG", "TIFF")) as image:
            if max(image.size) > MAX_IMAGE_SIDE:
                raise ArmkitError(
                    f"{path} is {image.width}x{image.height}; an image may have {MAX_IMAGE_SIDE} pixels a "
                    "side."
                )
            tag = image.getexif().get(ExifTags.Base.Orientation)
            image.load()
            if image.format == "TIFF" and tag in _AS_STORED:
                return image.transpose(_AS_STORED[tag]), tag
            return image, tag
    except Image.UnidentifiedImageError:
        raise ArmkitError(f"{path} cannot be decoded (it is no PNG, JPEG or TIFF). Copy it again.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ArmkitError(f"{path} cannot be decoded ({error}). Copy it again.") from None
