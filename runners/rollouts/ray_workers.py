"""Workers as Ray actors. `WorkerPool` hands out their jobs and replaces them, as it does processes."""

import copy
import logging
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically, writing
from armkit.helpers.signals import handling
from armkit.runners.ray_node import loopback_only, private_ray
from armkit.runners.rollouts.jobs import Rollout, RolloutJob
from armkit.runners.rollouts.worker import RayActor, portable
from armkit.runners.rollouts.worker_pool import CLOSE_SECONDS, Worker, WorkerError, WorkerSetup, hung

logger = logging.getLogger(__name__)

PLACE_SECONDS = 15.0
"""How long a worker waits for a CPU of its own, before it shares one."""
_POLL_SECONDS = 0.2
_CONNECT_SECONDS = 10.0
_VERSIONS_KEPT = 4
_LOCAL_STORE_BYTES = 1 << 30


@contextmanager
def ray_workers(address: str | None, count: int) -> Iterator[Callable[[], Worker]]:
    """A source of workers on the cluster at `address`, or else on a private instance with room for `count`.

    A connection that the caller has made already is used, and left open.
    """
    ours = not ray.is_initialized()
    try:
        if ours:
            _connect(address, count)
        yield partial(_RayWorker, _WeightStore())
    finally:
        if ours:
            ray.shutdown()


def _connect(address: str | None, count: int) -> None:
    init = partial(ray.init, logging_level=logging.ERROR, log_to_driver=False)
    try:
        # Ray sets a SIGTERM handler that exits at once, which would lose the work since the last checkpoint.
        with handling({signal.SIGTERM: signal.getsignal(signal.SIGTERM)}), private_ray():
            if address is None:
                with loopback_only():
                    init("local", num_cpus=count, num_gpus=0, object_store_memory=_LOCAL_STORE_BYTES)
            else:
                _check_reachable(address)
                init(address)
    except (OSError, RuntimeError, ValueError, RayError) as error:
        if address is None:
            raise ArmkitError(f"Cannot start Ray: {error}") from error
        raise ArmkitError(
            f"Cannot join a Ray cluster at framework.ray_address={address}: {error}\n"
            "Give the head's HOST:PORT, and train on a machine that is one of the cluster's nodes."
        ) from error


def _check_reachable(address: str) -> None:
    """Fail now where nothing listens. Ray would go on trying for minutes."""
    if address != "auto":
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


class _WeightStore:
    """Puts each version of the weights into the object store once, however many workers use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._put = lru_cache(_VERSIONS_KEPT)(ray.put)

    def share(self, weights: bytes) -> Any:
        with self._lock:
            return self._put(weights)


class _RayWorker:
    """One Ray actor. A restart makes a new one."""

    def __init__(self, store: _WeightStore) -> None:
        self._store = store
        self._actor: Any = None
        self._host = "its node"
        self._interrupted = False

    def start(self, setup: WorkerSetup, timeout: float) -> None:
        placed = self._place(cpus=1)
        if not self._wait(placed, PLACE_SECONDS):
            # After the loss of a node the others may be full, and the run must go on.
            logger.warning(f"Ray found no free CPU in {PLACE_SECONDS:g} s, so a worker will share one.")
            ray.kill(self._actor)
            placed = self._place(cpus=0)
        self._host = self._answer(placed, timeout)
        self._answer(self._actor.start.remote(setup), timeout)

    def roll_out(self, job: RolloutJob, weights: bytes | None, timeout: float) -> Rollout:
        shared = None if weights is None else self._store.share(weights)
        rollout, video = self._answer(self._actor.roll_out.remote(job, shared), timeout)
        if job.video and video:
            with writing(job.video):
                job.video.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(job.video, video)
        # Ray's arrays are read-only views, which hold their place in the object store.
        return copy.deepcopy(rollout)

    def interrupt(self) -> None:
        # Only a flag, since Ray's calls take locks. The waiting thread sees it, and then closes the worker.
        self._interrupted = True

    def close(self) -> None:
        if self._actor is not None:
            with suppress(RayError):
                ray.get(self._actor.close.remote(), timeout=CLOSE_SECONDS)
            ray.kill(self._actor)

    def _place(self, *, cpus: int) -> Any:
        self._actor = ray.remote(RayActor).options(num_cpus=cpus, scheduling_strategy="SPREAD").remote()
        return self._actor.host.remote()

    def _wait(self, answer: Any, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while not ray.wait([answer], timeout=_POLL_SECONDS)[0]:
            if self._interrupted:
                raise WorkerError("it was stopped.")
            if time.monotonic() > deadline:
                return False
        return True

    def _answer(self, answer: Any, timeout: float) -> Any:
        if not self._wait(answer, timeout):
            raise WorkerError(hung(timeout))
        try:
            return ray.get(answer, timeout=timeout)
        except RayTaskError as error:
            if isinstance(error.cause, ArmkitError):
                raise portable(error.cause) from None
            raise WorkerError(f"it raised an error on {self._host}:\n{error.traceback_str}") from None
        except RayError as error:
            raise WorkerError(f"it was lost on {self._host}: {error}") from None
