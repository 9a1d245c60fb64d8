"""What a robot has done for a run, beyond what its checkpoint and its replay tell."""

from pathlib import Path

from armkit.helpers.formats import PROGRESS
from armkit.helpers.seeds import scene_seed
from armkit.runners.evaluate.earlier import episodes_scored
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.rollouts.ledger import read_ledger
from armkit.runners.train.config import FrameworkConfig
from armkit.runners.train.learner import Learner

PRACTICE_FILE = "practice.csv"


def count_lost_episodes(run: Path, learner: Learner) -> int:
    """Count those since the checkpoint that replay did not bring back. Returns the run's aborted ones."""
    progress, ledger = learner.progress, read_ledger(run, PRACTICE_FILE)
    checkpoint = Checkpoints(run).path(progress.update)
    saved = PROGRESS.read(checkpoint)["episodes"] if PROGRESS.exists_in(checkpoint) else 0

    def key(episode: int) -> tuple[int, int]:
        return 0, scene_seed("practice", learner.metadata.seed, episode)

    end = progress.episodes
    while key(end) in ledger:
        end += 1
    since = [ledger[key(episode)] for episode in range(saved, end) if key(episode) in ledger]
    # The aborted ones were never in replay. Any others went with a replay that was given up.
    for rollout in sorted(since, key=lambda each: not each.aborted)[: end - progress.episodes]:
        learner.add_rollout(rollout)
    return sum(ledger[key(episode)].aborted for episode in range(end) if key(episode) in ledger)


def spent_before_extending(run: Path, framework: FrameworkConfig) -> int:
    """For a run with a test to come: its tests so far, and the validations that fell on an earlier end."""
    off_plan = [
        row["episodes"]
        for row in Checkpoints(run).scores()
        if framework.eval_freq
        and row["update"] % framework.eval_freq
        and row["update"] < framework.training_iterations
    ]
    return episodes_scored(run) + int(sum(off_plan))
