"""A training run from start to finish."""

import logging
import shutil
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from armkit.agents.common.compute import choose_device, cpu_threads
from armkit.envs.backends import create_env, find_backend
from armkit.helpers.console import Bar, display
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RESULT, RUN_CONFIG
from armkit.replay.buffers import UniformReplayBuffer, create_replay
from armkit.runners.evaluate.demos import HeldOutDemos
from armkit.runners.evaluate.scenes import (
    Evaluation,
    format_result,
    remove_videos,
    run_evaluation,
    write_result,
)
from armkit.runners.play.rollout import Collector, EnvFactory
from armkit.runners.policy.checkpoints import (
    RUN_LOCK,
    Checkpoints,
    PolicyMetadata,
    find_checkpoint,
    read_policy,
)
from armkit.runners.train.config import RunConfig
from armkit.runners.train.demos import add_demos, find_demos
from armkit.runners.train.learner import Learner, Progress
from armkit.runners.train.logs import MetricLogs, Stopwatch
from armkit.runners.train.loop import TrainingLoop
from armkit.runners.train.practice import Environments
from armkit.runners.train.run_folder import RunGroup, hold, new_replay_folder, record_start, resumed_config
from armkit.runners.train.stopping import Stop, StopRequested
from armkit.runners.train.validation import DemoEvaluator, Evaluator, SceneEvaluator, Validation

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """What one command, or one combination of a sweep, trains. It can be sent to another machine."""

    config: RunConfig
    sweep_label: str = ""
    loop: type[TrainingLoop] = TrainingLoop
    """That of `framework.runner`."""
    make_env: EnvFactory = create_env


def train(job: Job, *, in_sweep: bool = False) -> list[Path]:
    """Train once for each seed, and return the run folders. A request to stop skips the later seeds."""
    framework = job.config.framework
    choose_device(framework.gpu, "framework.gpu")
    choose_device(framework.env_gpu, "framework.env_gpu")
    stop = Stop(framework.max_minutes)
    folders = []
    with stop.on_signals():
        for folder, seed, first_seed in RunGroup(job.config, job.sweep_label).claim():
            train_in(folder, job, seed=seed, first_seed=first_seed, stop=stop)
            folders.append(folder)
            if stop.reason:
                break
    if stop.signal and in_sweep:
        # Returning would start the sweep's next job.
        raise SystemExit(0)
    return folders


def train_in(folder: Path, job: Job, *, seed: int, first_seed: int, stop: Stop) -> None:
    """Train one seed in a folder that has been claimed for it, from its last checkpoint if it has one."""
    config = replace(
        job.config, framework=replace(job.config.framework, seeds=1, start_seed=seed, resume=False)
    )
    device = choose_device(config.framework.gpu, "framework.gpu")
    with hold(folder):
        if RUN_CONFIG.exists_in(folder):
            config = resumed_config(folder, config)
        new = all(path.name == RUN_LOCK for path in folder.iterdir())
        try:
            with (
                cpu_threads(config.framework.threads),
                display(folder / "train.log") as bar,
                ExitStack() as cleanup,
            ):
                _Run(replace(job, config=config), folder, seed, device, stop).execute(
                    first_seed, bar, cleanup
                )
        except ArmkitError:
            if new and not RUN_CONFIG.exists_in(folder):
                # Refused before any work: leave no empty run to take up a seed.
                shutil.rmtree(folder)
            raise


