"""The environment in the caller's own process. A simulator is restarted when it raises, as a worker is."""

import logging
import traceback
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, cast

from armkit.agents.protocol import Agent
from armkit.envs.backends import Backend
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env
from armkit.envs.switching import open_env
from armkit.helpers.errors import ArmkitError
from armkit.helpers.signals import motion
from armkit.runners.policy.checkpoints import PolicyMetadata
from armkit.runners.rollouts.jobs import Collector, Deferred, Pending, Rollout, RolloutJob
from armkit.runners.rollouts.rollout import EnvFactory, InlineCollector, standalone_collector
from armkit.runners.rollouts.worker_pool import Restarts

logger = logging.getLogger(__name__)


class InlineWorker:
    def __init__(self, make_env: EnvFactory, config: EnvConfig, backend: Backend, restarts: int) -> None:
        self._make_env, self._config = make_env, config
        self._is_simulated = backend.simulated
        self._faults = (Exception,) if backend.simulated else backend.faults
        self._restarts = Restarts("the simulator" if backend.simulated else "the robot", restarts)
        self._env: Env | None = None

    def __getattr__(self, name: str) -> Any:
        """The worker stands for whichever environment it has open, so that a collector outlasts a restart."""
        return getattr(self.open(), name)

    def collector(self, metadata: PolicyMetadata, agent: Agent) -> Collector:
        """A collector that acts with this agent. Several collectors may share the environment."""
        return _Supervised(self, InlineCollector(cast(Env, self), metadata, agent))

    def standalone_collector(self, metadata: PolicyMetadata, device: str) -> Collector:
        """A collector with an agent of its own."""
        return _Supervised(self, standalone_collector(cast(Env, self), metadata, device))

    def collect(self, collector: InlineCollector, job: RolloutJob, weights: bytes | None) -> Rollout:
        while True:
            try:
                # On a robot, an episode that a fault has cut off comes back as aborted.
                return collector.collect(job, weights)
            except ArmkitError:
                raise  # No restart fixes a wrong setting.
            except self._faults:
                self._restarts.use_one(f"it raised an error:\n{traceback.format_exc().rstrip()}")
            self.close()

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            try:
                env.close()
            except Exception as error:  # One that has failed may not even close.
                logger.warning(f"The environment did not close: {error!r}")

    def open(self) -> Env:
        """The environment, which is opened now if it is not open yet."""
        if self._env is None:
            # A robot may move to its home pose as it is opened.
            with nullcontext() if self._is_simulated else motion():
                self._env = open_env(self._make_env, self._config)
        return self._env


@dataclass(frozen=True)
class _Supervised:
    worker: InlineWorker
    collector: InlineCollector

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        return Deferred(lambda: self.worker.collect(self.collector, job, weights))
