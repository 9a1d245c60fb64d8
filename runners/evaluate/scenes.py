"""Evaluating a checkpoint in an environment: its episodes, their videos, and the scores."""

import logging
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from armkit.envs.backends import Backend, check_demos, is_own, require_restoring
from armkit.envs.config import EnvConfig
from armkit.envs.identity import EnvIdentity
from armkit.envs.perturbations import MISHAPS, Condition
from armkit.envs.stored_demos import scored_demos
from armkit.envs.switching import Variant, in_turn
from armkit.helpers.demos.reading import Demo, load_demos
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically
from armkit.helpers.formats import RESULT, Document
from armkit.helpers.seeds import scene_seed
from armkit.runners.evaluate.conditions import Conditions
from armkit.runners.evaluate.earlier import make_way
from armkit.runners.evaluate.failures import Failure, count_failures, failure_of, film_png
from armkit.runners.evaluate.results import films_in, provenance, videos_in
from armkit.runners.evaluate.spread import wilson_interval
from armkit.runners.evaluate.variants import by_variant
from armkit.runners.policy.checkpoints import SavedPolicy, pack
from armkit.runners.policy.demo_facts import facts_of
from armkit.runners.rollouts.ledger import Ledger, key_of
from armkit.runners.rollouts.rollout import Collector, Rollout, RolloutJob

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    episodes: int
    seed: int = 0
    sampled: bool = False
    videos: int = 0
    """How many successes, and how many failures, to record on video."""
    device: str = "cpu"
    scenes: tuple[Demo, ...] = ()
    """A demo for each episode to start from, in place of the test scenes."""
    reruns: bool = True
    """Whether an episode may be run again for its video. A robot's is recorded as it is scored."""
    condition: Condition = ()
    """The factors by which the environment is perturbed."""
    variants: tuple[Variant, ...] = ()
    """For a policy with goals, those that take turns."""
    goal: str | None = None
    """What it is told in every episode, in place of the environment's sentence."""
    environment: EnvIdentity | None = None


def run_evaluation(
    evaluation: Evaluation,
    collector: Collector,
    saved: SavedPolicy,
    out: Path | None,
    tick: Callable[[], None],
) -> Document:
    """The evaluation document. Videos and film strips go under `out`; `tick` follows each scored episode.

    A robot's episodes are entered in a ledger there, which the caller clears once it has saved the result.
    """
    weights = pack(saved.weights)
    jobs = [_job(evaluation, *each) for each in enumerate(in_turn(evaluation.variants, evaluation.episodes))]
    folder, videos, outcomes = (out or Path()).resolve() / "videos", dict[int, Path](), _Outcomes(saved, out)
    rollouts = outcomes.rollouts
    conditions = Conditions.of(evaluation.environment, saved)
    if out:
        own = jobs if conditions.hold_in(out) else []
        make_way(out, (key_of(job, weights) for job in own), simulated=evaluation.reruns)
    if evaluation.videos and evaluation.reruns:
        for stale in videos_in(folder.parent):
            stale.unlink()
    with ExitStack() as cleanup:
        if out and not evaluation.reruns:
            kept_in = _writable(out, cleanup)
            conditions.write(kept_in)
            collector = Ledger(collector, kept_in)
        for index, job in enumerate(jobs if evaluation.videos and not evaluation.reruns else []):
            # Any may be aborted, and then nothing runs after it that could name its video.
            recorded = folder / f"aborted_{index}.mp4"
            outcomes.add(collector.submit(replace(job, video=recorded), weights).result())
            videos = _choose_videos(rollouts, evaluation.videos, folder)
            if index not in videos:
                recorded.unlink(missing_ok=True)
            elif recorded.exists():  # Not if the episode was kept from an interrupted evaluation.
                recorded.replace(videos[index])
            tick()
        waiting = deque(collector.submit(job, weights) for job in jobs[len(rollouts) :])
        while waiting:
            outcomes.add(waiting.popleft().result())
            tick()
    document = _describe(evaluation, saved, rollouts, outcomes.failures) | {"films": outcomes.films()}
    if evaluation.scenes:
        document["scenes"] = [str(demo.path) for demo in evaluation.scenes]
    if evaluation.reruns:
        # Recording is slow, so only the chosen episodes are run again with it.
        videos = _choose_videos(rollouts, evaluation.videos, folder)
        reruns = {i: collector.submit(replace(jobs[i], video=path), weights) for i, path in videos.items()}
        for index, pending in reruns.items():
            # Not every backend repeats an episode, and a video is named for what it shows.
            if pending.result().success != rollouts[index].success:
                outcome = "failure" if rollouts[index].success else "success"
                videos[index] = videos[index].replace(videos[index].with_stem(f"{outcome}_{index}"))
    return {**document, "videos": [str(path) for path in videos.values() if path.exists()]}


def _writable(out: Path, cleanup: ExitStack) -> Path:
    """A checkpoint that is read-only can still be scored, and its aborted episodes still count."""
    with suppress(OSError):
        out.mkdir(parents=True, exist_ok=True)
    if os.access(out, os.W_OK) and out.is_dir():
        return out
    logger.warning(f"{out} cannot be written, so this evaluation cannot go on if it is interrupted.")
    return Path(cleanup.enter_context(TemporaryDirectory()))


