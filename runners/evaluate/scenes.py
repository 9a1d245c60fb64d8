"""Evaluating a checkpoint in an environment: its episodes, their videos, and the scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist

from armkit.envs.backends import Backend, check_demos, is_own, require_restoring
from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import MISHAPS, Condition
from armkit.envs.stored_demos import scored_demos
from armkit.envs.switching import Variant, in_turn
from armkit.helpers.console import csv_text, text_table
from armkit.helpers.demos.reading import Demo, load_demos
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically
from armkit.helpers.formats import RESULT, Document
from armkit.helpers.seeds import scene_seed
from armkit.runners.evaluate.variants import by_variant, labelled_groups
from armkit.runners.play.rollout import Collector, Rollout, RolloutJob
from armkit.runners.policy.checkpoints import SavedPolicy, pack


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


def run_evaluation(
    evaluation: Evaluation, collector: Collector, saved: SavedPolicy, out: Path, tick: Callable[[], None]
) -> Document:
    """The evaluation document. Videos go to `out/videos`; `tick` is called after each scored episode."""
    weights = pack(saved.weights)
    jobs = [_job(evaluation, *each) for each in enumerate(in_turn(evaluation.variants, evaluation.episodes))]
    folder, rollouts, videos = out.resolve() / "videos", list[Rollout](), dict[int, Path]()
    while not evaluation.reruns and len(videos) < 2 * evaluation.videos and len(rollouts) < len(jobs):
        index, partial = len(rollouts), folder / ".episode.mp4"
        partial.unlink(missing_ok=True)
        rollouts.append(collector.submit(replace(jobs[index], video=partial), weights).result())
        videos = _choose_videos(rollouts, evaluation.videos, folder)
        if partial.exists():  # Not if the episode was kept from an interrupted evaluation.
            partial.replace(videos[index]) if index in videos else partial.unlink()
        tick()
    for pending in [collector.submit(job, weights) for job in jobs[len(rollouts) :]]:
        rollouts.append(pending.result())
        tick()
    document = _describe(evaluation, saved, rollouts)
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


def remove_videos(out: Path) -> None:
    """Remove an earlier evaluation's videos, which would otherwise pass for this one's."""
    for outcome in ("success", "failure"):
        for path in (out / "videos").glob(f"{outcome}_[0-9]*.mp4"):
            path.unlink()


def wilson_interval(successes: int, episodes: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a success rate. SciPy's would take a second to import."""
    z, failures = NormalDist().inv_cdf(0.975), episodes - successes
    spread = z * math.sqrt(successes * failures / episodes + z**2 / 4)
    low, high = ((successes + z**2 / 2 + side * spread) / (episodes + z**2) for side in (-1, 1))
    return (low if successes else 0.0), (high if failures else 1.0)


def rates(rollouts: Sequence[Rollout]) -> dict[str, float]:
    return {
        "success_rate": sum(r.success for r in rollouts) / len(rollouts),
        "invalid_action_rate": sum(r.invalid for r in rollouts) / sum(r.steps for r in rollouts),
    }


def provenance(saved: SavedPolicy, device: str) -> Document:
    """The fields of a result that say what was evaluated."""
    metadata = saved.metadata
    return {
        "task": metadata.rlbench._title,
        "method": metadata.method.name,
        "recipe": metadata.recipe,
        "backend": metadata.rlbench.backend,
        "training_seed": metadata.seed,
        "checkpoint": str(saved.folder),
        "device": device,
    }


def headline(document: Document) -> str:
    return (
        f"{document['method']} ({document['recipe']}) on {document['task']}: backend "
        f"{document['backend']}, device {document['device']}, seed {document['training_seed']}"
    )


def write_result(folder: Path, document: Document) -> None:
    """Write result.json, and episodes.csv with a row for each episode."""
    table = csv_text([{"episode": index, **episode} for index, episode in enumerate(document["episodes"])])
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "episodes.csv", table.encode())
    RESULT.write(folder, document)


