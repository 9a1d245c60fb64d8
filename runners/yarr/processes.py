"""Our stand-ins for YARR's processes and locks: none outlives the run, and no crash leaves a lock held."""

import logging
import multiprocessing
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.context import SpawnProcess
from multiprocessing.managers import SyncManager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from armkit.helpers.locks import Lock
from armkit.runners.rollouts.worker import die_with_parent

logger = logging.getLogger(__name__)

LOCK_SECONDS = 120.0
"""Far longer than saving weights or handing over episodes takes."""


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


class CollectorProcess(SpawnProcess):
    """A collector, which leaves the traceback of its error in a file."""

    def __init__(self, name: str, collect: Callable[[], None], error_file: Path) -> None:
        super().__init__(name=name)
        self._collect, self._error_file = collect, error_file
        self.dismissed = False

    def run(self) -> None:
        _follow_parent()
        # Imported here, since the manager's process loads this file too and needs no torch.
        import torch

        torch.set_num_threads(1)
        warnings.filterwarnings("ignore", "Creating a tensor from a list", module="yarr")
        try:
            self._collect()
        except Exception:
            self._error_file.write_text(traceback.format_exc(), encoding="utf-8")
            sys.exit(1)

    @property
    def exitcode(self) -> int | None:
        """0 for a collector that was dismissed and for no other, since YARR restarts all the rest."""
        status = super().exitcode
        if status is None:
            return None
        return 0 if self.dismissed else status or 1

    @property
    def cause_of_death(self) -> str:
        status = super().exitcode or 0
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
            super().start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def kill(self) -> None:
        """End the collector and any process that its simulator started, and wait until it has gone."""
        if self.pid is not None:
            super().kill()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self.join()


class Processes:
    """Makes what YARR would take from `multiprocessing`, and tracks it so that it can be stopped."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._manager: SyncManager | None = None
        self.collectors: dict[str, CollectorProcess] = {}

    def lock(self, name: str) -> PortableLock:
        return PortableLock(self._folder / f"{name}.lock")

    def manager(self) -> SimpleNamespace:
        manager = SyncManager(ctx=multiprocessing.get_context("spawn"))
        manager.start(_follow_parent)
        self._manager = manager
        return SimpleNamespace(list=manager.list, Lock=lambda: self.lock("transitions"))

    def collector(self, *, target: Callable[..., None], args: tuple[Any, ...], name: str) -> CollectorProcess:
        if earlier := self.collectors.get(name):
            logger.warning(f"Restarting YARR's collector {name}: {earlier.cause_of_death}")
            earlier.kill()
        error_file = self._folder / f"{name}.error"
        error_file.unlink(missing_ok=True)
        self.collectors[name] = CollectorProcess(name, partial(target, *args), error_file)
        return self.collectors[name]

    def dismiss(self, *, kill: bool) -> None:
        for collector in list(self.collectors.values()):
            collector.dismissed = True
            if kill:
                collector.kill()

    def close(self) -> None:
        self.dismiss(kill=True)
        if self._manager:
            self._manager.shutdown()


def _follow_parent() -> None:
    """Leave the parent's process group, since stopping is for it to decide, and die when it dies."""
    os.setsid()
    parent = multiprocessing.parent_process()
    assert parent is not None
    die_with_parent(parent.join)
