"""What runs inside a worker: a process, whose argument is a channel to its parent, or a Ray actor.

Torch is imported only when the `WorkerSetup` arrives. So a process notices its parent's death early, and an
actor answers as soon as it is placed.
"""

import ctypes
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from armkit.helpers.console import optional_output
from armkit.helpers.errors import ArmkitError, ObservationError
from armkit.helpers.signals import SignalWatch, StopRequested

if TYPE_CHECKING:
    from armkit.runners.rollouts.jobs import Rollout, RolloutJob
    from armkit.runners.rollouts.worker_pool import WorkerSetup

PR_SET_PDEATHSIG = 1


def die_with_parent(wait_for_parent: Callable[[], object]) -> None:
    """End this process, which leads its own process group, once its parent has gone."""
    if sys.platform == "linux":
        # Unlike the thread, this works even for a process that is stuck in native code.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        wait_for_parent()
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _serve(channel: Connection) -> None:
    # Warnings go to the parent, and so into its log.
    logging.getLogger("armkit").addHandler(QueueHandler(cast(Any, SimpleNamespace(put_nowait=channel.send))))
    setup: WorkerSetup = channel.recv()
    with setup.collector() as collector:
        # SIGINT is the parent's way to end an episode that is under way.
        watch = SignalWatch()
        with suppress(EOFError, StopRequested), watch.watching([signal.SIGINT]), watch.at_once():
            channel.send(None)
            while True:
                channel.send(collector.collect(*channel.recv()))


def portable(error: ArmkitError) -> ArmkitError:
    """The same error, as a type that any process can unpickle."""
    return (ObservationError if isinstance(error, ObservationError) else ArmkitError)(str(error))


def main() -> None:
    # The parent never writes to standard input, so this read returns only when the parent has gone.
    die_with_parent(lambda: os.read(0, 1))
    # Schedulers signal every process of a job. Stopping is for the parent to decide, once it has saved.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    channel = Connection(int(sys.argv[1]))
    try:
        with optional_output():
            _serve(channel)
    except Exception as error:
        with suppress(OSError):
            channel.send(portable(error) if isinstance(error, ArmkitError) else traceback.format_exc())


class RayActor:
    def host(self) -> str:
        return socket.gethostname()

    def start(self, setup: "WorkerSetup") -> None:
        self._cleanup = ExitStack()
        self._collector = self._cleanup.enter_context(setup.collector())

    def roll_out(self, job: "RolloutJob", weights: bytes | None) -> tuple["Rollout", bytes | None]:
        """The rollout, and its video if the job asks for one: the job's path is on the learner's machine."""
        if job.provisional and not job.provisional.path.parent.is_dir():
            job = replace(job, provisional=None)  # This machine does not share the run's folder.
        if job.video is None:
            return self._collector.collect(job, weights), None
        with tempfile.TemporaryDirectory() as folder:
            video = Path(folder) / job.video.name
            rollout = self._collector.collect(replace(job, video=video), weights)
            return rollout, video.read_bytes() if video.exists() else None

    def close(self) -> None:
        self._cleanup.close()


if __name__ == "__main__":
    main()
