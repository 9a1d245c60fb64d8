import errno
import fcntl
import os
import shutil
import socket
import time

import pytest

from armkit.helpers import locks
from armkit.helpers.errors import ArmkitError
from armkit.helpers.locks import Lock, is_held


def without_flock(monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK], ids=["flock", "ENOSYS", "ENOLCK"])
def path(request, monkeypatch, tmp_path):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    if request.param:
        without_flock(monkeypatch, request.param)
    (tmp_path / "run").mkdir()
    return tmp_path / "run" / ".lock"


def test_a_second_holder_is_refused_until_the_first_lets_go(path):
    with Lock(path, busy="taken"):
        assert is_held(path)
        with pytest.raises(ArmkitError, match="taken"):
            Lock(path, busy="taken")
        assert is_held(path)
    assert not is_held(path)
    Lock(path, busy="taken").release()


def test_a_copy_of_a_held_lock_is_free(path, tmp_path, monkeypatch):
    """Its files are also what a holder leaves that is killed on another host."""
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "another-node")
        with Lock(path, busy="taken"):
            copy = shutil.copytree(path.parent, tmp_path / "copy") / path.name
    assert not is_held(copy)
    with Lock(copy, busy="taken"):
        assert is_held(copy)


def test_the_marker_that_filelock_leaves_holds_nothing(path):
    path.write_text("4321\nanother-node\n")
    assert not is_held(path)
    Lock(path, busy="taken").release()


def test_asking_writes_nothing(path):
    assert not is_held(path)
    assert not list(path.parent.iterdir())


def test_a_host_with_flock_respects_the_lease_of_one_without(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.0)
    with monkeypatch.context() as patch:
        without_flock(patch, errno.ENOSYS)
        first = Lock(tmp_path / ".lock", busy="taken")
    with first:
        assert is_held(tmp_path / ".lock")
        with pytest.raises(ArmkitError, match="taken"):
            Lock(tmp_path / ".lock", busy="taken")


def test_a_holder_whose_lease_was_taken_over_may_not_write(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    without_flock(monkeypatch, errno.ENOSYS)
    with Lock(tmp_path / ".lock", busy="taken") as first:
        first.check()
        (tmp_path / ".lock.lease").unlink()
        with Lock(tmp_path / ".lock", busy="taken"), pytest.raises(ArmkitError, match="took over"):
            for _ in range(1000):
                first.check()
                time.sleep(0.01)
