"""The search for a calibration error, against a task that is only a rule for success."""

import pytest
import torch

from armkit.agents.arm.critic.offset import Offset


def search(succeeds, episodes, *, table_gap=0.0, radius=0.1, offset=None, as_cloned=lambda episode: True):
    offset, generator, tried, outcomes = offset or Offset(), torch.Generator().manual_seed(0), [], []
    offset.start()
    for episode in range(episodes):
        tried.append(offset.planned[torch.randint(len(offset.planned), (), generator=generator)].clone())
        outcomes.append(bool(succeeds(tried[-1], episode, torch.rand((), generator=generator))))
        counted = torch.tensor(list(map(as_cloned, range(episode + 1))))
        offset.fit(torch.stack(tried), torch.tensor(outcomes), counted, table_gap, radius)
    return offset, torch.stack(tried), torch.tensor(outcomes)


def within_2_cm_of(error):
    return lambda tried, episode, luck: (tried - torch.tensor(error)).norm() < 0.02 and luck < 0.9


@pytest.mark.parametrize("error", [(0.07, 0, 0), (-0.04, -0.045, 0.035), (0, 0.035, 0)])
def test_a_knock_is_found_and_the_search_narrows(error):
    offset, tried, outcomes = search(within_2_cm_of(error), 240, table_gap=error[2])
    assert (offset.best - torch.tensor(error)).norm() < 0.01
    assert outcomes[-30:].float().mean() >= 0.7
    assert (tried[-20:] - offset.best).norm(dim=1).max() < 0.025


def test_a_table_that_really_has_risen_is_no_knock():
    offset, *_ = search(within_2_cm_of((0, 0, 0)), 20, table_gap=0.04)
    assert not offset.best.any() and not offset.planned.any()


def test_a_policy_that_only_improves_gets_no_offset():
    offset, tried, _ = search(lambda tried, episode, luck: tried.norm() < 0.025 and luck < episode / 150, 120)
    assert not offset.best.any() and not tried[-30:].any()


@pytest.mark.parametrize("radius", [0, 0.01, 0.04, 0.3])
def test_the_search_widens_to_the_radius_and_no_further(radius):
    offset, tried, _ = search(lambda *_: False, 40, radius=radius)
    assert not tried[:4].any() and not offset.best.any()
    assert (radius > 0.02) * 0.03 <= tried.norm(dim=1).max() <= radius + 1e-6


@pytest.mark.parametrize("error", [(0.05, 0.05, 0.0), (0.0, 0.0, 0.0)])
def test_the_offset_of_earlier_weights_stays_only_while_it_works(error):
    offset = Offset()
    offset.best.copy_(torch.tensor([0.05, 0.05, 0]))
    search(within_2_cm_of(error), 30, offset=offset)
    assert offset.best.tolist() == pytest.approx(error, abs=0.005)


def test_successes_that_needed_large_edits_do_not_end_the_search():
    knocked = within_2_cm_of((0.035, 0, 0))

    def succeeds(tried, episode, luck):
        return episode % 4 == 3 or knocked(tried, episode, luck)

    offset, *_ = search(succeeds, 120, as_cloned=lambda episode: episode % 4 != 3)
    assert offset.best.tolist() == pytest.approx([0.035, 0, 0], abs=0.012)
