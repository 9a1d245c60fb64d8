"""The environment in the caller's own process. A simulator is restarted when it raises, as a worker is."""

import logging
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

from armkit.envs.backends import Backend
from armkit.envs.protocol import Env
from armkit.helpers.errors import ArmkitError
from armkit.runners.play.rollout import Collector, Deferred, InlineCollector, Pending, Rollout, RolloutJob
from armkit.runners.play.worker_pool import WorkerError

logger = logging.getLogger(__name__)

Context = Callable[[], AbstractContextManager[object]]


class InlineWorker:
    def __init__(
        self,
        make_env: Callable[[], Env],
        backend: Backend,
        restarts: int,
        around_motion: Context = nullcontext,
    ) -> None:
        """`around_motion` is entered for each reset and step, and so never once an episode has ended."""
        self._make_env, self._most_restarts, self._around_motion = make_env, restarts, around_motion
        self._faults = (Exception,) if backend.simulated else backend.faults
        self._restarts = 0
        self._env: Env | None = None

    def supervise(self, make_collector: Callable[[Env], InlineCollector]) -> Collector:
        """A collector in this environment. Several may share it."""
        return _Supervised(self, make_collector(cast(Env, _Wrapped(self.open, self._around_motion))))

    def collect(self, collector: InlineCollector, job: RolloutJob, weights: bytes | None) -> Rollout:
        while True:
            try:
                return collector.submit(job, weights).result()
            except ArmkitError:
                raise  # No restart fixes a wrong setting.
            except self._faults as error:
                cause = f"it raised an error:\n{traceback.format_exc().rstrip()}"
                if self._restarts >= self._most_restarts:
                    raise WorkerError(
                        f"Gave up on the simulator after {self._restarts} restarts: {cause}"
                    ) from error
            self._restarts += 1
            logger.warning(f"Restarting the simulator: {cause}")
            self.close()

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            try:
                env.close()
            except Exception as error:  # One that has failed may not even close.
                logger.warning(f"The environment did not close: {error!r}")

    def open(self) -> Env:
        """Done at its first use, if not before."""
        if self._env is None:
            self._env = self._make_env()
        return self._env


@dataclass(frozen=True)
class _Wrapped:
    open: Callable[[], Env]
    around_motion: Context

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.open(), name)
        if name not in ("reset", "reset_to_demo", "step"):
            return method

        def call(*arguments: Any, **options: Any) -> Any:
            with self.around_motion():
                return method(*arguments, **options)

        return call


@dataclass(frozen=True)
class _Supervised:
    worker: InlineWorker
    collector: InlineCollector

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        return Deferred(lambda: self.worker.collect(self.collector, job, weights))
