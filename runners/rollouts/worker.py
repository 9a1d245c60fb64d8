"""What runs inside a worker: a process, whose argument is a channel to its parent, or a Ray actor.

Both import torch late: a process then notices its parent's death early, and an actor answers once placed.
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
from contextlib import closing, suppress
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


def kill_when_parent_dies() -> None:
    """Unlike a watching thread, this works even for a process that is stuck in native code."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _die_with_parent() -> None:
    kill_when_parent_dies()

    def wait() -> None:
        # The parent never writes to standard input, so this returns only when the parent has gone.
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _serve(channel: Connection) -> None:
    from armkit.envs.switching import open_env
    from armkit.runners.rollouts.rollout import standalone_collector

    # Warnings go to the parent, and so into its log.
    logging.getLogger("armkit").addHandler(QueueHandler(cast(Any, SimpleNamespace(put_nowait=channel.send))))
    metadata, make_env, device = channel.recv()
    with closing(open_env(make_env, metadata.rlbench)) as env:
        collector = standalone_collector(env, metadata, device)
        # SIGINT is the parent's way to end an episode that is under way.
        watch = SignalWatch()
        with suppress(EOFError, StopRequested), watch.watching([signal.SIGINT]), watch.at_once():
            channel.send(None)
            while True:
                channel.send(collector.submit(*channel.recv()).result())


def portable(error: ArmkitError) -> ArmkitError:
    """The same error, as a type that any process can unpickle."""
    return (ObservationError if isinstance(error, ObservationError) else ArmkitError)(str(error))


def main() -> None:
    _die_with_parent()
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
        from armkit.envs.switching import open_env
        from armkit.runners.rollouts.rollout import standalone_collector

        self._env = open_env(setup.make_env, setup.metadata.rlbench)
        self._collector = standalone_collector(self._env, setup.metadata, setup.device)

    def roll_out(self, job: "RolloutJob", weights: bytes | None) -> tuple["Rollout", bytes | None]:
        """The rollout, and its video if the job asks for one: the job's path is on the learner's machine."""
        if job.provisional and not job.provisional.is_reachable:
            job = replace(job, provisional=None)
        if job.video is None:
            return self._collector.submit(job, weights).result(), None
        with tempfile.TemporaryDirectory() as folder:
            video = Path(folder) / job.video.name
            rollout = self._collector.submit(replace(job, video=video), weights).result()
            return rollout, video.read_bytes() if video.exists() else None

    def close(self) -> None:
        self._env.close()


if __name__ == "__main__":
    main()
