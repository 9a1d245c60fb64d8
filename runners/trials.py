"""Testing a checkpoint on scenes that training and checkpoint selection never saw, or on stored ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from armkit.helpers.demo import Demo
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
    scenes: tuple[Demo, ...] = ()
    """A demo for each episode to start from, in place of the test scenes."""


def run_trial(
    trial: Trial, players: Players, saved: SavedPolicy, out: Path, tick: Callable[[], None]
) -> Document:
    """The evaluation document. Videos go to `out/videos`; `tick` is called after each scored episode."""
    weights = pack(saved.weights)
    jobs = [_job(trial, index) for index in range(trial.episodes)]
    rollouts = []
    for pending in [players.submit(job, weights) for job in jobs]:
        rollouts.append(pending.result())
        tick()
    document = describe(
        saved.card, saved.folder, rollouts, device=trial.device, seed=trial.seed, sampled=trial.sampled
    )
    if trial.scenes:
        document["scenes"] = [str(demo.path) for demo in trial.scenes]
    # Filming is slow, so only the chosen episodes are played again with it.
    videos = _choose_videos(rollouts, trial.videos, out.resolve() / "videos")
    filming = {i: players.submit(replace(jobs[i], video=path), weights) for i, path in videos.items()}
    for index, pending in filming.items():
        # CoppeliaSim does not always repeat an episode, and a film is named for what it shows.
        if pending.result().success != rollouts[index].success:
            outcome = "failure" if rollouts[index].success else "success"
            videos[index] = videos[index].replace(videos[index].with_stem(f"{outcome}_{index}"))
    return {**document, "videos": [str(path) for path in videos.values()]}


def remove_videos(out: Path) -> None:
    """Remove an earlier trial's videos, which would otherwise pass for this one's."""
    for outcome in ("success", "failure"):
        for path in (out / "videos").glob(f"{outcome}_[0-9]*.mp4"):
            path.unlink()


def _job(trial: Trial, index: int) -> Job:
    demo = trial.scenes[index] if trial.scenes else None
    scene = demo.origin.seed if demo and demo.origin else scene_seed("test", trial.seed, index)
    return Job(scene=scene, demo=demo, explore=trial.sampled)


def _choose_videos(rollouts: Sequence[Rollout], count: int, folder: Path) -> dict[int, Path]:
    return {
        index: folder / f"{outcome}_{index}.mp4"
        for outcome, success in (("success", True), ("failure", False))
        for index in [i for i, rollout in enumerate(rollouts) if rollout.success == success][:count]
    }
