"""Check on held-out practice that the critic ranks good poses above bad ones.

python benchmarks/critic_ranking.py RUN [RUN ...]

The critic is fitted to four fifths of a run's practice episodes in turn. In the rest, every action of a
success is paired with each action of a failure at a like step of the task. The score is the fraction of pairs
in which the critic prefers the success's pose, with both poses put at that one's step. Chance is 0.5.
"""

import argparse
from pathlib import Path

import torch

from armkit.agents.arm.critic.features import Features
from armkit.agents.arm.critic.learner import Practice
from armkit.agents.arm.critic.values import Values, likeness
from armkit.helpers.formats import RUN_CONFIG
from armkit.helpers.settings import from_plain
from armkit.replay.buffers import create_replay
from armkit.replay.config import ReplayConfig
from armkit.runners.policy.checkpoints import find_checkpoint, read_metadata

_FOLDS, _LIKE_STEP = 5, 0.5


def ranking(practice: Practice, discount: float) -> float:
    """Only the poses that were taken count, and not those that were left out."""
    rows = practice.choice.features
    features = rows[torch.arange(len(rows)), Features.of(rows).skips.sum((1, 2)).long()]
    returns, counts = practice.returns(discount), practice.counts()
    right = pairs = 0.0
    for fold in range(_FOLDS):
        held_out, values = practice.episode % _FOLDS == fold, Values()
        values.fit(features[~held_out], returns[~held_out], counts[~held_out])
        bad = held_out & (returns == 0)
        for good in (held_out & (returns > 0)).nonzero()[:, 0]:
            own, others = Features.of(features[good]), Features.of(features[bad])
            weights = counts[good] * counts[bad] * (likeness(own.stage[None], others.stage)[0] > _LIKE_STEP)
            swapped = torch.cat(others._replace(stage=own.stage.expand_as(others.stage)), 1)
            right += float(weights @ (values.advantages(swapped, features[good])[0] < 0).float())
            pairs += float(weights.sum())
    return right / pairs if pairs else float("nan")


def ranking_of_run(run: Path) -> float:
    metadata = read_metadata(find_checkpoint(run, "last"))
    config = from_plain(ReplayConfig, RUN_CONFIG.read(run)["replay"])
    with create_replay(config, metadata.spec.observation, directory=run / "replay") as replay:
        return ranking(Practice.of(replay.practice()), metadata.method.discount)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="+", type=Path)
    for each in parser.parse_args().runs:
        print(f"{ranking_of_run(each):.3f}  {each}")
