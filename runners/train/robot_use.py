"""The episodes that a robot has done for a run, beyond those in its checkpoint and its replay buffer."""

from pathlib import Path

from armkit.helpers.formats import PROGRESS
from armkit.helpers.seeds import scene_seed
from armkit.runners.evaluate.earlier import episodes_scored
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.rollouts.episode_log import read_episode_log
from armkit.runners.train.budget import Budget
from armkit.runners.train.config import FrameworkConfig
from armkit.runners.train.context import Run
from armkit.runners.train.trainer import Trainer

PRACTICE_FILE = "practice.csv"


def count_lost_episodes(run: Run, trainer: Trainer) -> None:
    """Count the episodes since the checkpoint that are not in replay, and all that the run has aborted."""
    progress, logged = trainer.progress, read_episode_log(run.folder, PRACTICE_FILE)
    checkpoint = run.checkpoints.path(progress.update)
    saved = PROGRESS.read(checkpoint)["episodes"] if PROGRESS.exists_in(checkpoint) else 0

    def key(episode: int) -> tuple[int, int]:
        return 0, scene_seed("practice", trainer.metadata.seed, episode)

    end = progress.episodes
    while key(end) in logged:
        end += 1
    since = [logged[key(episode)] for episode in range(saved, end) if key(episode) in logged]
    # The aborted ones were never in replay. Any others were lost with a damaged replay buffer.
    for rollout in sorted(since, key=lambda each: not each.aborted)[: end - progress.episodes]:
        trainer.add_rollout(rollout)
    trainer.aborted = sum(logged[key(episode)].aborted for episode in range(end) if key(episode) in logged)


def check_budget(run: Run, practised: int) -> None:
    """Charge the run's budget with the episodes outside its plan, and refuse one that is then too small."""
    run.budget = Budget(run.framework, episodes_outside_plan(run.folder, run.framework))
    run.budget.check(practised)


def episodes_outside_plan(run: Path, framework: FrameworkConfig) -> int:
    """Episodes outside the run's present plan: its tests so far, and validations at an earlier end."""
    off_plan = [
        row["episodes"]
        for row in Checkpoints(run).scores()
        if framework.eval_freq
        and row["update"] % framework.eval_freq
        and row["update"] < framework.training_iterations
    ]
    return episodes_scored(run) + int(sum(off_plan))
