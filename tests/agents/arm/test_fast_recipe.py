from dataclasses import replace

import pytest
import torch

from armkit.agents.arm.networks.points import PointCritic, PointEncoder
from armkit.agents.arm.networks.unet import _PixelValues
from armkit.agents.common.transitions import imitated
from armkit.agents.methods import create_agent
from armkit.conf.compose import compose_config
from tests.agents import toy


def test_a_critic_heeds_the_points_near_a_pose_and_not_the_background():
    torch.manual_seed(0)
    config = toy.config_for("windowed")
    encoder, critic = PointEncoder(config, toy.SPEC), PointCritic(config, toy.SPEC)
    cloud = 0.02 * torch.rand(1, 3, 4, 4)
    cloud[:, 0, 0] += 0.3
    view = toy.view(torch.rand(1, 3, 4, 4), cloud, torch.ones(1, 1, 4, 4, dtype=torch.bool))
    action = torch.tensor([[0.0, 0, 0, 0, 1, 0, 0, 1]])

    def value(moved_row=None):
        moved = cloud.clone()
        if moved_row is not None:
            moved[:, 1, moved_row] += 0.03
        return critic(encoder(replace(view, cloud=moved)), action).value

    assert torch.equal(value(moved_row=0), value())
    assert not torch.allclose(value(moved_row=1), value())


def test_with_a_clock_only_the_last_action_of_a_success_with_a_failed_try_is_cloned():
    taken, remaining = torch.tensor([(0, 3), (1, 2), (0, 4), (2, 2), (3, 1), (1, 0)]).T
    time = 1 - 2 * taken / (toy.SPEC.observation.episode_length - 1)
    batch = {"demo": torch.zeros(6), "steps_to_success": remaining, "low_dim_state": time[:, None]}
    cloned = imitated(batch, toy.config_for("windowed"), replace(toy.SPEC, demo_steps=3))
    assert cloned.tolist() == [True, True, False, False, True, False]


def test_without_a_clock_the_last_try_is_cloned_but_for_its_stand_stills():
    remaining, moved, closes = torch.tensor(
        [(4, 1, 0), (3, 1, 0), (2, 0, 0), (2, 0, 1), (1, 0, 0), (0, 1, 0)]
    ).T
    state, action = torch.zeros(6, 11), torch.zeros(6, 8)
    state[:, 0], state[:, -1], action[:, 0], action[:, 7] = 1, -1, 0.1 * moved, 1 - closes
    batch = {"demo": torch.zeros(6), "steps_to_success": remaining, "low_dim_state": state, "action": action}
    spec = replace(toy.SPEC, observation=replace(toy.SPEC.observation, include_pose=True), demo_steps=3)
    assert imitated(batch, toy.config_for("fast"), spec).tolist() == [False, True, False, True, True, False]


def test_practice_varies_its_pixel_only_with_attention_noise():
    observation, _ = toy.scenes(1, torch.Generator().manual_seed(0))

    def pixels(noise):
        agent = create_agent(toy.config_for("fast", attention_noise=noise, noisy_share=1.0), toy.SPEC)
        acts = (agent.act(observation, generator=torch.Generator().manual_seed(seed)) for seed in range(5))
        return {tuple(result.elements["front_pixel_coord"]) for result in acts}

    assert len(pixels(0.0)) == 1
    assert len(pixels(0.1)) > 1


def test_only_a_share_of_practice_actions_get_noise():
    observation, _ = toy.scenes(1, torch.Generator().manual_seed(0))
    agent = create_agent(toy.config_for("fast", attention_noise=0.0, noisy_share=0.25), toy.SPEC)
    mode = agent.act(observation).action
    acts = [agent.act(observation, generator=torch.Generator().manual_seed(seed)) for seed in range(80)]
    assert 10 < sum((result.action != mode).any() for result in acts) < 30


def test_learning_rates_restart_after_the_plan_and_are_lowest_where_a_run_may_end():
    config = toy.config_for("fast")
    rates = [config.lr_scale(step) for step in (0, 1999, 2000, 2999, 3000)]
    assert rates == pytest.approx([1, 0.1, 0.6, 0.1, 0.6], abs=0.001)
    assert replace(config, lr_restart_updates=0).lr_scale(2500) == pytest.approx(0.1)


def test_the_pixels_own_values_have_the_gradients_that_autograd_gives():
    generator = torch.Generator().manual_seed(0)
    pixels, *weights = (
        torch.randn(shape, generator=generator) for shape in [(2, 3, 9), (4, 3), (2, 4), (2, 4)]
    )
    matrix, bias, output = (each.requires_grad_() for each in weights)
    plain = output[:, None] @ (matrix @ pixels + bias[:, :, None]).relu()
    ours, expected = (
        (values, torch.autograd.grad(values.sin().sum(), weights))
        for values in (_PixelValues.apply(pixels, *weights), plain)
    )
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize(
    ("words", "yaw", "presses_on"),
    [
        ("", 0, True),
        ("method.pose_network=object", 0.6, False),
        ("method.pose_network=conv method.augment_yaw=0.2", 0.2, False),
        ("recipe=paper method.pose_network=point", 0, False),
    ],
)
def test_the_augmentation_follows_the_pose_network(words, yaw, presses_on):
    method = compose_config(words.split()).method
    assert (method.augment_yaw, method.presses_on()) == (yaw, presses_on)
