"""Collecting episodes in other processes, which are restarted when they raise, die or hang."""

import logging
import math
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Any, Protocol

from armkit.helpers.errors import ArmkitError
from armkit.runners.policy.checkpoints import PolicyMetadata
from armkit.runners.rollouts import worker
from armkit.runners.rollouts.jobs import Rollout, RolloutJob
from armkit.runners.rollouts.rollout import EnvFactory

logger = logging.getLogger(__name__)

START_SECONDS = 120.0
"""The least time allowed for loading torch and starting a simulator."""
CLOSE_SECONDS = 2.0
_POLL_SECONDS = 0.2


class WorkerError(ArmkitError):
    """A worker raised, died or hung."""


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    metadata: PolicyMetadata
    make_env: EnvFactory
    device: str = "cpu"
    timeout: float = 60.0
    restarts: int = 3


class Worker(Protocol):
    """A worker until it is restarted. It fails with `WorkerError`; other `ArmkitError`s are user errors."""

    def start(self, setup: WorkerSetup, timeout: float) -> None: ...

    def roll_out(self, job: RolloutJob, weights: bytes | None, timeout: float) -> Rollout:
        """With `weights=None`, the worker keeps the weights that it has."""

    def interrupt(self) -> None:
        """End any wait for it soon. Takes no lock: a signal handler calls it."""

    def close(self) -> None: ...


def hung(timeout: float) -> str:
    return (
        f"it hung for {timeout:g} s. If it was only slow, raise framework.worker_timeout, "
        "or --worker-timeout of `armkit eval`."
    )


class _Process:
    """A worker in a process on this machine."""

    def __init__(self) -> None:
        self._channel, theirs = Pipe()
        # Not multiprocessing's spawn, which would run the user's script again in each worker.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", worker.__name__, str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=sys.__stderr__,
            pass_fds=[theirs.fileno()],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        theirs.close()
        self._hung = False
        self._deadline = math.inf

    def start(self, setup: WorkerSetup, timeout: float) -> None:
        self._ask((setup.metadata, setup.make_env, setup.device), timeout)

    def roll_out(self, job: RolloutJob, weights: bytes | None, timeout: float) -> Rollout:
        return self._ask((job, weights), timeout)

    def _ask(self, message: object, timeout: float) -> Any:
        # Killing a hung worker ends a blocked send as well as a blocked receive.
        watchdog = threading.Timer(timeout, self._give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            self._channel.send(message)
            while isinstance(reply := self._receive(), logging.LogRecord):
                logger.handle(reply)
        except (EOFError, OSError):
            raise WorkerError(self._cause_of_death(timeout)) from None
        finally:
            watchdog.cancel()
        if isinstance(reply, ArmkitError):
            raise reply
        if isinstance(reply, str):
            raise WorkerError(f"it raised an error:\n{reply.rstrip()}")
        return reply

    def _receive(self) -> Any:
        while not self._channel.poll(_POLL_SECONDS):
            if time.monotonic() > self._deadline:
                self.kill()
        return self._channel.recv()

    def interrupt(self) -> None:
        """As Ctrl-C would, so that it closes its environment. It is killed if it does not do so promptly."""
        if self._process.returncode is None and self._deadline == math.inf:
            self._deadline = time.monotonic() + CLOSE_SECONDS
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGINT)

    def kill(self) -> None:
        """End the worker, and any process that its simulator started."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Let the worker close its simulator, if it does so promptly."""
        self._channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(CLOSE_SECONDS)
        self.kill()
        self._process.communicate()

    def _give_up(self) -> None:
        self._hung = True
        self.kill()

    def _cause_of_death(self, timeout: float) -> str:
        status = self._process.wait()
        if self._hung:
            return hung(timeout)
        if status < 0:
            return f"it was killed by signal {-status} ({signal.strsignal(-status)})."
        return f"it exited with status {status}."


class WorkerPool:
    """Each job goes to an idle worker, watched by a thread that blocks until the answer comes."""

    def __init__(
        self, name: str, size: int, setup: WorkerSetup, *, spawn: Callable[[], Worker] | None = None
    ) -> None:
        """`spawn` makes a worker; by default, a process."""
        self._name, self._setup, self._spawn = name, setup, spawn or _Process
        self._threads = ThreadPoolExecutor(size, thread_name_prefix=name)
        self._processes: list[Worker | None] = [None] * size
        self._weights: list[bytes | None] = [None] * size
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(size):
            self._idle.put(slot)
        self._busy: set[int] = set()
        self._restarts = [0] * size
        self._failure: BaseException | None = None

    def submit(self, job: RolloutJob, weights: bytes | None) -> Future[Rollout]:
        return self._threads.submit(self._roll_out, job, weights)

    def abort(self, failure: BaseException) -> None:
        """Make every unfinished job raise `failure` at once. Takes no lock: a signal handler calls it."""
        self._failure = self._failure or failure
        for slot in self._busy.copy():
            if process := self._processes[slot]:
                process.interrupt()

    def close(self) -> None:
        self.abort(WorkerError(f"The {self._name} workers have been closed."))
        # Taking a slot waits for its thread to let go. The threads end last, as their workers die with them.
        slots = [self._idle.get() for _ in self._processes]
        for slot in slots:
            self._retire(slot)
            self._idle.put(slot)
        self._threads.shutdown(cancel_futures=True)

    def _roll_out(self, job: RolloutJob, weights: bytes | None) -> Rollout:
        slot = self._idle.get()
        self._busy.add(slot)
        try:
            while self._failure is None:
                try:
                    return self._attempt(slot, job, weights)
                except WorkerError as cause:
                    self._retire(slot)
                    self._count_failure(slot, cause)
                except ArmkitError as mistake:
                    # No restart fixes a wrong setting.
                    self.abort(mistake)
            raise self._failure
        finally:
            self._busy.discard(slot)
            self._idle.put(slot)

    def _attempt(self, slot: int, job: RolloutJob, weights: bytes | None) -> Rollout:
        setup, process = self._setup, self._processes[slot]
        if process is None:
            process = self._processes[slot] = self._spawn()
            self._weights[slot] = None
            if self._failure:
                # An abort came while it was being started, and could not see it.
                process.interrupt()
            process.start(setup, max(START_SECONDS, setup.timeout))
        changed = None if weights == self._weights[slot] else weights
        self._weights[slot] = weights
        return process.roll_out(job, changed, setup.timeout)

    def _count_failure(self, slot: int, cause: WorkerError) -> None:
        name, restarts = f"{self._name} worker {slot}", self._restarts[slot]
        if restarts >= self._setup.restarts:
            self.abort(WorkerError(f"Gave up on {name} after {restarts} restarts: {cause}"))
        elif self._failure is None:
            self._restarts[slot] += 1
            logger.warning(f"Restarting {name}: {cause}")

    def _retire(self, slot: int) -> None:
        process, self._processes[slot] = self._processes[slot], None
        if process:
            process.close()
