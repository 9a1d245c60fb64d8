from types import SimpleNamespace

import numpy as np

from armkit.runners.policy.loading import load_policy
from armkit.runners.rollouts.rollout import RolloutJob, roll_out
from tests.runners.toy import ToyEnv


def test_replay_keeps_the_undistorted_images_that_the_policy_saw(finished):
    def first_and_last():
        episode = roll_out(ToyEnv(), policy, RolloutJob(scene=0, practice=True)).episode
        return np.array([episode.observations[index]["front_rgb"] for index in (0, -1)])

    policy = load_policy(finished)
    raw = first_and_last()
    policy.lenses = {"front": SimpleNamespace(undistort=lambda rgb, depth, _: (rgb | 1, depth))}
    assert (first_and_last() % 2).all() and not (raw % 2).all()
