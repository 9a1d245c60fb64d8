"""A training run from start to finish."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from armkit.agents.common.compute import choose_device, cpu_threads, default_threads
from armkit.helpers.console import display
from armkit.helpers.devices import gpu_warning
from armkit.helpers.errors import ArmkitError, ObservationError, prefixed, users_traceback
from armkit.helpers.files import NO_ROOM
from armkit.helpers.formats import RESULT, RUN_CONFIG
from armkit.helpers.signals import Interrupted, StopRequested
from armkit.runners.evaluate.demos import HeldOutDemos
from armkit.runners.evaluate.earlier import clear_unfinished, keep_earlier_results, remove_evaluation
from armkit.runners.evaluate.evaluation import Evaluation, run_evaluation
from armkit.runners.evaluate.options import EvalOptions
from armkit.runners.evaluate.results import format_result, headline, method_label, practice_of, relocated
from armkit.runners.policy.checkpoints import RUN_LOCK, SavedPolicy, find_checkpoint, read_policy
from armkit.runners.policy.safety import with_safety
from armkit.runners.rollouts.episode_log import LoggingCollector
from armkit.runners.rollouts.jobs import Collector
from armkit.runners.train.budget import describe_cost, why_no_practice
from armkit.runners.train.checkpointer import Checkpointer, recover_scores
from armkit.runners.train.context import Run
from armkit.runners.train.job import Job, is_costly
from armkit.runners.train.logs import MetricLogs
from armkit.runners.train.loop import TrainingLoop
from armkit.runners.train.practice import Environments
from armkit.runners.train.provenance import read_provenance
from armkit.runners.train.replay_folder import ReplayFolder
from armkit.runners.train.resuming import MOVE_LIMITS, resumed_config
from armkit.runners.train.robot_use import check_budget, count_lost_episodes
from armkit.runners.train.run_folder import hold, record_start
from armkit.runners.train.start import Start, start_run
from armkit.runners.train.stopping import Stop
from armkit.runners.train.trainer import Trainer
from armkit.runners.train.validation import DemoEvaluator, Evaluator, SceneEvaluator, validation_jobs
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
                _execute(Run(folder, config, seed, device, stop, bar, cleanup), job, first_seed, changed)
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


def _execute(run: Run, job: Job, first_seed: int, changed: set[str]) -> None:
    """`changed` has the keys in which the config may differ from that of the run's last start."""
    config = run.config
    no_practice = why_no_practice(config, run.budget)
    label = method_label(config.method.name, practised=not no_practice)
    names = {"label": label, "method": config.method.name, "recipe": config.recipe, "training_seed": run.seed}
    where = {"task": config.rlbench.title, "backend": config.rlbench.backend, "device": run.device}
    heading = headline(names | where)
    logger.info(heading)
    if warning := gpu_warning(run.framework.gpu):
        logger.warning(warning)
    logger.info(f"Run folder: {run.folder}")
    if label != config.method.name:
        logger.warning(f"This run learns from its demos alone, since {no_practice}.")
    with run.stopwatch.measure("start-up"):
        held_out = _held_out_demos(run)
        start = start_run(run, held_out.demos if held_out else [], changed)
        keypoints = start.metadata.rlbench.keypoints
        config = replace(config, rlbench=replace(config.rlbench, keypoints=keypoints))
        if held_out:
            held_out.find_keypoints(keypoints)
            if start.metadata.goals:
                held_out.check_goals(start.metadata.goals)
        run.stopwatch.earlier = start.progress.seconds
        if isinstance(start, Trainer) and run.backend.is_robot:
            count_lost_episodes(run, start)
            check_budget(run, start.progress.episodes)
        environments = _environments(run, job, start) if run.backend.has_env else None
        evaluator = _evaluator(run, start, environments, held_out)
        if environments and isinstance(start, Trainer) and run.backend.needs_own_install:
            _try_an_episode(run, start, environments, validates=evaluator is not None)
        record_start(
            run.folder,
            config,
            start.progress,
            device=run.device,
            first_seed=first_seed,
            trains=isinstance(start, Trainer),
        )
        wandb = None
        if run.framework.wandb_logging:
            wandb = run.cleanup.enter_context(WandbLog(run.folder, config))
    outcome = None
    try:
        scores = recover_scores(run.checkpoints) if evaluator else []
        logs = MetricLogs(run, start.progress.update, scores, wandb)
        _train(run, job, start, environments, Checkpointer(run, evaluator, scores, logs))
        if environments and run.framework.test_episodes:
            if not RESULT.exists_in(run.folder):
                _test(run, start, environments, wandb)
            outcome = _test_summary(run)
        clear_unfinished(run.folder)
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
    logger.info(run.stopwatch.summary())
    if outcome is None:
        outcome = f"Weights: {find_checkpoint(run.folder)}"
        if label != config.method.name:
            outcome = f"{heading}\n{outcome}"
    logger.info(outcome, extra={"file_only": True})
    run.bar.close()
    print(outcome, flush=True)


