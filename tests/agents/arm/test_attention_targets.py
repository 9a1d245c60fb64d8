from dataclasses import replace

import numpy as np
import pytest
import torch

from armkit.agents.arm.attention_targets import object_target, stored_pixel, target_distance
from armkit.agents.arm.batches import for_attention, windowed
from armkit.agents.arm.crops import points_around
from armkit.agents.arm.policy import NOT_CHOSEN
from armkit.agents.common.noise import Noise
from armkit.agents.common.view import View
from armkit.agents.methods import create_agent
from armkit.helpers.observation import ObservationSpec
from tests.agents import toy
from tests.agents.common.test_scene import BLOCK, MARK, tabletop
from tests.agents.test_methods import demos

TWO = replace(toy.SPEC, observation=ObservationSpec(cameras=("front", "side"), resolution=(12, 12)))


@pytest.mark.parametrize(("position", "part"), [((-0.02, -0.09, 0.95), BLOCK), ((0.23, 0.25, 0.85), MARK)])
def test_a_pose_in_the_air_is_labelled_with_the_thing_under_or_beside_it(position, part):
    view = tabletop(8)
    view.valid[..., 7, 5] = view.valid[..., 21, 22] = False
    distance = target_distance(view, torch.tensor([position]).expand(8, -1), 0.15)
    label, pixel = object_target(distance, view.valid[:, 0].float(), Noise(0, 0, torch.device("cpu")))
    assert label[part].sum((1, 2)).min() > 0.95 and label[~view.valid[:, 0]].max() < 1e-9
    assert (label[torch.arange(8), *pixel.T] > 1e-6).all() and len(pixel.unique(dim=0)) > 1


@pytest.mark.parametrize(("follows_path", "on_block"), [(True, 1), (False, 0)])
def test_on_a_path_a_short_move_is_labelled_with_an_object_and_not_with_the_hand(follows_path, on_block):
    view = tabletop()
    view.low_dim[:, 0] = 1
    view.cloud[:, 2, 12:14, 5:7] = 0.95
    hand, target = (torch.tensor([[x, -0.09, 0.92, 0, 1, 0, 0, 1]]) for x in (0.05, 0.01))
    batch = toy.transitions(
        view, hand=hand, action=target, pixel=torch.zeros(1, 2).long(), cloning_weight=torch.ones(1)
    )
    spec = replace(
        toy.SPEC,
        observation=ObservationSpec(resolution=(32, 32), include_pose=True),
        follows_path=follows_path,
    )
    config = toy.config_for(
        "fast", augment_pixels=0, augment_looks=False, augment_misses=False, qattention_window=None
    )
    label = for_attention(batch, config, spec, Noise(0, 0, torch.device("cpu"))).pixel_label
    assert label[BLOCK].sum().item() == pytest.approx(on_block, abs=0.15)


@pytest.mark.parametrize(("target", "on_ball"), [((0.1, -0.09, 1.05), 1), ((0.05, -0.09, 1.0), 0)])
def test_a_place_beside_the_wrist_is_labelled_but_a_straight_lift_keeps_to_its_object(target, on_ball):
    view, ball = tabletop(), (..., slice(15, 17), slice(5, 7))
    view.low_dim[:, 1:3], view.cloud[:, 2][ball], view.cloud[:, 2, 12:14, 5:7] = 0.02, 1.05, 0.91
    hand, action = (torch.tensor([[*place, 0, 1, 0, 0, 0]]) for place in ((0.05, -0.09, 0.92), target))
    batch = toy.transitions(
        view, hand=hand, action=action, pixel=torch.zeros(1, 2).long(), cloning_weight=torch.ones(1)
    )
    spec = replace(toy.SPEC, observation=ObservationSpec(resolution=(32, 32), include_pose=True))
    config = toy.config_for("fast", augment_pixels=0, augment_looks=False, augment_misses=False)
    label = for_attention(batch, config, spec, Noise(0, 0, torch.device("cpu"))).pixel_label
    assert label[ball].sum().item() == pytest.approx(on_ball, abs=0.05)


