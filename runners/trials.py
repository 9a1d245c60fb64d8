"""Testing a checkpoint on scenes that neither training nor checkpoint selection has seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from armkit.helpers.seeds import scene_seed
from armkit.runners.checkpoints import pack
from armkit.runners.documents import Document
from armkit.runners.players import Players
from armkit.runners.rollout import Job, Rollout
from armkit.runners.saved_policy import SavedPolicy
from armkit.runners.scores import describe


@dataclass(frozen=True, kw_only=True)
class Trial:
    episodes: int
    seed: int = 0
    sampled: bool = False
    videos: int = 0
    """How many successes, and how many failures, to film."""
    device: str = "cpu"


def run_trial(
    trial: Trial, players: Players, saved: SavedPolicy, out: Path, tick: Callable[[], None]
) -> Document:
    """The evaluation document. Videos go to `out/videos`; `tick` is called after each scored episode."""
    weights = pack(saved.weights)
    jobs = [
        Job(scene=scene_seed("test", trial.seed, i), explore=trial.sampled) for i in range(trial.episodes)
    ]
    rollouts = []
    for pending in [players.submit(job, weights) for job in jobs]:
        rollouts.append(pending.result())
        tick()
    document = describe(
        saved.card, saved.folder, rollouts, device=trial.device, seed=trial.seed, sampled=trial.sampled
    )
    # Filming is slow, so only the chosen episodes are played again with it.
    videos = _choose_videos(rollouts, trial.videos, out.resolve() / "videos")
    for pending in [players.submit(replace(jobs[i], video=path), weights) for i, path in videos.items()]:
        pending.result()
    return {**document, "videos": [str(path) for path in videos.values()]}


def remove_videos(out: Path) -> None:
    """Remove an earlier trial's videos, which would otherwise pass for this one's."""
    for outcome in ("success", "failure"):
        for path in (out / "videos").glob(f"{outcome}_[0-9]*.mp4"):
            path.unlink()


def _choose_videos(rollouts: Sequence[Rollout], count: int, folder: Path) -> dict[int, Path]:
    return {
        index: folder / f"{outcome}_{index}.mp4"
        for outcome, success in (("success", True), ("failure", False))
        for index in [i for i, rollout in enumerate(rollouts) if rollout.success == success][:count]
    }