def _environments(run: Run, job: Job, start: Start) -> Environments:
    trains = isinstance(start, Trainer)
    if trains and is_costly(run.config):
        steps, practised = start.metadata.spec.demo_steps, start.progress.episodes
        if job.command_cost:
            logger.info(job.command_cost)
        logger.info(describe_cost(run.config, demo_steps=steps, practised=practised, spent=run.budget.spent))
    if run.backend.is_robot and (run.framework.has_workers or job.loop):
        logger.warning(
            "Each worker opens an environment of its own, and is restarted if it fails or is slow. That "
            "is for a simulator: a robot needs framework.workers=inline and framework.runner=armkit."
        )
    return Environments(run, start.metadata, job.make_env, trains=trains)


def _held_out_demos(run: Run) -> HeldOutDemos | None:
    env = run.config.rlbench
    key, path = ("holdout", env.demo_path) if env.holdout else ("eval_demo_path", env.eval_demo_path)
    if path is None:
        return None
    if run.backend.has_env:
        logger.warning(
            f"With a simulator, success chooses the best checkpoint, and not the demos of rlbench.{key}. "
            "`armkit eval --demos` scores those; with rlbench.backend=none they choose."
        )
        return None
    with prefixed(f"rlbench.{key}"):
        held_out = HeldOutDemos(Path(path), env, seed=run.seed, split=bool(env.holdout))
        if env.goals:
            for demo in held_out.demos:
                demo.goal_sentences()  # It refuses a demo that has none.
    return held_out


def _evaluator(
    run: Run, start: Start, collector: Collector | None, held_out: HeldOutDemos | None
) -> Evaluator | None:
    framework = run.framework
    if not (framework.eval_envs and framework.eval_freq):
        return None
    if collector and framework.eval_episodes:
        if not run.backend.simulated:
            collector = LoggingCollector(collector, run.folder)
        variants = start.metadata.variants(run.backend)
        return SceneEvaluator(collector, validation_jobs(run.seed, framework.eval_episodes, variants))
    return DemoEvaluator(held_out, run.device) if held_out else None


def _try_an_episode(run: Run, start: Start, collector: Collector, *, validates: bool) -> None:
    """Run one episode, so that a badly installed simulator with blank frames fails before training."""
    if run.backend.simulated and (validates or run.framework.train_envs or run.framework.test_episodes):
        (job,) = validation_jobs(run.seed, 1, start.metadata.variants(run.backend))
        with suppress(StopRequested):  # The loop stops too, and saves.
            collector.submit(job, None).result()


def _train(
    run: Run, job: Job, start: Start, environments: Environments | None, checkpointer: Checkpointer
) -> None:
    if isinstance(start, Trainer):
        checkpointer.set_aside_damaged()
        # If a finished run is being extended, its score is out of date.
        keep_earlier_results(run.folder, simulated=run.backend.simulated)
        remove_evaluation(run.folder)
        (job.loop or TrainingLoop)(run, start, environments, checkpointer).run()
        return
    if not RESULT.exists_in(run.folder):
        checkpointer.set_aside_damaged()
    checkpointer.link_and_prune()
    checkpointer.start_scoring()
    checkpointer.collect_score(wait=True)


def _best_policy(run: Run, start: Start) -> SavedPolicy:
    """The best checkpoint within the run's limits, which may have been narrowed since it was saved."""
    saved = read_policy(find_checkpoint(run.folder))
    then, now = saved.metadata.rlbench, start.metadata.rlbench
    narrowed = (name for name in MOVE_LIMITS if getattr(then, name) != getattr(now, name))
    return with_safety(saved, {name: getattr(now, name) for name in narrowed})


def _test(run: Run, start: Start, environments: Environments, wandb: WandbLog | None) -> None:
    framework = run.framework

    def tick() -> None:
        run.bar.advance()
        run.stop.check()

    run.bar.begin("Testing", framework.test_episodes)
    evaluation = Evaluation(
        saved=_best_policy(run, start),
        backend=run.backend,
        options=EvalOptions(
            episodes=framework.test_episodes,
            video=framework.videos > 0,
            videos_per_outcome=framework.videos,
        ),
        environment=read_provenance(run.folder, {}).environment,
        device=environments.device,
        is_final_test=True,
    )
    if not evaluation.setup.matches(run.folder):
        # The test starts again, and the robot's episodes for the unfinished one count against the budget.
        check_budget(run, start.progress.episodes)
    with run.stopwatch.measure("test"):
        document = run_evaluation(evaluation, environments, run.folder, tick)
    if wandb:
        wandb.log_test(document)


def _test_summary(run: Run) -> str:
    try:
        result, here = RESULT.read(run.folder), run.folder.resolve()
        # The run may have moved since.
        checkpoint = here / "checkpoints" / Path(result["checkpoint"]).name
        result = practice_of(checkpoint, result["method"]) | relocated(result, here)
        return format_result(result | {"checkpoint": checkpoint})
    except (KeyError, TypeError, ValueError) as error:
        raise RESULT.damaged(run.folder / RESULT.file, repr(error)) from error
