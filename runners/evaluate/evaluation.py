"""Evaluating a policy in an environment.

`run_evaluation` is the one entry point. `armkit eval` (command.py), `armkit.evaluate` (api.py) and a run's
final test (train/run.py) each give it an `Evaluation`, a collector to run episodes in, and a folder.
"""

import logging
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory

from armkit.envs.backends import NONE, Backend
from armkit.envs.identity import EnvIdentity
from armkit.envs.perturbations import DISTURBANCES, Condition
from armkit.envs.switching import Variant, in_turn
from armkit.envs.user_code import UserCode
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError, ObservationError
from armkit.helpers.files import write_atomically, writing
from armkit.helpers.formats import RESULT, Document
from armkit.helpers.seeds import scene_seed
from armkit.helpers.sentences import checked_sentence
from armkit.runners.evaluate.earlier import RobotSetup, clear_unfinished, keep_earlier_results
from armkit.runners.evaluate.failures import KINDS, failure_of, film_strip_png
from armkit.runners.evaluate.intervals import wilson_interval
from armkit.runners.evaluate.options import EvalOptions, PolicyOptions
from armkit.runners.evaluate.progress import Failure, Progress, progress_of, stage_counts
from armkit.runners.evaluate.results import by_variant, film_strips_in, provenance, videos_in, write_result
from armkit.runners.evaluate.timing import time_of_demos, time_to_success
from armkit.runners.evaluate.untrained import check_trained
from armkit.runners.policy.acting import goals_of
from armkit.runners.policy.checkpoints import SavedPolicy, pack, use_encoder
from armkit.runners.policy.demo_facts import facts_of
from armkit.runners.policy.demo_scene import placed_in
from armkit.runners.policy.demo_stages import stages_of
from armkit.runners.policy.safety import with_safety
from armkit.runners.rollouts.episode_log import LoggingCollector, key_of
from armkit.runners.rollouts.jobs import Collector, Rollout, RolloutJob

logger = logging.getLogger(__name__)

