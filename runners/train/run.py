"""A training run from start to finish."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from armkit.agents.common.compute import choose_device, cpu_threads, default_threads
from armkit.envs.switching import Variant, in_turn
from armkit.helpers.console import Bar, display
from armkit.helpers.devices import gpu_warning
from armkit.helpers.errors import ArmkitError, ObservationError, prefixed, users_traceback
from armkit.helpers.files import NO_ROOM
from armkit.helpers.formats import RESULT, RUN_CONFIG
from armkit.helpers.seeds import scene_seed
from armkit.helpers.signals import Interrupted, StopRequested
from armkit.runners.evaluate.demos import HeldOutDemos
from armkit.runners.evaluate.earlier import clear_unfinished, keep_earlier_results, remove_evaluation
from armkit.runners.evaluate.evaluation import Evaluation, run_evaluation
from armkit.runners.evaluate.options import EvalOptions
from armkit.runners.evaluate.results import format_result, headline, method_label, practice_of, relocated
from armkit.runners.policy.checkpoints import RUN_LOCK, Checkpoints, SavedPolicy, find_checkpoint, read_policy
from armkit.runners.policy.safety import with_safety
from armkit.runners.rollouts.episode_log import LoggingCollector
from armkit.runners.rollouts.jobs import Collector, RolloutJob
from armkit.runners.train.budget import Budget, describe_cost, why_no_practice
from armkit.runners.train.checkpointer import Checkpointer, recover_scores
from armkit.runners.train.job import Job, is_costly
from armkit.runners.train.learner import Learner
from armkit.runners.train.logs import MetricLogs, Stopwatch
from armkit.runners.train.loop import TrainingLoop
from armkit.runners.train.practice import Environments
from armkit.runners.train.provenance import read_provenance
from armkit.runners.train.replay_folder import ReplayFolder
from armkit.runners.train.resuming import MOVE_LIMITS, resumed_config
from armkit.runners.train.robot_use import count_lost_episodes, episodes_outside_plan
from armkit.runners.train.run_folder import hold, record_start
from armkit.runners.train.start import Start, Starter
from armkit.runners.train.stopping import Stop
from armkit.runners.train.validation import DemoEvaluator, Evaluator, SceneEvaluator
from armkit.runners.train.wandb_log import WandbLog

logger = logging.getLogger(__name__)


def train(job: Job, *, more_follows: bool = False) -> list[Path]:
    """Train once for each seed, and return the run folders. A request to stop skips the later seeds.

    With `more_follows`, a signal ends the program too.
    """
    stop = Stop(job.config.framework.max_minutes)
    folders = []
    with stop.on_signals():
        for folder, seed, first_seed in job.claim():
            train_in(folder, job, seed=seed, first_seed=first_seed, stop=stop)
            folders.append(folder)
            if stop.reason:
                break
    if stop.signal and more_follows:
        # Returning would start a sweep's next job, or let a script go on to move a robot.
        raise Interrupted(stop.signal)
    return folders


def train_in(folder: Path, job: Job, *, seed: int, first_seed: int, stop: Stop) -> None:
    """Train one seed in a folder that has been claimed for it, from its last checkpoint if it has one."""
    job = job.for_run(folder)
    device = choose_device(job.config.framework.gpu, "framework.gpu")
    with _explaining_full_disk(folder), hold(folder), job.naming_the_total():
        config, changed = resumed_config(folder, job.config_for(folder, seed))
        new = all(path.name.startswith(RUN_LOCK) for path in folder.iterdir())
        try:
            with (
                cpu_threads(config.framework.threads or default_threads()),
                display(folder / "train.log", bar=not config.backend.is_robot) as bar,
                ExitStack() as cleanup,
            ):
                run = _Run(replace(job, config=config), folder, seed, device, stop, bar, cleanup)
                run.execute(first_seed, changed)
        except Exception as error:
            refused = isinstance(error, ArmkitError | OSError) or users_traceback(error)
            if refused and new and not RUN_CONFIG.exists_in(folder):
                # Refused before any work: leave no empty run to take up a seed.
                ReplayFolder(folder, config.replay.path).remove()
                shutil.rmtree(folder)
            raise


@contextmanager
def _explaining_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM or users_traceback(error):
            raise
        then = "continue with framework.resume=true" if RUN_CONFIG.exists_in(folder) else "start again"
        raise ArmkitError(
            f"Cannot write {error.filename or folder}: {error.strerror}. Make room, then {then}."
        ) from error


class _Run:
    def __init__(
        self, job: Job, folder: Path, seed: int, device: str, stop: Stop, bar: Bar, cleanup: ExitStack
    ) -> None:
        self.job, self.config, self.backend = job, job.config, job.config.backend
        self.folder, self.seed, self.device = folder, seed, device
        self.stop, self.bar, self.cleanup = stop, bar, cleanup
        self.stopwatch = Stopwatch()
        self.variants: list[Variant] = []
        self.wandb: WandbLog | None = None
        self.budget, self.aborted = Budget(self.config.framework), 0

    def execute(self, first_seed: int, changed: set[str]) -> None:
        """`changed` has the keys in which the config may differ from that of the run's last start."""
        config = self.config
        no_practice = why_no_practice(config, self.budget)
        label = method_label(config.method.name, practised=not no_practice)
        logger.info(heading := self._headline(label))
        if warning := gpu_warning(config.framework.gpu):
            logger.warning(warning)
        logger.info(f"Run folder: {self.folder}")
        if label != config.method.name:
            logger.warning(f"This run learns from its demos alone, since {no_practice}.")
        with self.stopwatch.measure("start-up"):
            held_out = self._held_out_demos()
            starter = Starter(self.folder, config, self.seed, self.device, self.cleanup)
            start = starter.start(held_out.demos if held_out else [], changed)
            keypoints = start.metadata.rlbench.keypoints
            config = replace(config, rlbench=replace(config.rlbench, keypoints=keypoints))
            if held_out:
                held_out.find_keypoints(keypoints)
                if start.metadata.goals:
                    held_out.check_goals(start.metadata.goals)
            self.stopwatch.earlier = start.progress.seconds
            self.variants = start.metadata.variants(self.backend)
            if start.learner and self.backend.is_robot:
                self._count_robot_episodes(start.learner)
            environments = self._environments(start)
            collector = environments.for_evaluation(start.metadata) if environments else None
            evaluator = self._evaluator(collector, held_out)
            if collector and start.learner and self.backend.needs_own_install and self.backend.simulated:
                self._try_an_episode(collector, validates=evaluator is not None)
            record_start(self.folder, config, start.progress, device=self.device, first_seed=first_seed)
            if config.framework.wandb_logging:
                self.wandb = self.cleanup.enter_context(WandbLog(self.folder, config))
        outcome = None
        try:
            self._train(start, environments, evaluator)
            if environments and collector and config.framework.test_episodes:
                if not RESULT.exists_in(self.folder):
                    self._test(collector, environments.device, start)
                outcome = self._test_summary()
            clear_unfinished(self.folder)
        except StopRequested as reason:
            logger.info(f"Stopped by {reason}.")
        except ObservationError as error:
            logger.error(f"Stopped after update {start.progress.update}: {error}", extra={"file_only": True})
            raise ObservationError(
                f"{error}\nThe run is saved, and that episode does not count. Once this is put right, "
                "continue with framework.resume=true."
            ) from error
        except Exception as error:
            cause = users_traceback(error) or error
            logger.error(
                f"The run failed after update {start.progress.update}: {cause}", extra={"file_only": True}
            )
            raise
        logger.info(self.stopwatch.summary())
        if outcome is None:
            outcome = f"Weights: {find_checkpoint(self.folder)}"
            if label != config.method.name:
                outcome = f"{heading}\n{outcome}"
        logger.info(outcome, extra={"file_only": True})
        self.bar.close()
        print(outcome, flush=True)

    def _headline(self, label: str) -> str:
        config = self.config
        names = {"label": label, "method": config.method.name, "recipe": config.recipe}
        where = {"task": config.rlbench.title, "backend": config.rlbench.backend, "device": self.device}
        return headline(names | where | {"training_seed": self.seed})

    def _count_robot_episodes(self, learner: Learner) -> None:
        """Count every episode that the robot has done for this run, and check the budget."""
        self.aborted = count_lost_episodes(self.folder, learner)
        self.budget = replace(self.budget, spent=episodes_outside_plan(self.folder, self.config.framework))
        self.budget.check(learner.progress.episodes)

    def _environments(self, start: Start) -> Environments | None:
        config, progress = self.config, start.progress
        if not self.backend.has_env:
            return None
        if start.learner and is_costly(config):
            steps, spent = start.metadata.spec.demo_steps, self.budget.spent
            if self.job.command_cost:
                logger.info(self.job.command_cost)
            logger.info(describe_cost(config, demo_steps=steps, practised=progress.episodes, spent=spent))
        if self.backend.is_robot and (config.framework.has_workers or self.job.loop):
            logger.warning(
                "Each worker opens an environment of its own, and is restarted if it fails or is slow. That "
                "is for a simulator: a robot needs framework.workers=inline and framework.runner=armkit."
            )
        environments = Environments(
            config,
            self.job.make_env,
            self.device,
            self.stop,
            self.cleanup,
            run=self.folder,
            spent=self.budget.spent,
        )
        if start.learner or self.backend.simulated:  # A finished run may have no episode left for a robot.
            with suppress(StopRequested):  # The loop stops too, and saves.
                environments.open()
        return environments

    def _held_out_demos(self) -> HeldOutDemos | None:
        env = self.config.rlbench
        key, path = ("holdout", env.demo_path) if env.holdout else ("eval_demo_path", env.eval_demo_path)
        if path is None:
            return None
        if self.backend.has_env:
            logger.warning(
                f"With a simulator, success chooses the best checkpoint, and not the demos of rlbench.{key}. "
                "`armkit eval --demos` scores those; with rlbench.backend=none they choose."
            )
            return None
        with prefixed(f"rlbench.{key}"):
            held_out = HeldOutDemos(Path(path), env, seed=self.seed, split=bool(env.holdout))
            if env.goals:
                for demo in held_out.demos:
                    demo.goal_sentences()  # It refuses a demo that has none.
        return held_out

    def _evaluator(self, collector: Collector | None, held_out: HeldOutDemos | None) -> Evaluator | None:
        framework = self.config.framework
        if not (framework.eval_envs and framework.eval_freq):
            return None
        if collector and framework.eval_episodes:
            if not self.backend.simulated:
                collector = LoggingCollector(collector, self.folder)
            return SceneEvaluator(
                collector, seed=self.seed, episodes=framework.eval_episodes, variants=self.variants
            )
        return DemoEvaluator(held_out, self.device) if held_out else None

    def _try_an_episode(self, collector: Collector, *, validates: bool) -> None:
        """Run one episode, so that a badly installed simulator with blank frames fails before training."""
        if validates or self.config.framework.train_envs or self.config.framework.test_episodes:
            with suppress(StopRequested):  # The loop stops too, and saves.
                scene, (variant,) = scene_seed("validation", self.seed, 0), in_turn(self.variants, 1)
                collector.submit(RolloutJob(scene=scene, variant=variant), None).result()

    def _train(self, start: Start, environments: Environments | None, evaluator: Evaluator | None) -> None:
        framework, checkpoints = self.config.framework, Checkpoints(self.folder)
        scores = recover_scores(checkpoints) if evaluator else []
        update = start.progress.update
        logs = MetricLogs(self.folder, framework, update=update, scores=scores, wandb=self.wandb)
        checkpointer = Checkpointer(
            checkpoints=checkpoints,
            framework=framework,
            evaluator=evaluator,
            scores=scores,
            has_env=self.backend.has_env,
            logs=self.cleanup.enter_context(closing(logs)),
            stop=self.stop,
            stopwatch=self.stopwatch,
        )
        if start.learner or not RESULT.exists_in(self.folder):
            checkpointer.set_aside_damaged()
        if start.learner is None:
            checkpointer.link_and_prune()
            checkpointer.start_scoring()
            checkpointer.collect_score(wait=True)
            return
        # If a finished run is being extended, its score is out of date.
        keep_earlier_results(self.folder, simulated=self.backend.simulated)
        remove_evaluation(self.folder)
        (self.job.loop or TrainingLoop)(
            folder=self.folder,
            device=self.device,
            framework=framework,
            backend=self.backend,
            learner=start.learner,
            environments=environments,
            checkpointer=checkpointer,
            logs=logs,
            bar=self.bar,
            stop=self.stop,
            stopwatch=self.stopwatch,
            aborted=self.aborted,
        ).run()

    def _best_policy(self, start: Start) -> SavedPolicy:
        """The best checkpoint within the run's limits, which may have been narrowed since it was saved."""
        saved = read_policy(find_checkpoint(self.folder))
        then, now = saved.metadata.rlbench, start.metadata.rlbench
        narrowed = (name for name in MOVE_LIMITS if getattr(then, name) != getattr(now, name))
        return with_safety(saved, {name: getattr(now, name) for name in narrowed})

    def _test(self, collector: Collector, device: str, start: Start) -> None:
        framework = self.config.framework

        def tick() -> None:
            self.bar.advance()
            self.stop.check()

        self.bar.begin("Testing", framework.test_episodes)
        evaluation = Evaluation(
            saved=self._best_policy(start),
            backend=self.backend,
            options=EvalOptions(
                episodes=framework.test_episodes,
                video=framework.videos > 0,
                videos_per_outcome=framework.videos,
            ),
            environment=read_provenance(self.folder, {}).environment,
            device=device,
            is_final_test=True,
        )
        if not evaluation.setup.matches(self.folder):
            # The test starts again, and the robot's episodes for the unfinished one count against the budget.
            spent = episodes_outside_plan(self.folder, framework)
            Budget(framework, spent).check(start.progress.episodes)
        with self.stopwatch.measure("test"):
            document = run_evaluation(evaluation, collector, self.folder, tick)
        if self.wandb:
            self.wandb.log_test(document)

    def _test_summary(self) -> str:
        try:
            result, here = RESULT.read(self.folder), self.folder.resolve()
            # The run may have moved since.
            checkpoint = here / "checkpoints" / Path(result["checkpoint"]).name
            result = practice_of(checkpoint, result["method"]) | relocated(result, here)
            return format_result(result | {"checkpoint": checkpoint})
        except (KeyError, TypeError, ValueError) as error:
            raise RESULT.damaged(self.folder / RESULT.file, repr(error)) from error