class _Outcomes:
    """Episodes as they end. The first failure of each kind is drawn at once, and no image is kept."""

    def __init__(self, saved: SavedPolicy, out: Path | None) -> None:
        self.rollouts: list[Rollout] = []
        self.failures: list[Failure | None] = []
        self._facts, self._folder = saved.metadata.demos, out and out.resolve() / "failures"
        self._films: dict[str, Path] = {}

    def add(self, rollout: Rollout) -> None:
        facts = facts_of(self._facts, rollout.variant.task if rollout.variant else None)
        failure, index = failure_of(rollout, grasps=facts is None or facts.grasps), len(self.rollouts)
        if failure and self._folder and failure.kind not in self._films:
            path = self._films[failure.kind] = self._folder / f"{failure.kind}_{index}.png"
            with suppress(OSError):  # Saving the scores will tell of it.
                if rollout.shots:  # Or it was drawn before an interruption.
                    self._folder.mkdir(parents=True, exist_ok=True)
                    write_atomically(path, film_png(rollout, failure, index))
        self.rollouts.append(replace(rollout, shots=()))
        self.failures.append(failure)

    def films(self) -> list[str]:
        """Those of an earlier evaluation are removed."""
        if self._folder:
            with suppress(OSError):
                for path in set(films_in(self._folder.parent)) - set(self._films.values()):
                    path.unlink()
        return [str(path) for path in self._films.values() if path.exists()]


def find_scenes(config: EnvConfig, backend: Backend, path: Path) -> list[Demo]:
    """The demos under `path` whose scenes are of the task and variation that a policy was trained for."""
    require_restoring(backend, "--scenes")
    demos = (
        scored_demos(path, config)
        if config.goals
        else load_demos(path, task=config.task, variation=config.variation or 0)
    )
    if not all(is_own(backend, demo.origin) for demo in demos):
        raise ArmkitError(
            f"This policy was trained in {backend.title}, and {path} holds demos from elsewhere. Give demos "
            f"from there; `armkit demos generate --task {config.task}` records the embedded simulator's."
        )
    check_demos(config, demos, backend)
    return demos


def rates(rollouts: Sequence[Rollout]) -> dict[str, float]:
    return {
        "success_rate": sum(r.success for r in rollouts) / len(rollouts),
        "invalid_action_rate": sum(r.invalid for r in rollouts) / sum(r.steps for r in rollouts),
    }


def _job(evaluation: Evaluation, index: int, variant: Variant | None) -> RolloutJob:
    demo = evaluation.scenes[index] if evaluation.scenes else None
    scene = demo.origin.seed if demo and demo.origin else scene_seed("test", evaluation.seed, index)
    mishaps = any(factor in MISHAPS for factor in evaluation.condition)
    if demo and variant:
        variant = Variant(demo.task, None if variant.variation is None else demo.variation)
    return RolloutJob(
        scene=scene,
        demo=demo,
        explore=evaluation.sampled,
        trace=True,
        mishaps=mishaps,
        variant=variant,
        goal=evaluation.goal,
    )


def _choose_videos(rollouts: Sequence[Rollout], count: int, folder: Path) -> dict[int, Path]:
    """The first `count` successes and failures, and every episode that was aborted."""
    names = ["aborted" if r.aborted else "success" if r.success else "failure" for r in rollouts]
    return {
        index: folder / f"{outcome}_{index}.mp4"
        for outcome, most in (("success", count), ("failure", count), ("aborted", None))
        for index in [i for i, name in enumerate(names) if name == outcome][:most]
    }


def _success(episodes: Sequence[Document]) -> Document:
    successes = sum(episode["success"] for episode in episodes)
    return {
        "success_rate": successes / len(episodes),
        "interval": list(wilson_interval(successes, len(episodes))),
    }


def _describe(
    evaluation: Evaluation,
    saved: SavedPolicy,
    rollouts: Sequence[Rollout],
    failures: Sequence[Failure | None],
) -> Document:
    counted = all(r.control_steps is not None for r in rollouts)
    episodes = [
        {"seed": r.scene, "success": r.success, "steps": r.steps, "invalid": r.invalid}
        | ({"control_steps": r.control_steps} if counted else {})
        | ({} if r.disturbed is None else {"disturbed": r.disturbed})
        | ({} if r.variant is None else {**r.variant._asdict(), "goal": r.goal})
        | {
            "failure": failure and failure.kind,
            "failure_step": failure and failure.step,
            "invalid_reason": r.invalid_reason,
            "trace": list(r.trace),
        }
        for r, failure in zip(rollouts, failures, strict=True)
    ]
    return RESULT.stamp(
        {
            **rates(rollouts),
            "clipped_action_rate": sum(r.clipped for r in rollouts) / sum(r.steps for r in rollouts),
            **_success(episodes),
            "failures": count_failures(episodes),
            **provenance(saved, evaluation.device),
            "environment": evaluation.environment and asdict(evaluation.environment),
            "seed": evaluation.seed,
            "sampled": evaluation.sampled,
            "simulated": evaluation.reruns,
            **({"perturbation": "+".join(evaluation.condition)} if evaluation.condition else {}),
            "videos": [],
            **({"goal": evaluation.goal} if evaluation.goal else {}),
            **(by_variant(episodes, _success) if evaluation.variants else {}),
            "episodes": episodes,
        }
    )
