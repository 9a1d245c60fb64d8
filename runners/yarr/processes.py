"""Our stand-ins for YARR's processes and locks: none outlives the run, and no crash leaves a lock held."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.managers import SyncManager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from armkit.helpers.locks import Lock
from armkit.runners.rollouts.worker import kill_when_parent_dies

logger = logging.getLogger(__name__)

LOCK_SECONDS = 120.0
"""Far longer than saving weights or handing over episodes takes."""

_SPAWN = multiprocessing.get_context("spawn")


class PortableLock:
    """A `Lock` that can be taken again and again, and be sent to another process."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __reduce__(self) -> tuple[type["PortableLock"], tuple[Path]]:
        return PortableLock, (self._path,)

    def __enter__(self) -> None:
        busy = f"One of YARR's processes has hung while holding {self._path}. Add framework.resume=true."
        self._lock = Lock(self._path, busy=busy, timeout=LOCK_SECONDS)

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


class CollectorProcess:
    """A collector's process, with as much of a `multiprocessing.Process` as YARR uses."""

    def __init__(
        self, name: str, target: Callable[..., None], args: tuple[Any, ...], error_file: Path
    ) -> None:
        self.name, self._error_file = name, error_file
        self.dismissed = False
        self._process = _SPAWN.Process(target=_collect, args=(target, args, error_file), name=name)

    @property
    def pid(self) -> int | None:
        return self._process.pid

    @property
    def exitcode(self) -> int | None:
        """0 for a collector that was dismissed and for no other, since YARR restarts all the rest."""
        status = self._process.exitcode
        if status is None:
            return None
        return 0 if self.dismissed else status or 1

    @property
    def cause_of_death(self) -> str:
        status = self._process.exitcode or 0
        if self._error_file.exists():
            return f"it raised an error:\n{self._error_file.read_text(encoding='utf-8').rstrip()}"
        if status < 0:
            return f"it was killed by signal {-status} ({signal.strsignal(-status)})."
        return (
            f"it exited with status {status}. "
            "If 'Timeout' is printed above, it hung: if it was only slow, raise framework.worker_timeout."
        )

    def start(self) -> None:
        # The mask is inherited, so Ctrl-C cannot reach a collector that is still loading torch.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def kill(self) -> None:
        """End the collector, and any process that its simulator started."""
        if self.pid is not None:
            self._process.kill()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def join(self) -> None:
        if self.pid is not None:
            self._process.join()


class Processes:
    """Makes what YARR would take from `multiprocessing`, and tracks it so that it can be stopped."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._manager: SyncManager | None = None
        self.collectors: dict[str, CollectorProcess] = {}

    def lock(self, name: str) -> PortableLock:
        return PortableLock(self._folder / f"{name}.lock")

    def manager(self) -> SimpleNamespace:
        manager = SyncManager(ctx=_SPAWN)
        manager.start(_follow_parent)
        self._manager = manager
        return SimpleNamespace(list=manager.list, Lock=lambda: self.lock("transitions"))

    def collector(self, *, target: Callable[..., None], args: tuple[Any, ...], name: str) -> CollectorProcess:
        if earlier := self.collectors.get(name):
            logger.warning(f"Restarting YARR's collector {name}: {earlier.cause_of_death}")
            earlier.kill()
            earlier.join()
        error_file = self._folder / f"{name}.error"
        error_file.unlink(missing_ok=True)
        self.collectors[name] = CollectorProcess(name, target, args, error_file)
        return self.collectors[name]

    def dismiss(self, *, kill: bool) -> None:
        for collector in list(self.collectors.values()):
            collector.dismissed = True
            if kill:
                collector.kill()

    def close(self) -> None:
        self.dismiss(kill=True)
        for collector in self.collectors.values():
            collector.join()
        if self._manager:
            self._manager.shutdown()


def _follow_parent() -> None:
    """Leave the parent's process group, since stopping is for it to decide, and die when it dies."""
    os.setsid()
    kill_when_parent_dies()
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def _collect(target: Callable[..., None], args: tuple[Any, ...], error_file: Path) -> None:
    _follow_parent()
    # Imported here, since the manager's process loads this file too and needs no torch.
    import torch

    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Creating a tensor from a list", module="yarr")
    try:
        target(*args)
    except Exception:
        error_file.write_text(traceback.format_exc(), encoding="utf-8")
        sys.exit(1)
