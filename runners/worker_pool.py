"""Playing episodes in other processes, which are restarted when they raise, die or hang."""

import logging
import os
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Any

from armkit.helpers.errors import ArmkitError
from armkit.runners.policy_card import PolicyCard
from armkit.runners.rollout import EnvFactory, Job, Rollout

logger = logging.getLogger(__name__)

START_SECONDS = 120.0
"""The least time allowed for loading torch and starting a simulator."""
CLOSE_SECONDS = 2.0


class WorkerError(ArmkitError):
    """A worker raised, died or hung."""


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    card: PolicyCard
    make_env: EnvFactory
    device: str = "cpu"
    timeout: float = 60.0
    restarts: int = 2


class _Process:
    """One life of a worker."""

    def __init__(self) -> None:
        self._channel, theirs = Pipe()
        # Not multiprocessing's spawn, which would run the user's script again in each worker.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "armkit.runners.worker", str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=sys.__stderr__,
            pass_fds=[theirs.fileno()],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        theirs.close()
        self._hung = False
        self.busy = True
        self.weights: bytes | None = None

    def ask(self, message: object, timeout: float) -> Any:
        # Killing a hung worker ends a blocked send as well as a blocked receive.
        watchdog = threading.Timer(timeout, self._give_up)
        watchdog.daemon = self.busy = True
        watchdog.start()
        try:
            self._channel.send(message)
            reply = self._channel.recv()
        except (EOFError, OSError):
            raise WorkerError(self._cause_of_death(timeout)) from None
        finally:
            watchdog.cancel()
            self.busy = False
        if isinstance(reply, str):
            raise WorkerError(f"it raised an error:\n{reply.rstrip()}")
        return reply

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
            return f"it hung for {timeout:g} s. If it was only slow, raise framework.worker_timeout."
        if status < 0:
            return f"it was killed by signal {-status} ({signal.strsignal(-status)})."
        return f"it exited with status {status}."


class WorkerPool:
    """Each job goes to an idle worker, watched by a thread that blocks until the answer comes."""

    def __init__(self, name: str, size: int, setup: WorkerSetup) -> None:
        self._name, self._setup = name, setup
        self._threads = ThreadPoolExecutor(size, thread_name_prefix=name)
        self._processes: list[_Process | None] = [None] * size
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(size):
            self._idle.put(slot)
        self._lock = threading.Lock()
        self._failure: str | None = None

    def submit(self, job: Job, weights: bytes | None) -> Future[Rollout]:
        return self._threads.submit(self._play, job, weights)

    def close(self) -> None:
        with self._lock:
            self._failure = f"The {self._name} workers have been closed."
        for process in list(self._processes):
            if process and process.busy:
                process.kill()
        self._threads.shutdown(wait=False, cancel_futures=True)
        # Taking every slot waits for the threads to let go of their workers.
        for _ in self._processes:
            self._retire(self._idle.get())
        for slot in range(len(self._processes)):
            self._idle.put(slot)
        self._threads.shutdown()

    def _play(self, job: Job, weights: bytes | None) -> Rollout:
        slot = self._idle.get()
        try:
            restarts = 0
            while self._failure is None:
                try:
                    return self._attempt(slot, job, weights)
                except WorkerError as error:
                    self._retire(slot)
                    self._note_failure(f"{self._name} worker {slot}", restarts, error)
                    restarts += 1
            raise WorkerError(self._failure)
        finally:
            self._idle.put(slot)

    def _attempt(self, slot: int, job: Job, weights: bytes | None) -> Rollout:
        setup, process = self._setup, self._processes[slot]
        if process is None:
            with self._lock:
                if self._failure:
                    raise WorkerError(self._failure)
                process = self._processes[slot] = _Process()
            process.ask((setup.card, setup.make_env, setup.device), max(START_SECONDS, setup.timeout))
        news = None if weights is process.weights else weights
        process.weights = weights
        return process.ask((job, news), setup.timeout)

    def _note_failure(self, worker: str, restarts: int, cause: WorkerError) -> None:
        if self._failure:
            return
        if restarts < self._setup.restarts:
            logger.warning("Restarting %s: %s", worker, cause)
        else:
            self._failure = f"Gave up on {worker} after {restarts} restarts: {cause}"

    def _retire(self, slot: int) -> None:
        process, self._processes[slot] = self._processes[slot], None
        if process:
            process.close()