MAX_EPISODES, MAX_WORKERS = 100_000, 512


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Which policy is scored, where, and on which scenes."""

    saved: SavedPolicy
    backend: Backend
    options: EvalOptions
    environment: EnvIdentity | None = None
    device: str = "cpu"
    stored_scenes: Sequence[Demo] = ()
    """A demo for each episode to start from, in place of the test scenes."""
    perturbation: Condition = ()
    is_final_test: bool = False
    """A training run reports its own errors, and fails if the result of its test cannot be saved."""

    @classmethod
    def of(cls, trained: SavedPolicy, backend: Backend, code: UserCode, options: EvalOptions) -> "Evaluation":
        """Move a checkpoint to the backend, task and limits that a user names, or refuse to."""
        check_trained(trained.folder, backend)
        saved = with_safety(trained, options.safety) if options.safety else trained
        config = saved.metadata.rlbench
        config = replace(
            config,
            backend=backend.name,
            task=backend.task_name(options.task or config.task),
            tasks=() if options.task else tuple(map(backend.task_name, config.tasks)),
            variation=config.variation if options.variation is None else options.variation,
        )
        demos = saved.metadata.demos
        if saved.metadata.rlbench.backend not in (backend.name, NONE.name):
            # There the right objects may have other colours and sizes.
            demos = tuple(replace(facts, routes=()) for facts in demos)
        metadata = replace(placed_in(saved.metadata, backend), rlbench=config, demos=demos)
        saved = replace(saved, metadata=metadata)
        return cls(
            saved=saved,
            backend=backend,
            options=replace(options, goal=read_goal(saved, options)),
            environment=EnvIdentity.of(code, config),
            device=saved.device,
        )

    @property
    def episodes(self) -> int:
        return len(self.stored_scenes) or self.options.episodes

    @property
    def setup(self) -> RobotSetup:
        return RobotSetup(self.environment, self.saved)

    @property
    def variants(self) -> list[Variant]:
        """The tasks and variations that take turns. A policy without goals has none."""
        return self.saved.metadata.variants(self.backend)


def run_evaluation(
    evaluation: Evaluation, collector: Collector, out: Path | None, tick: Callable[[], None] = lambda: None
) -> Document:
    """Run the episodes and return the result. `tick` is called after each episode that is scored.

    The result, its tables, film strips and videos are saved in `out`. A robot's episodes are logged there as
    they run, so that an interrupted evaluation can continue.
    """
    simulated, episodes = evaluation.backend.simulated, _Episodes(evaluation, out, tick)
    if out:
        continued = episodes.jobs if evaluation.setup.matches(out) else []
        keep_earlier_results(out, (key_of(job, episodes.weights) for job in continued), simulated=simulated)

    with ExitStack() as cleanup:
        if out and not simulated:
            log_folder = _writable(out, cleanup)
            evaluation.setup.write(log_folder)
            collector = LoggingCollector(collector, log_folder)
        try:
            if not evaluation.options.video:
                episodes.run(collector)
            elif simulated:
                episodes.run_then_record(collector)
            else:
                episodes.run_while_recording(collector)
        except ObservationError as error:
            if simulated or out is None or evaluation.is_final_test:
                raise
            raise ObservationError(
                f"{error}\nThat episode does not count. Once this is put right, start the same evaluation "
                "again: it goes on from there."
            ) from error

    episodes.remove_stale_film_strips()
    document = _describe(evaluation, episodes)
    if out and evaluation.is_final_test:
        write_result(out, document)
    elif out:
        try:
            write_result(out, document)
        except OSError as error:
            logger.warning(f"The scores could not be saved in {out}: {error.strerror}.")
        else:
            clear_unfinished(out)
            logger.info(f"Each episode's result: {out / 'episodes.csv'}")
    return document


def _job(evaluation: Evaluation, index: int, variant: Variant | None) -> RolloutJob:
    options = evaluation.options
    demo = evaluation.stored_scenes[index] if evaluation.stored_scenes else None
    if demo and variant:
        variant = Variant(demo.task, None if variant.variation is None else demo.variation)
    return RolloutJob(
        scene=demo.origin.seed if demo and demo.origin else scene_seed("test", options.seed, index),
        demo=demo,
        explore=options.sampled,
        trace=True,
        mishaps=any(factor in DISTURBANCES for factor in evaluation.perturbation),
        variant=variant,
        goal=options.goal,
    )


def _writable(out: Path, cleanup: ExitStack) -> Path:
    """`out`, or else a temporary folder: aborted episodes must count even if a checkpoint is read-only."""
    with suppress(OSError):
        out.mkdir(parents=True, exist_ok=True)
    if os.access(out, os.W_OK) and out.is_dir():
        return out
    logger.warning(f"{out} cannot be written, so this evaluation cannot go on if it is interrupted.")
    return Path(cleanup.enter_context(TemporaryDirectory()))


class _Episodes:
    """Runs an evaluation's jobs, and keeps their outcomes and the paths of their videos and film strips."""

    def __init__(self, evaluation: Evaluation, out: Path | None, tick: Callable[[], None]) -> None:
        variants = in_turn(evaluation.variants, evaluation.episodes)
        self.jobs = [_job(evaluation, index, variant) for index, variant in enumerate(variants)]
        self.weights = pack(evaluation.saved.weights)
        self.rollouts: list[Rollout] = []
        self.failures: list[Failure | None] = []
        self.progress: list[Progress] = []
        self.videos: dict[int, Path] = {}
        self.film_strips: dict[str, Path] = {}
        self._options, self._metadata, self._tick = evaluation.options, evaluation.saved.metadata, tick
        self._saves_files, self._out = out is not None, (out or Path()).resolve()

    def run(self, collector: Collector) -> None:
        waiting = deque(collector.submit(job, self.weights) for job in self.jobs)
        while waiting:  # A finished job holds images, so it is dropped at once.
            self._add(waiting.popleft().result())
            self._tick()

    def run_then_record(self, collector: Collector) -> None:
        """Recording is slow, so a simulator runs only the chosen episodes again with it."""
        for stale in videos_in(self._out):
            stale.unlink()
        self.run(collector)
        self._choose_videos()
        reruns = {
            index: collector.submit(replace(self.jobs[index], video=path), self.weights)
            for index, path in self.videos.items()
        }
        for index, pending in reruns.items():
            # Not every backend repeats an episode exactly, and a video is named for what it shows.
            if (success := pending.result().success) != self.rollouts[index].success:
                outcome = "success" if success else "failure"
                self.videos[index] = self.videos[index].replace(self._video_path(outcome, index))

    def run_while_recording(self, collector: Collector) -> None:
        """A robot cannot repeat an episode, so each is recorded, and the videos not chosen are deleted."""
        for index, job in enumerate(self.jobs):
            # Nothing runs after an abort that could rename the video, so it starts under that name.
            recorded = self._video_path("aborted", index)
            self._add(collector.submit(replace(job, video=recorded), self.weights).result())
            self._choose_videos()
            if index not in self.videos:
                recorded.unlink(missing_ok=True)
            elif recorded.exists():  # It does not if the episode ran before an interruption.
                recorded.replace(self.videos[index])
            self._tick()

    def remove_stale_film_strips(self) -> None:
        if self._saves_files:
            with suppress(OSError):
                for path in set(film_strips_in(self._out)) - set(self.film_strips.values()):
                    path.unlink()

    def _add(self, rollout: Rollout) -> None:
        """The first failure of each kind is drawn now, so that no episode's images have to be kept."""
        config = self._metadata.rlbench
        task, variation = rollout.variant or (config.task, config.variation)
        facts = facts_of(self._metadata.demos, task)
        # The stages of one task say nothing of another, in which `--task` may score the policy.
        known = variation if isinstance(variation, int) else None
        stages = stages_of(facts, known) if facts and facts.task == task else ()
        progress = progress_of(rollout, stages, grasps=facts is None or facts.grasps)
        failure, index = failure_of(rollout, progress, facts), len(self.rollouts)
        if failure and self._saves_files and failure.kind not in self.film_strips:
            path = self.film_strips[failure.kind] = self._out / "failures" / f"{failure.kind}_{index}.png"
            with suppress(OSError):  # Saving the result will report the same error.
                if rollout.images:  # It has none if it ran, and was drawn, before an interruption.
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(path, film_strip_png(rollout, failure, progress, index))
        self.rollouts.append(replace(rollout, images=()))
        self.failures.append(failure)
        self.progress.append(progress)

    def _choose_videos(self) -> None:
        """The first few successes and failures, and every episode that was aborted."""
        count = self._options.videos_per_outcome
        outcomes = ["aborted" if r.aborted else "success" if r.success else "failure" for r in self.rollouts]
        self.videos = {
            index: self._video_path(outcome, index)
            for outcome, most in (("success", count), ("failure", count), ("aborted", None))
            for index in [i for i, each in enumerate(outcomes) if each == outcome][:most]
        }

    def _video_path(self, outcome: str, index: int) -> Path:
        return self._out / "videos" / f"{outcome}_{index}.mp4"


