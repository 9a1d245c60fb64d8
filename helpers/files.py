"""Writing files and folders atomically, setting them aside, and reading files whose size is not trusted."""

import errno
import itertools
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from armkit.helpers.errors import ArmkitError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""A full disk, a quota, and a limit on the size of files."""


def write_atomically(path: Path, data: bytes) -> None:
    """Write beside `path`, flush to disk, then rename into place, so that no reader or crash finds a part."""
    partial = partial_path(path)
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # The error of a write names no file, and that of an open names the partial one.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """An empty folder beside `path`, which is renamed into place if the block ends well, and else removed."""
    partial = partial_path(path)
    try:
        partial.mkdir(parents=True)
        yield partial
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def output_folder(out: Path, source: Path) -> Iterator[Path]:
    """`new_folder`, for the `--out` of a command that reads `source`."""
    check_outside(out, source)
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ArmkitError(f"{out} already exists. Choose another --out, or remove it.")
    with writing(out), new_folder(out.resolve()) as folder:
        yield folder


def partial_path(path: Path) -> Path:
    """A new hidden name beside `path`."""
    # Not tempfile, whose files only their owner can read whatever the umask says.
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")


@contextmanager
def writing(where: Path | str, advice: str = "") -> Iterator[None]:
    """Turn an OSError into a short message, which ends with `advice`."""
    try:
        yield
    except OSError as error:
        if not advice and error.errno in NO_ROOM:
            advice = "Make room there, and try again."
        raise ArmkitError(f"Cannot write {where}: {error.strerror}. {advice}".rstrip()) from None


def check_outside(path: Path, source: Path) -> None:
    if path.resolve().is_relative_to(source.resolve()):
        raise ArmkitError(f"{path} is inside {source}, which is never changed. Choose a place outside it.")


def set_aside(path: Path, why: str = "damaged") -> Path:
    """Rename a file or folder to `<name>.<why>`, with a number if that is taken, and return the new path."""
    names = (path.with_name(f"{path.name}.{why}{count or ''}") for count in itertools.count())
    return path.rename(next(name for name in names if not name.exists()))


def discard_output(stream: TextIO) -> None:
    """Redirect a broken stream to /dev/null, so that no child process or last flush fails on it again."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def check_file(path: Path | str, max_bytes: int) -> None:
    """Refuse, without opening it, a file that is missing, empty or too large."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        raise ArmkitError(f"{path} is missing. Copy or record the episode again.") from None
    except OSError as error:
        raise ArmkitError(f"{path} cannot be read: {error.strerror}.") from None
    if not stat.S_ISREG(status.st_mode):
        raise ArmkitError(f"{path} is not a file. Copy or record the episode again.")
    if status.st_size == 0:
        raise ArmkitError(f"{path} is empty. Copy or record the episode again.")
    if status.st_size > max_bytes:
        raise ArmkitError(
            f"{path} is too large: {status.st_size / 2**20:,.1f} MiB, "
            f"and the limit for such a file is {max_bytes // 2**20} MiB."
        )


def read_limited(path: Path, max_bytes: int) -> bytes:
    check_file(path, max_bytes)
    try:
        return path.read_bytes()
    except OSError as error:
        raise ArmkitError(f"{path} cannot be read: {error.strerror}.") from None
