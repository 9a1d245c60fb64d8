import errno
import os

import pytest

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically, writing


def test_a_write_replaces_the_file_and_leaves_nothing_else(tmp_path):
    for data in (b"the old content", b"new"):
        write_atomically(tmp_path / "file", data)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_failed_write_keeps_the_old_content(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("number", "advice", "end"),
    [
        (errno.EACCES, "", ""),
        (errno.ENOSPC, "", " Make room there, and try again."),
        (errno.ENOSPC, "Choose another folder.", " Choose another folder."),
    ],
)
def test_a_failed_write_is_explained(number, advice, end):
    with pytest.raises(ArmkitError) as raised, writing("file", advice):
        raise OSError(number, "Cause")
    assert str(raised.value) == f"Cannot write file: Cause.{end}"