def _describe(evaluation: Evaluation, episodes: _Episodes) -> Document:
    options, rollouts, stored = evaluation.options, episodes.rollouts, evaluation.stored_scenes
    counted = any(r.control_steps is not None for r in rollouts)
    timed = any(r.seconds is not None for r in rollouts)
    rows = [
        {"seed": r.scene, "success": r.success, "steps": r.steps, "invalid": r.invalid}
        | ({"control_steps": r.control_steps} if counted else {})
        | ({"seconds": r.seconds} if timed else {})
        | ({} if r.disturbed is None else {"disturbed": r.disturbed})
        | ({} if r.variant is None else {**r.variant._asdict(), "goal": r.goal})
        | {
            "failure": failure and failure.kind,
            "failure_step": failure and failure.step,
            "stages_passed": len(progress.passed_at) if progress.names else None,
            "next_stage": progress.next_stage,
            "invalid_reason": r.invalid_reason,
            "trace": list(r.trace),
        }
        for r, failure, progress in zip(rollouts, episodes.failures, episodes.progress, strict=True)
    ]
    tasks = [r.variant.task if r.variant else evaluation.saved.metadata.rlbench.task for r in rollouts]
    return RESULT.stamp(
        {
            **rates(rollouts),
            "clipped_action_rate": sum(r.clipped for r in rollouts) / sum(r.steps for r in rollouts),
            **_success(rows),
            "time_to_success": time_to_success(rows),
            "time_of_demos": time_of_demos(
                evaluation.saved.metadata.demos,
                [task for task, r in zip(tasks, rollouts, strict=True) if r.success],
            ),
            "failures": {kind: sum(row["failure"] == kind for row in rows) for kind in KINDS},
            "stages": stage_counts(tasks, episodes.progress),
            **provenance(evaluation.saved, evaluation.device),
            "environment": evaluation.environment and asdict(evaluation.environment),
            "seed": int(options.seed),
            "sampled": options.sampled,
            "simulated": evaluation.backend.simulated,
            **({"perturbation": "+".join(evaluation.perturbation)} if evaluation.perturbation else {}),
            "videos": [str(path) for path in episodes.videos.values() if path.exists()],
            **({"goal": options.goal} if options.goal else {}),
            **(by_variant(rows, _success) if evaluation.variants else {}),
            "episodes": rows,
            "films": [str(path) for path in episodes.film_strips.values() if path.exists()],
            **({"scenes": [str(demo.path) for demo in stored]} if stored else {}),
        }
    )


