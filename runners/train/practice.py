"""Practice: online rollouts at the replay ratio, and the environments that a run collects them in."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle
from pathlib import Path

from armkit.agents.common.compute import choose_device
from armkit.agents.methods import built_in
from armkit.envs.switching import Variant, draw_variant, in_turn
from armkit.envs.tasks import REGISTERED
from armkit.helpers.memory import usable_cores
from armkit.helpers.seeds import scene_seed
from armkit.runners.policy.checkpoints import PolicyMetadata, pack
from armkit.runners.ray_node import require_ray
from armkit.runners.rollouts.episode_log import LoggingCollector
from armkit.runners.rollouts.inline_worker import InlineWorker
from armkit.runners.rollouts.jobs import Collector, Pending, Rollout, RolloutJob
from armkit.runners.rollouts.rollout import EnvFactory
from armkit.runners.rollouts.worker_pool import Worker, WorkerPool, WorkerSetup
from armkit.runners.train.budget import Budget
from armkit.runners.train.config import RunConfig
from armkit.runners.train.learner import Learner, Progress, QueuedEpisode
from armkit.runners.train.robot_use import PRACTICE_FILE
from armkit.runners.train.stopping import Stop

_AHEAD = 4
"""Under `workers=auto`, four to eight episodes are queued, each with the weights of when it was queued."""
_MIN_UPDATES_FOR_HELPER = 150
"""With fewer updates left that need practice, a helper process saves less time than it takes to start."""


class Practice:
    """Gives episodes in the order of their index, whichever worker collects them."""

    def __init__(
        self,
        config: RunConfig,
        seed: int,
        collector: Collector,
        *,
        variants: Sequence[Variant] = (),
        ahead: int = 0,
        at_a_time: int = 1,
        weights: Callable[[], bytes] | None = None,
        spent: int = 0,
    ) -> None:
        """Keep `ahead` episodes queued while the learner updates, and request `at_a_time` more at once.

        `weights` packs the learner's current weights, unless the collector shares the learner's agent.
        `spent` is passed to `Budget`.
        """
        self._framework, self._batch_size = config.framework, config.replay.batch_size
        self._episode_length, self._budget = config.rlbench.episode_length, Budget(config.framework, spent)
        self._seed, self._collector, self._ahead, self._weights = seed, collector, ahead, weights
        self._at_a_time, self._variants = at_a_time, variants
        self._pending: deque[Pending] = deque()
        self._queued: deque[QueuedEpisode] = deque()

    def keep_queue_in(self, learner: Learner) -> None:
        """Use the learner's queue, which checkpoints save. A resumed run requests its episodes again."""
        self._queued = learner.queue
        self._pending.extend(
            self._submit(learner.progress.episodes + i, *each) for i, each in enumerate(learner.queue)
        )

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
            # The learner's own process cannot collect concurrently, so each update gets one episode.
            if progress.episodes < updates:
                yield self._next(progress)
            return
        self._queue(progress, self._ahead)
        for _ in range(self._ahead):
            if not (self._pending and self._pending[0].done()):
                return
            yield self._next(progress)

    def _next(self, progress: Progress) -> Rollout:
        if len(self._pending) <= self._ahead:
            self._queue(progress, self._ahead + self._at_a_time)
        # It leaves the queue only after the wait, during which a request to stop may come.
        rollout = self._pending[0].result()
        self._pending.popleft()
        self._queued.popleft()
        return rollout

    def _queue(self, progress: Progress, count: int) -> None:
        count = int(min(count, self._budget.practice_episodes - progress.episodes))
        random_steps = max(self._framework.random_steps - progress.env_steps, 0)
        if random_steps:
            # An episode's random steps depend on the episodes before it, unless enough are left for all.
            count = min(count, max(random_steps // self._episode_length, 1))
        weights = self._weights() if self._weights and len(self._pending) < count else None
        while len(self._pending) < count:
            episode = progress.episodes + len(self._pending)
            scene = scene_seed("practice", self._seed, episode)
            variant = draw_variant(scene, progress.variant_weights(self._variants)) if self._variants else 0
            self._pending.append(self._submit(episode, random_steps, weights, variant))
            self._queued.append(QueuedEpisode(random_steps, weights or b"", variant))

    def _submit(self, episode: int, random_steps: int, weights: bytes | None, variant: int) -> Pending:
        job = RolloutJob(
            scene=scene_seed("practice", self._seed, episode),
            explore=True,
            practice=True,
            random_steps=random_steps,
            variant=self._variants[variant] if self._variants else None,
        )
        return self._collector.submit(job, weights)


class Environments:
    """A run's environments: one in the learner's process and perhaps one in a helper, or worker pools."""

    def __init__(
        self,
        config: RunConfig,
        make_env: EnvFactory | None,
        device: str,
        stop: Stop,
        cleanup: ExitStack,
        *,
        run: Path,
        spent: int,
    ) -> None:
        """`make_env` takes the place of the backend's. `spent` is passed to `Budget`."""
        self._run, self._spent = run, spent
        self._config, self._stop, self._cleanup = config, stop, cleanup
        self.make_env = make_env or config.code
        self._overlaps = make_env is None and _overlaps(config)
        self._helper: WorkerPool | None = None
        self._inline: InlineWorker | None = None
        self._spawn: Callable[[], Worker] | None = None
        if not config.framework.has_workers:
            # One serves practice and evaluation alike, since a backend may allow only one in a process.
            restarts = config.framework.worker_restarts
            worker = InlineWorker(self.make_env, config.rlbench, config.backend, restarts)
            self._inline = cleanup.enter_context(closing(worker))
        shares_device = self._inline and not self._overlaps
        self.device = (
            device if shares_device else choose_device(config.framework.env_gpu, "framework.env_gpu")
        )
        if config.framework.workers == "ray":
            require_ray()
            from armkit.runners.rollouts.ray_workers import ray_workers

            count = config.framework.train_envs + max(config.framework.eval_envs, 1)
            self._spawn = cleanup.enter_context(ray_workers(config.framework.ray_address, count))

    def open(self) -> None:
        """Fail now, and not after the updates on demos, if the inline environment cannot be opened."""
        if self._inline:
            self._inline.open()

    def practice(self, learner: Learner) -> Practice | None:
        count, metadata, agent = self._config.framework.train_envs, learner.metadata, learner.agent
        if count == 0:
            return None

        def weights() -> bytes:
            return pack(agent.policy_state())

        variants = metadata.variants(self._config.backend)
        start = partial(Practice, self._config, metadata.seed, variants=variants, spent=self._spent)
        if self._overlaps:
            self._helper = self._start_helper(learner)
            collector = self._helper or self._standalone(metadata)
            practice = start(collector, ahead=_AHEAD, at_a_time=_AHEAD, weights=weights)
            practice.keep_queue_in(learner)
            return practice
        learner.queue.clear()
        if self._inline:
            return start(self._logged(self._inline.collector(metadata, agent)))
        pool = self._pool("practice", count, metadata, self._config.framework.worker_timeout)
        # Two jobs each, so that a worker has its next episode waiting when it ends one.
        return start(self._logged(pool), ahead=2 * count, weights=weights)

    def for_evaluation(self, metadata: PolicyMetadata) -> Collector:
        framework = self._config.framework
        if not self._inline:
            return self._pool("evaluation", max(framework.eval_envs, 1), metadata, framework.worker_timeout)
        return _Alternating(self._standalone(metadata), lambda: self._helper)

    def _logged(self, collector: Collector) -> Collector:
        if self._config.backend.simulated:
            return collector
        return LoggingCollector(collector, self._run, PRACTICE_FILE)

    def _standalone(self, metadata: PolicyMetadata) -> Collector:
        assert self._inline
        return self._inline.standalone_collector(metadata, self.device)

    def _start_helper(self, learner: Learner) -> WorkerPool | None:
        """Start a helper process if that will save time. An episode is the same in either process."""
        framework = self._config.framework
        left = framework.training_iterations - max(framework.demo_iterations, learner.progress.update)
        if usable_cores() < 2 or left < _MIN_UPDATES_FOR_HELPER:
            return None
        # Like the learner's own process, it has no timeout.
        helper = self._pool("practice", 1, learner.metadata, threading.TIMEOUT_MAX)
        (variant,) = in_turn(learner.metadata.variants(self._config.backend), 1)
        # A first job makes it start up during the updates on demos.
        helper.submit(RolloutJob(scene=0, variant=variant), None)
        return helper

    def _pool(self, name: str, size: int, metadata: PolicyMetadata, timeout: float) -> WorkerPool:
        setup = WorkerSetup(
            metadata=metadata,
            make_env=self.make_env,
            device=self.device,
            timeout=timeout,
            restarts=self._config.framework.worker_restarts,
        )
        pool = self._cleanup.enter_context(closing(WorkerPool(name, size, setup, spawn=self._spawn)))
        self._stop.listeners.append(pool.abort)
        return pool


def _overlaps(config: RunConfig) -> bool:
    """Whether practice runs concurrently with updates. Another process must be able to import the code."""
    framework, backend = config.framework, config.backend
    return (
        (framework.workers, framework.runner) == ("auto", "armkit")
        and framework.replay_ratio is not None
        and all((backend.simulated, backend.repeats_seeds, backend.runs_in_parallel))
        and config.code.env is None
        and REGISTERED.isdisjoint(config.rlbench.task_names)
        and config.method.name.upper() in built_in()
    )


class _Alternating:
    """Gives every other episode to the helper, once there is one."""

    def __init__(self, own: Collector, helper: Callable[[], Collector | None]) -> None:
        self._own, self._helper, self._helpers_turn = own, helper, cycle([False, True])

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        helper = self._helper() if next(self._helpers_turn) else None
        return (helper or self._own).submit(job, weights)
