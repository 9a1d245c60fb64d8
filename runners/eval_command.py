"""Evaluating saved checkpoints. Every setting comes from the checkpoint."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from armkit.envs.factory import create_env
from armkit.helpers.errors import ArmkitError
from armkit.helpers.seeds import scene_seed
from armkit.runners.checkpoints import Checkpoints, find_checkpoint
from armkit.runners.demo_data import find_scenes
from armkit.runners.display import display
from armkit.runners.documents import Document
from armkit.runners.players import Players, inline_evaluator
from armkit.runners.policy_card import PolicyCard
from armkit.runners.rollout import EnvFactory
from armkit.runners.run_folder import is_running
from armkit.runners.saved_policy import SavedPolicy, read_policy
from armkit.runners.scores import format_result, write_result
from armkit.runners.trials import Trial, remove_videos, run_trial
from armkit.runners.worker_pool import WorkerPool, WorkerSetup

logger = logging.getLogger(__name__)

VIDEOS = 3
"""Of successes, and of failures."""
WATCH_SECONDS = 0.5


def evaluate(
    path: str | os.PathLike[str],
    *,
    checkpoint: str | int = "best",
    episodes: int = 100,
    seed: int = 0,
    video: bool = False,
    sampled: bool = False,
    workers: int = 1,
    watch: bool = False,
    scenes: str | os.PathLike[str] | None = None,
    method: str | None = None,
    make_env: EnvFactory = create_env,
) -> Document:
    """The evaluation document. With `all` or `watch` it is the latest's, and `checkpoints` lists each."""
    for option, value in (("episodes", episodes), ("workers", workers)):
        if value < 1:
            raise ArmkitError(f"--{option} must be at least 1, not {value}.")
    scene_seed("test", seed, episodes - 1)
    trial = Trial(episodes=episodes, seed=seed, sampled=sampled, videos=VIDEOS if video else 0)
    several = watch or checkpoint == "all"
    documents = []
    with display() as bar, ExitStack() as cleanup:
        players = None
        for saved in saved_policies(Path(path).expanduser(), checkpoint, watch=watch, method=method):
            if scenes is not None and not trial.scenes:
                demos = find_scenes(saved.card.rlbench, Path(scenes))[:episodes]
                trial = replace(trial, episodes=len(demos), scenes=tuple(demos))
            players = players or _start_players(saved.card, min(workers, trial.episodes), make_env, cleanup)
            out = _output_folder(saved.folder, trial, method and saved.card.method.name)
            if video:
                _make_room_for_videos(out)
            bar.begin(f"Checkpoint {saved.folder.name}", trial.episodes)
            documents.append(run_trial(trial, players, saved, out, bar.advance))
            _keep(out, documents[-1])
            if several:
                logger.info(_one_line(documents[-1]))
    return {**documents[-1], "checkpoints": documents} if several else documents[0]


def format_evaluation(document: Document) -> str:
    return "\n".join([*map(_one_line, document.get("checkpoints", [])), format_result(document)])


def _one_line(document: Document) -> str:
    low, high = document["interval"]
    return (
        f"Checkpoint {Path(document['checkpoint']).name}: success {document['success_rate']:.0%} "
        f"({low:.0%} to {high:.0%}), invalid actions {document['invalid_action_rate']:.1%}"
    )


def saved_policies(path: Path, which: str | int, *, watch: bool, method: str | None) -> Iterator[SavedPolicy]:
    """The one that `which` names, or all, or with `watch` each as a live run saves it."""
    checkpoints, seen = Checkpoints(path), -1
    while watch or which == "all":
        # Asked before listing, so that the last checkpoint of a run that is ending is not missed.
        live = watch and is_running(path)
        for update in [update for update in checkpoints.updates() if update > seen]:
            try:
                saved = read_policy(checkpoints.path(update), method)
            except ArmkitError:
                if checkpoints.path(update).exists():
                    raise
                continue  # The run has pruned it meanwhile.
            seen = update
            yield saved
        if not live:
            break
        time.sleep(WATCH_SECONDS)
    if seen < 0:
        yield read_policy(find_checkpoint(path, which), method)


def _start_players(card: PolicyCard, workers: int, make_env: EnvFactory, cleanup: ExitStack) -> Players:
    if card.rlbench.backend == "none":
        raise ArmkitError(
            "This policy was trained with rlbench.backend=none, so there is no simulator to score it in. "
            "Compare it with stored demos with --demos DIR, or run it with armkit.load_policy."
        )
    if workers == 1:
        return inline_evaluator(cleanup.enter_context(closing(make_env(card.rlbench))), card, "cpu")
    return cleanup.enter_context(
        closing(WorkerPool("evaluation", workers, WorkerSetup(card=card, make_env=make_env)))
    )


def _output_folder(checkpoint: Path, trial: Trial, method: str | None) -> Path:
    """Beside `checkpoints/`, where pruning cannot reach; or inside a checkpoint that stands alone."""
    home = checkpoint.parents[1] if checkpoint.parent.name == "checkpoints" else checkpoint
    name = f"{checkpoint.name}-seed{trial.seed}-{trial.episodes}episodes{'-sampled' if trial.sampled else ''}"
    if trial.scenes:
        name += f"-scenes{sha256(bytes(trial.scenes[0].path)).hexdigest()[:6]}"
    if method:
        name += f"-{method}"
    return home / "evaluations" / name


def _make_room_for_videos(out: Path) -> None:
    try:
        (out / "videos").mkdir(parents=True, exist_ok=True)
        remove_videos(out)
    except OSError as error:
        raise ArmkitError(
            f"Cannot write videos in {out}: {error.strerror}. Copy the checkpoint to a folder of your own."
        ) from error


def _keep(out: Path, document: Document) -> None:
    try:
        write_result(out, document)
    except OSError as error:
        logger.warning(f"The scores could not be saved in {out}: {error.strerror}.")
    else:
        logger.info(f"Each episode's result: {out / 'episodes.csv'}")
