"""A run's simulators: one in the learner's process, or pools of workers."""

from collections.abc import Callable
from contextlib import ExitStack, closing

from armkit.envs.protocol import Env
from armkit.runners.checkpoints import pack
from armkit.runners.config import RunConfig
from armkit.runners.devices import choose_device
from armkit.runners.learner import Learner
from armkit.runners.players import InlinePlayer, Players, inline_evaluator
from armkit.runners.practice import Practice
from armkit.runners.ray_node import require_ray
from armkit.runners.rollout import EnvFactory
from armkit.runners.stopping import Stop
from armkit.runners.worker_pool import Worker, WorkerPool, WorkerSetup


class Simulators:
    def __init__(
        self, config: RunConfig, make_env: EnvFactory, device: str, stop: Stop, cleanup: ExitStack
    ) -> None:
        self._config, self._make_env, self._stop, self._cleanup = config, make_env, stop, cleanup
        self._env: Env | None = None
        self._spawn: Callable[[], Worker] | None = None
        if config.framework.workers == "inline":
            # One serves practice and evaluation alike, since CoppeliaSim allows one per process.
            self._env = cleanup.enter_context(closing(make_env(config.rlbench)))
            self.device = device
        else:
            self.device = choose_device(config.framework.env_gpu, "framework.env_gpu")
        if config.framework.workers == "ray":
            require_ray()
            from armkit.runners.ray_workers import ray_workers

            count = config.framework.train_envs + max(config.framework.eval_envs, 1)
            self._spawn = cleanup.enter_context(ray_workers(config.framework.ray_address, count))

    def practice(self, learner: Learner) -> Practice | None:
        count, card, agent = self._config.framework.train_envs, learner.card, learner.agent
        if count == 0:
            return None
        if self._env:
            return Practice(self._config, card.seed, InlinePlayer(self._env, card, agent))
        pool = self._pool("practice", count, learner)
        # Two jobs each, so that a worker has its next episode waiting when it ends one.
        return Practice(
            self._config, card.seed, pool, ahead=2 * count, weights=lambda: pack(agent.policy_state())
        )

    def evaluators(self, learner: Learner) -> Players:
        if self._env:
            return inline_evaluator(self._env, learner.card, self.device)
        return self._pool("evaluation", max(self._config.framework.eval_envs, 1), learner)

    def _pool(self, name: str, size: int, learner: Learner) -> WorkerPool:
        setup = WorkerSetup(
            card=learner.card,
            make_env=self._make_env,
            device=self.device,
            timeout=self._config.framework.worker_timeout,
            restarts=self._config.framework.worker_restarts,
        )
        pool = self._cleanup.enter_context(closing(WorkerPool(name, size, setup, spawn=self._spawn)))
        self._stop.listeners.append(pool.abort)
        return pool