def test_a_window_has_the_target_s_surroundings_at_any_place_and_in_time_every_other_pixel():
    view, pixel = tabletop(1000), torch.tensor([[5, 20]]).expand(1000, -1)
    spec = replace(toy.SPEC, observation=ObservationSpec(resolution=(32, 32)))
    batch, noise = toy.transitions(view, pixel=pixel), Noise(0, 0, torch.device("cpu"))
    assert windowed(batch, toy.config_for("fast", qattention_window=32), spec, noise) is batch
    cut = windowed(batch, toy.config_for("fast", qattention_window=16), spec, noise)
    assert cut.view.rgb.shape[2:] == (16, 16)
    for step in (-3, 0, 3):
        near = cut.view.cloud[torch.arange(1000), :, *((cut.pixel + step) % 16).T]
        assert (near == view.cloud[0, :, 5 + step, 20 + step]).all()
    assert len(cut.pixel[:, 0].unique()) == len(cut.pixel[:, 1].unique()) == 16
    assert len(cut.view.cloud[:, 0].unique()) == len(cut.view.cloud[:, 1].unique()) == 32


def test_the_points_around_a_pixel_have_all_of_its_object_little_table_and_no_holes():
    view = tabletop()
    view.valid[..., 8:10, :] = False
    crop = points_around(view, torch.tensor([[5, 6]]), view.valid[:, 0], 24, None)
    assert torch.equal(crop.cloud[0, :, 0, 0], view.cloud[0, :, 5, 6])
    assert (crop.heights > 0.02).sum() == 16 and crop.valid.all()


def with_a_blocked_camera(batch, blocked):
    """For each sample, one of two cameras shows only a screen."""
    both = dict(batch)
    for key in [key for key in batch if key.startswith("front")]:
        screen = batch[key] if "pixel" in key else torch.full_like(batch[key], 1.2 if "cloud" in key else 0)
        first = blocked.view(-1, *[1] * (screen.ndim - 1))
        both[key] = screen.where(first, batch[key])
        both[key.replace("front", "side")] = batch[key].where(first, screen)
    return both


def test_a_stored_pixel_is_in_the_camera_that_was_chosen_or_else_in_the_one_that_sees():
    batch = with_a_blocked_camera(demos(0), torch.arange(8) % 2 == 0)
    batch["side_pixel_coord"][0] = NOT_CHOSEN
    prepared = create_agent(toy.config_for("paper"), TWO)._prepare(batch)
    pixel = stored_pixel(prepared, TWO, View.of(prepared, TWO, axis=2, timed=True), batch["action"])
    assert (pixel[:, 0] // 12).tolist() == [0, 0, 1, 0, 1, 0, 1, 0]
    assert torch.equal(pixel % 12, batch["front_pixel_coord"][:, 0])


@pytest.mark.parametrize("recipe", ["fast", "windowed"])
def test_it_learns_to_look_through_whichever_camera_is_not_blocked(recipe):
    still = {"augment_pixels": 0, "augment_yaw": 0.0, "augment_looks": False, "learn_from_reward": False}
    agent = create_agent(toy.config_for(recipe, **still), TWO, seed=0)
    blocked = torch.arange(8) % 2 == 0
    for step in range(120):
        agent.update(step, with_a_blocked_camera(demos(step), blocked))
    unseen = with_a_blocked_camera(demos(999), blocked)
    results = [agent.act({key: value[[i]] for key, value in unseen.items()}) for i in range(8)]
    assert [each.elements["front_pixel_coord"][0] == NOT_CHOSEN for each in results] == blocked.tolist()
    errors = np.stack([each.action[:3] for each in results]) - unseen["action"][:, :3].numpy()
    assert np.median(np.linalg.norm(errors, axis=1)) < 0.025
    assert results[0].attention.shape == (12, 12)


@pytest.mark.parametrize("networks", [{}, {"pose_network": "conv"}, toy.WINDOWED])
def test_the_step_changes_an_action_only_under_include_time(networks):
    observation, _ = toy.scenes(1, torch.Generator().manual_seed(0))
    later = observation | {"low_dim_state": observation["low_dim_state"] * torch.tensor([1, 1, 1, -1])}
    for timed in (True, False):
        agent = create_agent(toy.config_for("fast", **networks | {"include_time": timed}), toy.SPEC)
        assert np.array_equal(agent.act(observation).action, agent.act(later).action) != timed