def format_result(document: Document) -> str:
    low, high = document["interval"]
    clipped = document.get("clipped_action_rate", 0.0)
    perturbed = document.get("perturbations", [])
    kind = "stored" if "scenes" in document else "unseen"
    return "\n".join(
        [
            headline(document),
            f"Success: {document['success_rate']:.0%} of {len(document['episodes'])} {kind} scenes "
            f"(95% interval {low:.0%} to {high:.0%}), "
            f"invalid actions {document['invalid_action_rate']:.1%}"
            + f", actions clipped to the scene bounds {clipped:.1%}"
            * bool(clipped),
            *([f"Told in every scene: {document['goal']}"] if "goal" in document else []),
            *([_variant_table(document)] if len(document.get("by_variation", [])) > 1 else []),
            *([_perturbation_table(document, perturbed)] if perturbed else []),
            f"Weights: {document['checkpoint']}",
            *(f"Video:   {video}" for each in (document, *perturbed) for video in each["videos"]),
        ]
    )


def _variant_table(document: Document) -> str:
    rows = [
        [
            label,
            str(row["episodes"]),
            f"{row['success_rate']:.0%}",
            "{:.0%} to {:.0%}".format(*row["interval"]),
        ]
        for label, row in labelled_groups(document)
    ]
    return text_table(("Task", "Scenes", "Success", "95% interval"), rows, numeric=True)


def _perturbation_table(clean: Document, perturbed: Sequence[Document]) -> str:
    rows = []
    for document in (clean, *perturbed):
        mishaps = [episode["disturbed"] for episode in document["episodes"] if "disturbed" in episode]
        rows.append(
            [
                document.get("perturbation", "none"),
                f"{document['success_rate']:.0%}",
                "{:.0%} to {:.0%}".format(*document["interval"]),
                f"{100 * (document['success_rate'] - clean['success_rate']):+.0f}",
                f"{document['invalid_action_rate']:.1%}",
                f"{sum(mishaps)} of {len(mishaps)}" if mishaps else "",
            ]
        )
    columns = ("Perturbation", "Success", "95% interval", "Points", "Invalid actions", "Had the mishap")
    return text_table(columns, rows, numeric=True)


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
        mishaps=mishaps,
        variant=variant,
        goal=evaluation.goal,
    )


def _choose_videos(rollouts: Sequence[Rollout], count: int, folder: Path) -> dict[int, Path]:
    return {
        index: folder / f"{outcome}_{index}.mp4"
        for outcome, success in (("success", True), ("failure", False))
        for index in [i for i, rollout in enumerate(rollouts) if rollout.success == success][:count]
    }


def _success(episodes: Sequence[Document]) -> Document:
    successes = sum(episode["success"] for episode in episodes)
    return {
        "success_rate": successes / len(episodes),
        "interval": list(wilson_interval(successes, len(episodes))),
    }


def _describe(evaluation: Evaluation, saved: SavedPolicy, rollouts: Sequence[Rollout]) -> Document:
    counted = all(r.control_steps is not None for r in rollouts)
    episodes = [
        {"seed": r.scene, "success": r.success, "steps": r.steps, "invalid": r.invalid}
        | ({"control_steps": r.control_steps} if counted else {})
        | ({} if r.disturbed is None else {"disturbed": r.disturbed})
        | ({} if r.variant is None else {**r.variant._asdict(), "goal": r.goal})
        for r in rollouts
    ]
    return RESULT.stamp(
        {
            **rates(rollouts),
            "clipped_action_rate": sum(r.clipped for r in rollouts) / sum(r.steps for r in rollouts),
            **_success(episodes),
            **provenance(saved, evaluation.device),
            "seed": evaluation.seed,
            "sampled": evaluation.sampled,
            **({"perturbation": "+".join(evaluation.condition)} if evaluation.condition else {}),
            "videos": [],
            **({"goal": evaluation.goal} if evaluation.goal else {}),
            **(by_variant(episodes, _success) if evaluation.variants else {}),
            "episodes": episodes,
        }
    )
