"""Moving a held part in augmentation: a bar hangs 8 cm below the fingertips, above a plate."""

import pytest
import torch

from armkit.agents.arm.held import with_load_moved
from armkit.agents.common.noise import Noise
from armkit.agents.common.view import View
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.spaces import ArmState
from tests.agents import toy

COUNT, FINGERTIPS = 200, 0.9
BAR, PLATE = (..., slice(0, 20)), (..., slice(20, 40))


def before_and_after(gap, gripper=0.0, fingers=0.02):
    bar = [(0.02, 0, FINGERTIPS + 0.015 - 0.005 * i) for i in range(20)]
    plate = [(0.005 * i - 0.05, 0, FINGERTIPS - 0.08 - gap) for i in range(20)]
    cloud = torch.tensor(bar + plate).T[None, :, None].repeat(COUNT, 1, 1, 1)
    state = torch.tensor([gripper, 0, 0, FINGERTIPS, 0, 1, 0, 0, fingers, fingers, 1]).repeat(COUNT, 1)
    view = View(cloud * 0, cloud, torch.ones(COUNT, 1, 1, 40, dtype=torch.bool), state, torch.zeros(COUNT))
    stored = toy.transitions(view, action=torch.tensor([0, 0, 0.83, 0, 1, 0, 0, 0]).repeat(COUNT, 1))
    noise = Noise(0, 0, torch.device("cpu"))
    return view, with_load_moved(view, view, stored, ObservationSpec(include_pose=True), noise)


def test_the_load_moves_rigidly_with_the_hand_and_its_place_stays():
    before, after = before_and_after(gap=0.025)
    assert torch.equal(after.cloud[PLATE], before.cloud[PLATE])
    hands = [ArmState.of(view.low_dim).position for view in (before, after)]
    assert (hands[1] - hands[0])[:, :2].std().item() == pytest.approx(0.005, rel=0.2)
    reach = [
        (v.cloud[BAR] - hand[..., None, None]).norm(dim=1)
        for v, hand in zip((before, after), hands, strict=True)
    ]
    torch.testing.assert_close(*reach)
    clearance = after.cloud[BAR][:, 2].amin((1, 2)) - after.cloud[PLATE][:, 2].amax((1, 2))
    assert -0.01 < clearance.min() < 0.01 and clearance.max() > 0.02


@pytest.mark.parametrize(
    "case", [{"gap": 0.0}, {"gap": 0.025, "gripper": 1.0}, {"gap": 0.025, "fingers": 0.0}]
)
def test_nothing_moves_if_the_load_touches_something_or_nothing_is_held(case):
    before, after = before_and_after(**case)
    assert torch.equal(after.cloud, before.cloud) and torch.equal(after.low_dim, before.low_dim)