def _success(episodes: Sequence[Document]) -> Document:
    successes = sum(episode["success"] for episode in episodes)
    return {
        "success_rate": successes / len(episodes),
        "interval": list(wilson_interval(successes, len(episodes))),
    }


def rates(rollouts: Sequence[Rollout]) -> dict[str, float]:
    return {
        "success_rate": sum(r.success for r in rollouts) / len(rollouts),
        "invalid_action_rate": sum(r.invalid for r in rollouts) / sum(r.steps for r in rollouts),
    }


def check_options(options: EvalOptions, prefix: str = "") -> None:
    """Refuse a count or a seed that is out of range. `prefix` is "--" on the command line."""
    for name, value, most in (
        ("episodes", options.episodes, MAX_EPISODES),
        ("workers", options.workers, MAX_WORKERS),
    ):
        if not (isinstance(value, Integral) and 1 <= value <= most):
            shown = f"{value:,}" if isinstance(value, int) else value
            raise ArmkitError(f"{prefix}{name} must be at least 1 and at most {most:,}, not {shown}.")
    scene_seed("test", options.seed, options.episodes - 1)


def read_goal(saved: SavedPolicy, options: PolicyOptions) -> str | None:
    """The user's goal, if any. It is encoded now: before an arm moves, and once for all workers."""
    use_encoder(saved.metadata, options.encoder)
    if options.goal is None:
        return None
    goal = checked_sentence(options.goal)
    meant, *_ = goals_of(saved.metadata.goals, "a goal").read(goal)
    if goal not in meant.sentences:
        logger.info(f"The goal is read as {meant.sentences[0]!r}: {meant.task}, variation {meant.variation}.")
    return goal


def create_videos_folder(out: Path) -> None:
    """Call it before an environment is opened, so that a folder that cannot be written costs no episode."""
    with writing(f"videos in {out}", "Copy the checkpoint to a folder of your own."):
        (out / "videos").mkdir(parents=True, exist_ok=True)
