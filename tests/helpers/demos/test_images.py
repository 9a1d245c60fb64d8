import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from armkit.helpers.demos.images import encode_png, read_png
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
