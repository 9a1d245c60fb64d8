import io
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from armkit.helpers.demos.images import encode_png, encode_png_quickly, read_png
from armkit.helpers.errors import ArmkitError

IMAGE = np.random.default_rng(0).integers(0, 256, (4, 6, 3), dtype=np.uint8)
PNG = encode_png(IMAGE)
HEADER_END = 33


def test_an_image_with_megabytes_of_notes_is_read(tmp_path):
    chunk = b"zTXt" + b"note\0\0" + zlib.compress(b"a" * 2**21)
    chunk = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    (tmp_path / "0.png").write_bytes(PNG[:HEADER_END] + chunk + PNG[HEADER_END:])
    assert_array_equal(read_png(tmp_path / "0.png"), IMAGE)


def test_every_cut_and_every_changed_byte_is_refused_with_a_cause(tmp_path):
    cuts = [PNG[:end] for end in range(1, len(PNG))]
    changes = [PNG[:at] + bytes([PNG[at] ^ 0x81]) + PNG[at + 1 :] for at in range(len(PNG))]
    for data in cuts + changes:
        (tmp_path / "0.png").write_bytes(data)
        with pytest.raises(
            ArmkitError, match=r"damaged \((it is not a PNG|it is cut short|a checksum is wrong)"
        ):
            read_png(tmp_path / "0.png")


@given(st.integers(0, 1000), st.integers(1, 9), st.integers(1, 9))
def test_the_quick_encoder_writes_what_pillow_reads_back(seed, height, width):
    random = np.random.default_rng(seed)
    colour = random.integers(256, size=(3, height, width), dtype=np.uint8).transpose(1, 2, 0)
    for image in (colour, random.integers(2**16, size=(height, width), dtype=np.uint16)):
        assert np.array_equal(Image.open(io.BytesIO(encode_png_quickly(image))), image)
