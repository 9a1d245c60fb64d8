"""Practice: online rollouts at the replay ratio, and the environments that a run collects them in."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import cycle

from armkit.agents.common.compute import choose_device
from armkit.agents.methods import built_in
from armkit.envs.switching import draw_variant, in_turn
from armkit.envs.tasks import REGISTERED
from armkit.helpers.memory import usable_cores
from armkit.helpers.seeds import scene_seed
from armkit.helpers.signals import StopRequested
from armkit.runners.policy.checkpoints import PolicyMetadata, pack
from armkit.runners.ray_node import require_ray
from armkit.runners.rollouts.episode_log import LoggingCollector
from armkit.runners.rollouts.inline_worker import InlineWorker
from armkit.runners.rollouts.jobs import Collector, Pending, Rollout, RolloutJob
from armkit.runners.rollouts.rollout import EnvFactory
from armkit.runners.rollouts.worker_pool import Worker, WorkerPool, WorkerSetup
from armkit.runners.train.config import RunConfig
from armkit.runners.train.context import Run
from armkit.runners.train.robot_use import PRACTICE_FILE
from armkit.runners.train.trainer import QueuedEpisode, Trainer

_AHEAD = 4
"""Under `workers=auto`, four to eight episodes are queued, each with the weights of when it was queued."""
_MIN_UPDATES_FOR_HELPER = 150
"""With fewer updates left that need practice, a helper process saves less time than it takes to start."""


class Practice:
    """Gives episodes in the order of their index, whichever worker collects them."""

    def __init__(
        self, run: Run, trainer: Trainer, collector: Collector, *, ahead: int, overlaps: bool = False
    ) -> None:
        """Keep `ahead` episodes queued during updates. With none, the collector shares the trainer's agent.

        Practice that `overlaps` requests as many again at once, and keeps its queue in the checkpoints.
        """
        self._run, self._trainer, self._progress = run, trainer, trainer.progress
        self._collector, self._ahead, self._at_a_time = collector, ahead, ahead if overlaps else 1
        self._seed, self._variants = trainer.metadata.seed, trainer.metadata.variants(run.backend)
        self._queued = trainer.queue if overlaps else deque()
        self._pending: deque[Pending] = deque()
        for episode in self._queued:  # A resumed run requests these again.
            self._submit(episode)

    def due(self) -> Iterator[Rollout]:
        """The episodes that the next update needs. The caller gives each to the trainer as it comes."""
        framework, progress = self._run.framework, self._progress
        updates = progress.update + 1 - framework.demo_iterations
        if updates <= 0:
            return
        needed: float = max(
            framework.transitions_before_train - progress.demo_transitions, framework.random_steps
        )
        if framework.replay_ratio is not None:
            needed += updates * self._run.config.replay.batch_size / framework.replay_ratio
        allowed = self._run.budget.practice_by(updates)
        while progress.env_steps < needed and progress.episodes < allowed:
            yield self._next()
        if framework.replay_ratio is None and progress.episodes < allowed:
            yield from self._without_waiting(updates)

    def _without_waiting(self, updates: int) -> Iterator[Rollout]:
        if not self._ahead:
            # The learner's own process cannot collect concurrently, so each update gets one episode.
            if self._progress.episodes < updates:
                yield self._next()
            return
        self._queue(self._ahead)
        for _ in range(self._ahead):
            if not (self._pending and self._pending[0].done()):
                return
            yield self._next()

    def _next(self) -> Rollout:
        if len(self._pending) <= self._ahead:
            self._queue(self._ahead + self._at_a_time)
        # It leaves the queue only after the wait, during which a request to stop may come.
        rollout = self._pending[0].result()
        self._pending.popleft()
        self._queued.popleft()
        return rollout

    def _queue(self, count: int) -> None:
        run, progress = self._run, self._progress
        count = int(min(count, run.budget.practice_episodes - progress.episodes))
        random_steps = max(run.framework.random_steps - progress.env_steps, 0)
        if random_steps:
            # An episode's random steps depend on the episodes before it, unless enough are left for all.
            count = min(count, max(random_steps // run.config.rlbench.episode_length, 1))
        if len(self._pending) >= count:
            return
        weights = pack(self._trainer.agent.policy_state()) if self._ahead else b""
        while len(self._pending) < count:
            scene = self._next_scene()
            variant = draw_variant(scene, progress.variant_weights(self._variants)) if self._variants else 0
            episode = QueuedEpisode(random_steps, weights, variant)
            self._submit(episode)
            self._queued.append(episode)

    def _next_scene(self) -> int:
        return scene_seed("practice", self._seed, self._progress.episodes + len(self._pending))

    def _submit(self, episode: QueuedEpisode) -> None:
        job = RolloutJob(
            scene=self._next_scene(),
            explore=True,
            practice=True,
            random_steps=episode.random_steps,
            variant=self._variants[episode.variant] if self._variants else None,
        )
        self._pending.append(self._collector.submit(job, episode.weights or None))


class Environments:
    """A run's environments: one in the learner's process and perhaps one in a helper, or worker pools.

    It is also the `Collector` of the run's validation and test.
    """

    def __init__(
        self, run: Run, metadata: PolicyMetadata, make_env: EnvFactory | None, *, trains: bool
    ) -> None:
        """`make_env` takes the place of the backend's. `trains` is whether any update is left to make."""
        config, framework = run.config, run.framework
        self._run, self._metadata = run, metadata
        self.make_env = make_env or config.code
        self._overlaps = make_env is None and _overlaps(config)
        self._helper: WorkerPool | None = None
        self._helpers_turn = cycle([False, True])
        self._inline: InlineWorker | None = None
        self._spawn: Callable[[], Worker] | None = None
        self.device = run.device
        if framework.has_workers or self._overlaps:
            self.device = choose_device(framework.env_gpu, "framework.env_gpu")
        evaluators = max(framework.eval_envs, 1)
        if framework.workers == "ray":
            require_ray()
            from armkit.runners.rollouts.ray_workers import ray_workers

            count = framework.train_envs + evaluators
            self._spawn = run.cleanup.enter_context(ray_workers(framework.ray_address, count))
        if framework.has_workers:
            self._evaluation: Collector = self._pool("evaluation", evaluators, framework.worker_timeout)
            return
        # One serves practice and evaluation alike, since a backend may allow only one in a process.
        worker = InlineWorker(self.make_env, config.rlbench, run.backend, framework.worker_restarts)
        self._inline = run.cleanup.enter_context(closing(worker))
        if trains or run.backend.simulated:  # A finished run may have no episode left for a robot.
            with suppress(StopRequested):  # The loop stops too, and saves.
                worker.open()  # If this fails, it should do so before the updates on demos.
        self._evaluation = worker.standalone_collector(metadata, self.device)

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        """Queue an episode of evaluation. Every other one goes to the helper, once there is one."""
        helper = self._helper if next(self._helpers_turn) else None
        return (helper or self._evaluation).submit(job, weights)

    def practice(self, trainer: Trainer) -> Practice | None:
        run, count = self._run, self._run.framework.train_envs
        if count == 0:
            return None
        if self._inline and self._overlaps:
            self._helper = self._start_helper(trainer.progress.update)
            collector = self._helper or self._inline.standalone_collector(self._metadata, self.device)
            return Practice(run, trainer, collector, ahead=_AHEAD, overlaps=True)
        trainer.queue.clear()
        if self._inline:
            collector, ahead = self._inline.collector(self._metadata, trainer.agent), 0
        else:
            # Two jobs each, so that a worker has its next episode waiting when it ends one.
            collector, ahead = self._pool("practice", count, run.framework.worker_timeout), 2 * count
        if not run.backend.simulated:
            collector = LoggingCollector(collector, run.folder, PRACTICE_FILE)
        return Practice(run, trainer, collector, ahead=ahead)

    def _start_helper(self, update: int) -> WorkerPool | None:
        """Start a helper process if that will save time. An episode is the same in either process."""
        left = self._run.length.most - max(self._run.framework.demo_iterations, update)
        if usable_cores() < 2 or left < _MIN_UPDATES_FOR_HELPER:
            return None
        # Like the learner's own process, it has no timeout.
        helper = self._pool("practice", 1, threading.TIMEOUT_MAX)
        (variant,) = in_turn(self._metadata.variants(self._run.backend), 1)
        # A first job makes it start up during the updates on demos.
        helper.submit(RolloutJob(scene=0, variant=variant), None)
        return helper

    def _pool(self, name: str, size: int, timeout: float) -> WorkerPool:
        setup = WorkerSetup(
            metadata=self._metadata,
            make_env=self.make_env,
            device=self.device,
            timeout=timeout,
            restarts=self._run.framework.worker_restarts,
        )
        pool = self._run.cleanup.enter_context(closing(WorkerPool(name, size, setup, spawn=self._spawn)))
        self._run.stop.listeners.append(pool.abort)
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
