"""Practice: online rollouts at the replay ratio, and the environments that a run collects them in."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from armkit.agents.common.compute import choose_device
from armkit.helpers.seeds import scene_seed
from armkit.runners.play.inline_worker import InlineWorker
from armkit.runners.play.rollout import (
    Collector,
    EnvFactory,
    InlineCollector,
    Pending,
    Rollout,
    RolloutJob,
    standalone_collector,
)
from armkit.runners.play.worker_pool import Worker, WorkerPool, WorkerSetup
from armkit.runners.policy.checkpoints import PolicyMetadata, pack
from armkit.runners.ray_node import require_ray
from armkit.runners.train.budget import Budget
from armkit.runners.train.config import RunConfig
from armkit.runners.train.learner import Learner, Progress
from armkit.runners.train.stopping import Stop


class Practice:
    """Gives episodes in the order of their index, whichever worker collects them."""

    def __init__(
        self,
        config: RunConfig,
        seed: int,
        collector: Collector,
        *,
        ahead: int = 0,
        weights: Callable[[], bytes] | None = None,
    ) -> None:
        """Keep `ahead` episodes under way while the learner updates.

        `weights` packs the learner's current weights, unless the collector shares the learner's agent.
        """
        self._framework, self._batch_size = config.framework, config.replay.batch_size
        self._episode_length, self._budget = config.rlbench.episode_length, Budget(config.framework)
        self._seed, self._collector, self._ahead, self._weights = seed, collector, ahead, weights
        self._pending: deque[Pending] = deque()

    def due(self, progress: Progress) -> Iterator[Rollout]:
        """The episodes that the next update needs. The caller counts each in `progress` as it comes."""
        framework = self._framework
        updates = progress.update + 1 - framework.demo_iterations
        if updates <= 0:
            return
        needed: float = max(
            framework.transitions_before_train - progress.demo_transitions, framework.random_steps
        )
        if framework.replay_ratio is not None:
            needed += updates * self._batch_size / framework.replay_ratio
        allowed = self._budget.practice_by(updates)
        while progress.env_steps < needed and progress.episodes < allowed:
            yield self._next(progress)
        if framework.replay_ratio is None and progress.episodes < allowed:
            yield from self._without_waiting(progress, updates)

    def _without_waiting(self, progress: Progress, updates: int) -> Iterator[Rollout]:
        if not self._ahead:
            # In the learner's own process nothing is collected meanwhile, so each update gets an episode.
            if progress.episodes < updates:
                yield self._next(progress)
            return
        self._queue(progress, self._ahead)
        for _ in range(self._ahead):
            if not (self._pending and self._pending[0].done()):
                return
            yield self._next(progress)

    def _next(self, progress: Progress) -> Rollout:
        self._queue(progress, self._ahead + 1)
        return self._pending.popleft().result()

    def _queue(self, progress: Progress, count: int) -> None:
        count = int(min(count, self._budget.practice_episodes - progress.episodes))
        random_steps = max(self._framework.random_steps - progress.env_steps, 0)
        if random_steps:
            # How many are left for an episode depends on those before it, unless there are plenty for all.
            count = min(count, max(random_steps // self._episode_length, 1))
        weights = self._weights() if self._weights and len(self._pending) < count else None
        while len(self._pending) < count:
            job = RolloutJob(
                scene=scene_seed("practice", self._seed, progress.episodes + len(self._pending)),
                explore=True,
                practice=True,
                random_steps=random_steps,
            )
            self._pending.append(self._collector.submit(job, weights))


class Environments:
    """One in the learner's process, or pools of workers."""

    def __init__(
        self, config: RunConfig, make_env: EnvFactory, device: str, stop: Stop, cleanup: ExitStack
    ) -> None:
        self._config, self.make_env, self._stop, self._cleanup = config, make_env, stop, cleanup
        self._inline: InlineWorker | None = None
        self._spawn: Callable[[], Worker] | None = None
        if config.framework.workers == "inline":
            # One serves practice and evaluation alike, since a backend may allow only one in a process.
            worker = InlineWorker(
                lambda: make_env(config.rlbench),
                config.backend,
                config.framework.worker_restarts,
                stop.at_once,
            )
            self._inline = cleanup.enter_context(closing(worker))
            self.device = device
        else:
            self.device = choose_device(config.framework.env_gpu, "framework.env_gpu")
        if config.framework.workers == "ray":
            require_ray()
            from armkit.runners.play.ray_workers import ray_workers

            count = config.framework.train_envs + max(config.framework.eval_envs, 1)
            self._spawn = cleanup.enter_context(ray_workers(config.framework.ray_address, count))

    def open(self) -> None:
        """Fail now, and not after the updates on demos, if the inline one cannot be opened."""
        if self._inline:
            self._inline.open()

    def practice(self, learner: Learner) -> Practice | None:
        count, metadata, agent = self._config.framework.train_envs, learner.metadata, learner.agent
        if count == 0:
            return None
        if self._inline:
            collector = self._inline.supervise(lambda env: InlineCollector(env, metadata, agent))
            return Practice(self._config, metadata.seed, collector)
        pool = self._pool("practice", count, metadata)
        # Two jobs each, so that a worker has its next episode waiting when it ends one.
        return Practice(
            self._config, metadata.seed, pool, ahead=2 * count, weights=lambda: pack(agent.policy_state())
        )

    def for_evaluation(self, metadata: PolicyMetadata) -> Collector:
        if self._inline:
            return self._inline.supervise(lambda env: standalone_collector(env, metadata, self.device))
        return self._pool("evaluation", max(self._config.framework.eval_envs, 1), metadata)

    def _pool(self, name: str, size: int, metadata: PolicyMetadata) -> WorkerPool:
        setup = WorkerSetup(
            metadata=metadata,
            make_env=self.make_env,
            device=self.device,
            timeout=self._config.framework.worker_timeout,
            restarts=self._config.framework.worker_restarts,
        )
        pool = self._cleanup.enter_context(closing(WorkerPool(name, size, setup, spawn=self._spawn)))
        self._stop.listeners.append(pool.abort)
        return pool
