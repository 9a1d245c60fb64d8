"""A lock between processes and hosts that does not outlive its holder.

It is `flock`, which the system drops when a process dies. Some cluster file systems have none. There it is a
lease: a file that the holder touches every second, and that counts for nothing once it stays untouched.
`FileLock`'s own fallback is a marker that never expires, so a killed or copied run would stay locked.
"""

import errno
import fcntl
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from armkit.helpers.errors import ArmkitError

if TYPE_CHECKING:
    from filelock import LeaseCompromise

LEASE_SECONDS = 10.0
_TOUCHES_PER_LEASE = 10
_POLL_SECONDS = 0.005
_LEASE_POLL_SECONDS = 0.05
_KERNEL_ENOTSUPP = 524
"""Linux's internal code, which some network file systems let through."""
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, _KERNEL_ENOTSUPP)


class Lock(ExitStack):
    """Held from its creation until its `with` block ends, or any thread calls `release`."""

    def __init__(self, path: Path, *, busy: str, timeout: float = 0.0) -> None:
        """Fails with the message `busy` if a live process still holds it after `timeout` seconds."""
        from filelock import FileLock, Timeout

        super().__init__()
        self._path, self._taken_over = path, False
        flock = FileLock(path, thread_local=False, fallback_to_soft=False)
        try:
            try:
                self.enter_context(flock.acquire(timeout, _POLL_SECONDS))
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
            # Hosts may mount one folder with and without flock.
            if not flock.is_locked or _lease_file(path).exists():
                self._take_lease(timeout)
        except Timeout:
            self.release()
            raise ArmkitError(busy) from None

    def check(self) -> None:
        """Call this before a write. A process that was suspended for long may have lost its lease."""
        if self._taken_over:
            raise ArmkitError(
                f"Another process took over {self._path.parent} while this one was suspended. "
                "This one stops, and that one goes on."
            )

    def release(self) -> None:
        self.close()

    def _take_lease(self, timeout: float) -> None:
        """Waits for a dead holder's lease to run out, whatever the timeout."""
        from filelock import SoftFileLease, Timeout

        file = _lease_file(self._path)
        lease = SoftFileLease(
            file,
            lease_duration=LEASE_SECONDS,
            heartbeat_interval=LEASE_SECONDS / _TOUCHES_PER_LEASE,
            on_compromise=self._note_loss,
            thread_local=False,
        )
        start, first = time.monotonic(), _last_touch(file)
        while True:
            try:
                self.enter_context(lease.acquire(_LEASE_POLL_SECONDS, _LEASE_POLL_SECONDS))
                return
            except Timeout:
                waited = time.monotonic() - start
                if waited >= timeout and _last_touch(file) not in (first, None):
                    raise
                if waited > timeout + 2 * LEASE_SECONDS:
                    raise ArmkitError(f"{file} is left from a process that has died. Delete it.") from None

    def _note_loss(self, loss: "LeaseCompromise") -> None:
        self._taken_over = loss.reason != "refresh-failed"


def is_held(path: Path) -> bool:
    """Whether a live process holds the lock. It writes nothing, so it works in a read-only folder."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        if error.errno not in (errno.ENOENT, *_NO_FLOCK):
            raise
    lease = _lease_file(path)
    # Hosts' clocks may differ, so only a change shows that the holder lives.
    first, end = _last_touch(lease), time.monotonic() + LEASE_SECONDS
    while (touch := _last_touch(lease)) is not None and time.monotonic() < end:
        if touch != first:
            return True
        time.sleep(_LEASE_POLL_SECONDS)
    return False


def _lease_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")


def _last_touch(lease: Path) -> int | None:
    # Opening it makes NFS ask the server, where `stat` may answer from a cache.
    with suppress(FileNotFoundError), lease.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime_ns
    return None
