from dataclasses import replace

import pytest
import torch

from armkit.agents.common.misses import with_misses
from armkit.agents.common.noise import Noise
from armkit.agents.common.proprioception import closed_on_nothing
from armkit.agents.common.view import View
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.spaces import ArmState, Pose
from tests.agents import toy

SPEC = ObservationSpec(include_pose=True)
OPEN, HOLDING, EMPTY = (1, 0.04), (0, 0.02), (0, 0.0)
DOWN = [0.0, 1.0, 0.0, 0.0]
HIGH, LOW = [0.2, 0.1, 0.9], [0.2, 0.1, 0.8]
POINTS = torch.tensor(
    [[0.24, 0.1, 0.9], [0.2, 0.19, 0.98], [0.2, 0.1, 0.95], [0.2, 0.1, 0.82], [0.5, 0.1, 0.95]]
)
"""A finger at HIGH, the side of its hand, a hole there, the object at LOW, and something else."""


def imagined(gripper, start, target, *, opens, step=1, last=False, spec=SPEC, presses_on=False):
    """Many draws for one step."""
    state = [gripper[0], *(start + DOWN) * spec.include_pose, gripper[1], gripper[1], 1 - 2 * step / 9]
    batch = {
        "low_dim_state": torch.tensor(state).expand(400, -1),
        "action": torch.tensor([*target, *DOWN, opens]).expand(400, -1),
        "steps_to_success": torch.full((400,), 1 if last else 2),
    }
    cloud, valid = POINTS.T[:, None].expand(400, -1, -1, -1), (torch.arange(5) != 2).expand(400, 1, 1, -1)
    view = View(torch.zeros_like(cloud), cloud, valid, batch["low_dim_state"], torch.full((400,), 0.75))
    given = {key: batch[key] for key in ("action", "steps_to_success")}
    before = toy.transitions(view, step=torch.full((400,), step), td_weight=torch.ones(400), **given)
    return batch, with_misses(before, spec, Noise(0, 0, torch.device("cpu")), presses_on=presses_on)


def emptiness(state, spec):
    return closed_on_nothing(ArmState.of(state), spec)


def missed(*step, **settings):
    batch, after = imagined(*step, **settings)
    return batch, (after.view.low_dim, after.action, after.td_weight == 0)


def test_the_hand_is_seen_where_the_gripper_is_said_to_be():
    _, after = imagined(OPEN, HIGH, LOW, opens=0)
    view, undone, shift = after.view, after.td_weight == 0, Pose.of(after.hand).position - torch.tensor(HIGH)
    shifts, said = view.cloud[:, :, 0].mT - POINTS, view.low_dim[:, 1:4] - torch.tensor(HIGH)
    assert torch.allclose(shift, said, atol=1e-6)
    assert said[undone].norm(dim=1).median() > 0.08
    assert torch.allclose(shifts[:, :2], said[:, None], atol=1e-6) and not shifts[:, 2:].any()


def test_what_a_gripper_holds_is_not_moved():
    view = imagined(HOLDING, HIGH, LOW, opens=0)[1].view
    assert (view.cloud[:, :, 0].mT == POINTS).all()


@pytest.mark.parametrize("fingers", [None, ((0.5, 0.0), (0.5, 0.0))])
def test_a_failed_grasp_is_taken_back_with_the_gripper_open(fingers):
    spec = replace(SPEC, finger_range=fingers)
    batch, (state, action, undone) = missed(OPEN, HIGH, LOW, opens=0, spec=spec)
    assert 0.15 < undone.float().mean() < 0.35
    assert (action[undone] == torch.tensor([*HIGH, *DOWN, 1])).all()
    assert (state[undone, 0] == 0).all() and (emptiness(state, spec)[undone] == 1).all()
    assert torch.equal(action[~undone], batch["action"][~undone]) and (state[~undone, 0] == 1).all()


def test_a_last_press_is_taken_back_only_from_beside_its_target():
    _, (state, action, undone) = missed(EMPTY, HIGH, LOW, opens=0, last=True)
    assert undone.any() and (action[undone] == torch.tensor([*HIGH, *DOWN, 0])).all()
    assert (state[undone, 1:3] - torch.tensor(LOW[:2])).norm(dim=1).quantile(0.1) > 0.02
    assert imagined(EMPTY, HIGH, LOW, opens=0)[1].td_weight.all()


def test_a_last_press_made_in_vain_goes_on_to_a_fixed_depth():
    _, (state, action, changed) = missed(EMPTY, HIGH, LOW, opens=0, last=True, presses_on=True)
    deeper = action[:, 2] < LOW[2] - 1e-4
    assert 0.1 < deeper.float().mean() < 0.2 and changed[deeper].all()
    assert torch.allclose(action[deeper], torch.tensor([0.2, 0.1, 0.793, *DOWN, 0]))
    assert (state[deeper, 1:4] - torch.tensor(LOW)).norm(dim=1).max() < 0.015


@pytest.mark.parametrize(
    ("gripper", "last", "presses_on"),
    [(EMPTY, True, False), (EMPTY, False, True), (HOLDING, True, True), (OPEN, True, True)],
)
def test_no_other_step_goes_past_its_pose(gripper, last, presses_on):
    _, (_, action, _) = missed(gripper, HIGH, LOW, opens=0, last=last, presses_on=presses_on)
    assert action[:, 2].min() == pytest.approx(LOW[2])


def test_a_first_step_keeps_its_action_from_wherever_it_is_shown():
    batch, (state, action, _) = missed(OPEN, [0.0, 0.0, 1.4], HIGH, opens=1, step=0)
    moved = state[:, 3] < 1.3
    assert torch.equal(action, batch["action"]) and 0.35 < moved.float().mean() < 0.6
    there = (state[:, 1:3] - torch.tensor(HIGH[:2])).norm(dim=1) < 0.03
    assert (moved & there).any() and (emptiness(state, SPEC)[moved & there] == 1).all()


def test_a_step_that_holds_something_is_only_jittered():
    batch, (state, action, _) = missed(HOLDING, LOW, HIGH, opens=0, last=True)
    assert torch.equal(action, batch["action"])
    assert 0 < (state - batch["low_dim_state"]).abs().max() < 0.03
    assert (emptiness(state, SPEC) == 0).all()


@pytest.mark.parametrize("step", [0, 1])
def test_a_gripper_that_reports_no_fingers_is_never_shown_as_closed_on_nothing(step):
    _, (state, _, undone) = missed(OPEN, HIGH, LOW, opens=0, step=step, spec=replace(SPEC, finger_range=()))
    assert (state[:, 0] == 1).all() and not undone.any()


def test_without_a_pose_empty_fingers_alone_say_to_begin_again():
    batch, (state, action, _) = missed(OPEN, LOW, HIGH, opens=1, step=0, spec=ObservationSpec())
    assert torch.equal(action, batch["action"])
    assert {tuple(row) for row in state[:, :2].mul(100).round().tolist()} == {(100, 4), (0, 0)}
