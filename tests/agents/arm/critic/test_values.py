"""The critic's Gaussian process, and the returns that it is fitted to."""

import pytest
import torch

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.critic.features import FEATURE_SIZE, Choice, Features, skipping
from armkit.agents.arm.critic.learner import Practice
from armkit.agents.arm.critic.values import Values, covariance


def choices(stage, heights):
    features = torch.zeros(len(heights), FEATURE_SIZE)
    Features.of(features).stage[:, 0] = stage
    Features.of(features).pose[:, 3] = torch.as_tensor(heights)
    return features


@pytest.fixture(scope="module")
def values():
    """At stage 0 only low poses succeed, and at stage 6 only high ones."""
    generator = torch.Generator().manual_seed(0)
    heights = torch.randn(2, 200, generator=generator)
    lucky = torch.rand(400, generator=generator) < 0.8
    fitted = Values()
    returns = (torch.cat([heights[0] < 0, heights[1] > 0]) & lucky).float()
    fitted.fit(torch.cat([choices(0, heights[0]), choices(6, heights[1])]), returns, torch.ones(400))
    return fitted


def test_each_stage_has_its_own_best_pose(values):
    assert values(choices(0, [-1.0, 1.0])).tolist() == pytest.approx([0.8, 0], abs=0.15)
    assert values(choices(6, [-1.0, 1.0])).tolist() == pytest.approx([0, 0.8], abs=0.15)


def test_it_is_sure_only_of_what_it_has_seen(values):
    def advantage(stage):
        return values.advantages(choices(stage, [-1.0]), choices(stage, [1.0])[0])

    (mean, deviation), (unseen_mean, unseen_deviation) = advantage(0), advantage(20)
    assert mean > 5 * deviation and abs(unseen_mean) < 0.01 and unseen_deviation > 3 * deviation
    never_left_out = values.advantages(skipping(choices(0, [0.0])), choices(0, [0.0])[0])
    assert never_left_out[0] == pytest.approx(0, abs=1e-4) and never_left_out[1] > 0.15


def test_one_sample_can_be_fitted():
    fitted = Values()
    fitted.fit(choices(0, [0.0]), torch.ones(1), torch.ones(1))
    assert fitted(choices(0, [0.0])) == pytest.approx(1)


def practice(*episodes):
    """Each episode is its actions' durations, and whether it succeeded."""
    ends = [(step == len(times) - 1, won) for times, won in episodes for step in range(len(times))]
    choice = torch.zeros(len(ends), ArmConfig.CHOICE_SIZE)
    return Practice.of(
        {
            "indices": torch.arange(len(ends)),
            "choice": choice,
            "duration": torch.tensor([time for times, _ in episodes for time in times]).float(),
            "terminal": torch.tensor([last for last, _ in ends]),
            "reward": torch.tensor([100.0 * (last and won) for last, won in ends]),
        }
    )


@pytest.mark.parametrize("unit", [1, 0.05])
def test_a_return_counts_time_in_any_unit(unit):
    timed = practice(([10 * unit, 30 * unit], True), ([20 * unit], False), ([20 * unit], True))
    assert timed.returns(0.5).tolist() == pytest.approx([0.5**2, 0.5**1.5, 0, 0.5])


def test_an_action_that_is_not_timed_counts_as_one():
    assert practice(([0, 0, 0], True)).returns(0.5).tolist() == pytest.approx([0.125, 0.25, 0.5])


def test_slow_successes_and_actions_that_left_out_a_pose_are_cloned_less():
    rows = practice(([1, 1], True), ([1, 1], True), ([1, 1, 1, 1], True))
    Features.of(rows.choice.features).skips[2, 0] = 1
    quick, _, skipped, after, slow, *_ = rows.cloning_weights()
    assert (quick, skipped, after) == (1, 0, 1) and 0 < slow < 0.05


def test_a_stall_counts_as_one_sample():
    rows = practice(([1, 1, 1, 1], False), ([1], False))
    Features.of(rows.choice.features).stage[0, 0, 0] = 10
    assert rows.counts().tolist() == pytest.approx([1, 1 / 3, 1 / 3, 1 / 3, 1])


def test_the_config_knows_the_length_of_a_choice():
    parts = Choice(torch.zeros(3), torch.zeros(1), torch.zeros(1), torch.zeros(1, FEATURE_SIZE))
    assert len(parts.vector()) == ArmConfig.CHOICE_SIZE


def test_covariances_are_positive_semidefinite():
    features = 3 * torch.randn(256, FEATURE_SIZE, generator=torch.Generator().manual_seed(0)).double()
    Features.of(features).stage.zero_()
    assert torch.linalg.eigvalsh(covariance(features, features)).min() > -1e-7
