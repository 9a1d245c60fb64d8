"""The environment in the caller's own process, which is restarted when it raises, as a worker is."""

import logging
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from armkit.envs.protocol import Env
from armkit.helpers.errors import ArmkitError
from armkit.runners.play.rollout import Collector, Deferred, InlineCollector, Pending, Rollout, RolloutJob
from armkit.runners.play.worker_pool import WorkerError

logger = logging.getLogger(__name__)


class InlineWorker:
    def __init__(
        self,
        make_env: Callable[[], Env],
        restarts: int,
        around_episode: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self._make_env, self._most_restarts, self._around_episode = make_env, restarts, around_episode
        self._restarts = 0
        self._env: Env | None = make_env()

    def supervise(self, make_collector: Callable[[Env], InlineCollector]) -> Collector:
        """A collector in this environment. Several may share it."""
        return _Supervised(self, make_collector(self._open()))

    def collect(self, collector: InlineCollector, job: RolloutJob, weights: bytes | None) -> Rollout:
        while True:
            try:
                collector.env = self._open()
                with self._around_episode():
                    return collector.submit(job, weights).result()
            except ArmkitError:
                raise  # No restart fixes a wrong setting.
            except Exception as error:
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
                logger.warning(f"The simulator did not close: {error!r}")

    def _open(self) -> Env:
        if self._env is None:
            self._env = self._make_env()
        return self._env


@dataclass(frozen=True)
class _Supervised:
    worker: InlineWorker
    collector: InlineCollector

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        return Deferred(lambda: self.worker.collect(self.collector, job, weights))