class _Run:
    def __init__(self, job: Job, folder: Path, seed: int, device: str, stop: Stop) -> None:
        self.job, self.config, self.backend = job, job.config, find_backend(job.config.rlbench.backend)
        self.folder, self.seed, self.device, self.stop = folder, seed, device, stop
        self.checkpoints = Checkpoints(folder)
        self.stopwatch = Stopwatch()

    def execute(self, first_seed: int, bar: Bar, cleanup: ExitStack) -> None:
        config = self.config
        logger.info(
            f"{config.method.name} ({config.recipe}) on {config.rlbench.task}: "
            f"backend {config.rlbench.backend}, device {self.device}, seed {self.seed}"
        )
        logger.info(f"Run folder: {self.folder}")
        with self.stopwatch.measure("start-up"):
            environments = None
            if self.backend.has_env:
                environments = Environments(config, self.job.make_env, self.device, self.stop, cleanup)
            demo_evaluator = self._demo_evaluator()
            learner = self._start_learner(cleanup)
            record_start(self.folder, config, device=self.device, first_seed=first_seed)
        collector = environments.for_evaluation(learner) if environments else None
        evaluator, outcome = demo_evaluator or self._scene_evaluator(collector), None
        try:
            self._loop(learner, environments, evaluator, bar, cleanup).run()
            if environments and collector and config.framework.test_episodes:
                outcome = self._test(collector, environments.device, bar)
        except StopRequested as reason:
            logger.info(f"Stopped by {reason}.")
        except Exception as error:
            logger.error(
                f"The run failed after update {learner.progress.update}: {error}", extra={"file_only": True}
            )
            raise
        logger.info(self.stopwatch.summary())
        outcome = outcome or f"Weights: {find_checkpoint(self.folder)}"
        logger.info(outcome, extra={"file_only": True})
        bar.close()
        print(outcome, flush=True)

    def _demo_evaluator(self) -> Evaluator | None:
        env = self.config.rlbench
        if env.eval_demo_path is None:
            return None
        if self.backend.has_env:
            logger.warning("rlbench.eval_demo_path is not used: with a simulator, success chooses the best.")
            return None
        return DemoEvaluator(HeldOutDemos(Path(env.eval_demo_path), env, seed=self.seed), self.device)

    def _scene_evaluator(self, collector: Collector | None) -> Evaluator | None:
        episodes = self.config.framework.eval_episodes
        return (
            SceneEvaluator(collector, seed=self.seed, episodes=episodes) if collector and episodes else None
        )

    def _start_learner(self, cleanup: ExitStack) -> Learner:
        config = self.config
        self.checkpoints.remove_partial()
        if updates := self.checkpoints.updates():
            learner = Learner.restore(
                self.checkpoints.path(updates[-1]),
                self._open_replay(cleanup),
                self.device,
                config.framework.compute,
            )
            self.stopwatch.earlier = learner.progress.seconds
            logger.info(f"Resuming from update {learner.progress.update}")
            if self.backend.has_env and not self.backend.repeats_seeds:
                logger.info(f"Episodes in {self.backend.title} do not repeat, so this run may not either.")
            return learner
        demos = find_demos(config.rlbench, self.seed)
        new_replay_folder(self.folder, config.replay.path)
        replay = self._open_replay(cleanup)
        spec, transitions = add_demos(replay, demos, config)
        metadata = PolicyMetadata(
            recipe=config.recipe,
            seed=self.seed,
            device=self.device,
            method=config.method,
            spec=spec,
            rlbench=config.rlbench,
        )
        return Learner(
            metadata,
            metadata.build_learner(self.device, config.framework.compute),
            replay,
            Progress(demo_transitions=transitions),
        )

    def _open_replay(self, cleanup: ExitStack) -> UniformReplayBuffer:
        replay = create_replay(
            self.config.replay,
            self.config.observation_spec,
            seed=self.seed,
            device=self.device,
            directory=self.folder / "replay",
            discount=self.config.method.discount,
        )
        cleanup.callback(replay.shutdown)
        return replay

    def _loop(
        self,
        learner: Learner,
        environments: Environments | None,
        evaluator: Evaluator | None,
        bar: Bar,
        cleanup: ExitStack,
    ) -> TrainingLoop:
        framework, update = self.config.framework, learner.progress.update
        if update < framework.training_iterations:
            # A finished run is being extended, so its score is out of date.
            for name in (RESULT.file, "episodes.csv"):
                (self.folder / name).unlink(missing_ok=True)
            remove_videos(self.folder)
        validation = None
        if evaluator and framework.eval_envs and framework.eval_freq:
            validation = Validation(self.folder, evaluator)
        logs = MetricLogs(self.folder, framework, update=update, scores=validation.rows if validation else [])
        return self.job.loop(
            folder=self.folder,
            device=self.device,
            framework=framework,
            learner=learner,
            environments=environments,
            validation=validation,
            checkpoints=self.checkpoints,
            logs=cleanup.enter_context(closing(logs)),
            bar=bar,
            stop=self.stop,
            stopwatch=self.stopwatch,
        )

    def _test(self, collector: Collector, device: str, bar: Bar) -> str:
        framework = self.config.framework

        def tick() -> None:
            bar.advance()
            self.stop.check()

        if not RESULT.exists_in(self.folder):
            bar.begin("Testing", framework.test_episodes)
            evaluation = Evaluation(episodes=framework.test_episodes, videos=framework.videos, device=device)
            with self.stopwatch.measure("test"):
                document = run_evaluation(
                    evaluation, collector, read_policy(find_checkpoint(self.folder)), self.folder, tick
                )
            write_result(self.folder, document)
        try:
            return format_result(RESULT.read(self.folder))
        except (KeyError, TypeError) as error:
            raise RESULT.damaged(self.folder / RESULT.file, repr(error)) from error
