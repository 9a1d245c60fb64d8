import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from armkit.helpers.demos.images import read_png
from armkit.helpers.demos.importing.decoding import read_images
from armkit.helpers.errors import ArmkitError

DEPTH = np.arange(1, 16 * 24 + 1, dtype=np.uint16).reshape(16, 24)
RGB = np.dstack([DEPTH // 2] * 3).astype(np.uint8)


def tagged(path, pixels, tag, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    Image.fromarray(pixels).save(path, exif=exif, **options)
    return path


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize(
    ("colour", "depth", "compression"),
    [("jpg", "tiff", "raw"), ("png", "tiff", "tiff_lzw"), ("tiff", "png", "raw")],
)
def test_an_orientation_tag_turns_neither_colour_nor_depth(tmp_path, tag, colour, depth, compression):
    rgb, counts = read_images(
        tagged(tmp_path / f"rgb.{colour}", RGB, tag),
        tagged(tmp_path / f"depth.{depth}", DEPTH, tag, compression=compression),
    )
    assert_allclose(rgb, RGB, atol=4)
    assert_array_equal(counts, DEPTH)


def test_a_stored_demo_s_png_is_not_turned_either(tmp_path):
    assert_array_equal(read_png(tagged(tmp_path / "0.png", RGB, 6)), RGB)


def test_a_tag_on_colour_alone_is_passed_over_and_one_on_depth_alone_is_refused(tmp_path):
    rgb, _ = read_images(tagged(tmp_path / "a.tiff", RGB, 3), tagged(tmp_path / "b.tiff", DEPTH, 1))
    assert_array_equal(rgb, RGB)
    with pytest.raises(ArmkitError, match=r"orientation tag 3 and a\.jpg has 1"):
        read_images(tagged(tmp_path / "a.jpg", RGB, 1), tagged(tmp_path / "b.tiff", DEPTH, 3))
