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
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Any, Protocol, cast

from armkit.envs.switching import open_env
from armkit.helpers.errors import ArmkitError
from armkit.runners.policy.checkpoints import PolicyMetadata
from armkit.runners.rollouts import worker
from armkit.runners.rollouts.jobs import Rollout, RolloutJob
from armkit.runners.rollouts.rollout import EnvFactory, InlineCollector, standalone_collector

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

    @contextmanager
    def collector(self) -> Iterator[InlineCollector]:
        """What a worker runs its episodes with, in an environment of its own."""
        with closing(open_env(self.make_env, self.metadata.rlbench)) as env:
            yield standalone_collector(env, self.metadata, self.device)


@dataclass
class Restarts:
    name: str
    allowed: int
    used: int = 0

    def use_one(self, cause: str) -> None:
        """Log a restart, or raise `WorkerError` if none is left."""
        if self.used >= self.allowed:
            raise WorkerError(f"Gave up on {self.name} after {self.used} restarts: {cause}")
        self.used += 1
        logger.warning(f"Restarting {self.name}: {cause}")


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
        self._stop_by = math.inf

    def start(self, setup: WorkerSetup, timeout: float) -> None:
        self._ask(setup, timeout)

    def roll_out(self, job: RolloutJob, weights: bytes | None, timeout: float) -> Rollout:
        return self._ask((job, weights), timeout)

    def _ask(self, message: object, timeout: float) -> Any:
        answered = threading.Event()
        threading.Thread(target=self._watch, args=(answered, time.monotonic() + timeout), daemon=True).start()
        try:
            self._channel.send(message)
            while isinstance(reply := self._channel.recv(), logging.LogRecord):
                logger.handle(reply)
        except (EOFError, OSError):
            raise WorkerError(self._cause_of_death(timeout)) from None
        finally:
            answered.set()
        if isinstance(reply, ArmkitError):
            raise reply
        if isinstance(reply, str):
            raise WorkerError(f"it raised an error:\n{reply.rstrip()}")
        return reply

    def _watch(self, answered: threading.Event, answer_by: float) -> None:
        """Kill a worker that hangs or ignores an interrupt. That ends a blocked send or receive."""
        while not answered.wait(min(_POLL_SECONDS, answer_by - time.monotonic())):
            self._hung = time.monotonic() >= answer_by
            if self._hung or time.monotonic() > self._stop_by:
                self.kill()
                return

    def interrupt(self) -> None:
        """As Ctrl-C would, so that it closes its environment. It is killed if it does not do so promptly."""
        if self._process.returncode is None and self._stop_by == math.inf:
            self._stop_by = time.monotonic() + CLOSE_SECONDS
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

    def _cause_of_death(self, timeout: float) -> str:
        status = self._process.wait()
        if self._hung:
            return hung(timeout)
        if status < 0:
            return f"it was killed by signal {-status} ({signal.strsignal(-status)})."
        return f"it exited with status {status}."


@dataclass
class _Slot:
    """A place in the pool, which outlasts the workers that fill it."""

    restarts: Restarts
    worker: Worker | None = None
    weights: bytes | None = None
    is_busy: bool = False

    def close_worker(self) -> None:
        closed, self.worker, self.weights = self.worker, None, None
        if closed:
            closed.close()


class WorkerPool:
    """Each job goes to an idle worker, watched by a thread that blocks until the answer comes."""

    def __init__(
        self, name: str, size: int, setup: WorkerSetup, *, spawn: Callable[[], Worker] | None = None
    ) -> None:
        """`spawn` makes a worker; by default, a process."""
        self._name, self._setup, self._spawn = name, setup, spawn or _Process
        self._threads = ThreadPoolExecutor(size, thread_name_prefix=name)
        self._slots = [_Slot(Restarts(f"{name} worker {index}", setup.restarts)) for index in range(size)]
        self._idle: queue.SimpleQueue[_Slot] = queue.SimpleQueue()
        for slot in self._slots:
            self._idle.put(slot)
        self._failure: BaseException | None = None

    def submit(self, job: RolloutJob, weights: bytes | None) -> Future[Rollout]:
        return self._threads.submit(self._roll_out, job, weights)

    def abort(self, failure: BaseException) -> None:
        """Make every unfinished job raise `failure` at once. Takes no lock: a signal handler calls it."""
        self._failure = self._failure or failure
        for slot in self._slots:
            if slot.is_busy and (running := slot.worker):
                running.interrupt()

    def close(self) -> None:
        self.abort(WorkerError(f"The {self._name} workers have been closed."))
        # Taking a slot waits for its thread to let go. The threads end last, as their workers die with them.
        slots = [self._idle.get() for _ in self._slots]
        for slot in slots:
            slot.close_worker()
            self._idle.put(slot)
        self._threads.shutdown(cancel_futures=True)

    def _roll_out(self, job: RolloutJob, weights: bytes | None) -> Rollout:
        slot = self._idle.get()
        slot.is_busy = True
        try:
            while self._failure is None:
                try:
                    return self._attempt(slot, job, weights)
                except WorkerError as cause:
                    slot.close_worker()
                    if self._failure is None:
                        slot.restarts.use_one(str(cause))
        except ArmkitError as error:
            # No restart is left, or a setting is wrong, which no restart fixes.
            self.abort(error)
        finally:
            slot.is_busy = False
            self._idle.put(slot)
        raise cast(BaseException, self._failure)

    def _attempt(self, slot: _Slot, job: RolloutJob, weights: bytes | None) -> Rollout:
        if slot.worker is None:
            slot.worker = self._spawn()
            if self._failure:
                # An abort came while it was being started, and could not see it.
                slot.worker.interrupt()
            slot.worker.start(self._setup, max(START_SECONDS, self._setup.timeout))
        changed = None if weights == slot.weights else weights
        slot.weights = weights
        return slot.worker.roll_out(job, changed, self._setup.timeout)
