"""What the runner relies on, for every recipe and option."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from armkit.agents.methods import create_agent, find_method
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec
from tests.agents import toy

VARIANTS = [
    ("paper", {}),
    ("paper_small", {}),
    ("paper", {"q_conf": False, "alpha_auto_tune": True, "activation": "prelu"}),
    ("paper", {"qattention_filters": (4, 8, 12), "qattention_norm": "batch", "activation": "elu"}),
    ("paper", {"qattention_norm": "instance", "activation": "tanh", "alpha": 0.0}),
    ("paper", {"learn_from_reward": False, "attention_cloning_weight": 1.0, "pose_cloning_weight": 1.0}),
    ("fast", {"learn_from_reward": False}),
    ("fast", {"actor_q_start": 0}),
    ("fast", {"attention_target": "pose", "pose_network": "conv", "include_time": True}),
    ("fast", {"qattention_network": "twin"}),
    ("windowed", {"actor_q_start": 0}),
    ("fast", {"qattention_norm": "group", "alpha_auto_tune": True}),
]


def practise(agent, steps):
    for step in steps:
        batch = toy.random_practice(4, torch.Generator().manual_seed(step), terminal=False)
        agent.update(step, {**batch, "demo": torch.tensor([True, True, False, False])})
    return agent


def whole_state(agent):
    return {**agent.policy_state(), **agent.training_state()}


def through_a_file(state):
    return safetensors.torch.load(safetensors.torch.save(state))


@pytest.mark.parametrize(("recipe", "changes"), VARIANTS)
def test_a_restored_agent_continues_bit_for_bit(recipe, changes):
    config = toy.config_for(recipe, **changes)
    straight = practise(create_agent(config, toy.SPEC, seed=1), range(4))
    first_half = practise(create_agent(config, toy.SPEC, seed=1), range(2))
    assert {picture.dtype for picture in first_half.pictures().values()} == {np.dtype(np.uint8)}
    assert all(value.isfinite().all() for value in whole_state(first_half).values())
    resumed = create_agent(config, toy.SPEC, seed=1)
    resumed.load_policy_state(through_a_file(first_half.policy_state()))
    resumed.load_training_state(through_a_file(first_half.training_state()))
    practise(resumed, range(2, 4))
    torch.testing.assert_close(whole_state(resumed), whole_state(straight), rtol=0, atol=0)


@pytest.mark.parametrize("recipe", toy.RECIPES)
def test_acting_needs_only_the_policy_state_and_explores_only_with_a_generator(recipe):
    config = toy.config_for(recipe)
    agent, copy = practise(create_agent(config, toy.SPEC), range(2)), create_agent(config, toy.SPEC, seed=5)
    observation, _ = toy.scenes(1, torch.Generator().manual_seed(0))
    action = agent.act(observation).action
    assert not np.array_equal(copy.act(observation).action, action)
    copy.load_policy_state(agent.policy_state())
    assert np.array_equal(copy.act(observation).action, action)
    first, again = (
        [agent.act(observation, generator=torch.Generator().manual_seed(seed)).action for seed in range(40)]
        for _ in range(2)
    )
    assert np.array_equal(first, again)
    noisy = [tuple(each) for each in first if not np.array_equal(each, action)]
    assert len(set(noisy)) == len(noisy) == pytest.approx(40 * config.noisy_share, abs=5)
    for each in (action, *noisy):
        assert np.linalg.norm(each[3:7]) == pytest.approx(1, abs=1e-5)
        assert each[6] >= 0


@pytest.mark.parametrize("recipe", toy.RECIPES)
def test_any_camera_history_odd_size_pose_and_holes(recipe):
    shown = ObservationSpec(cameras=("wrist",), resolution=(11, 9), timesteps=2, include_pose=True)
    agent = create_agent(toy.config_for(recipe, include_pose=True), replace(toy.SPEC, observation=shown))
    batch = toy.random_practice(4, torch.Generator().manual_seed(0), demo=True)
    batch["front_pixel_coord"].clamp_(max=8)
    batch["front_point_cloud"][0] = torch.nan
    batch["front_point_cloud"][..., ::2] = torch.nan
    for key in [key for key in batch if key.startswith(("front", "low_dim"))]:
        value = batch.pop(key)
        if "low_dim" in key:
            value = torch.cat([value[..., :1], batch["action"][:, None, :7], value[..., 1:]], 2)
        value = value[..., :9, :11] if value.ndim == 5 else value
        batch[key.replace("front", "wrist")] = torch.cat([value, value], 1)
    assert all(value.isfinite().all() for value in agent.update(0, batch).values())
    result = agent.act({key: value[1:2] for key, value in batch.items()})
    assert np.isfinite(result.action).all()
    assert result.attention.shape == (9, 11)
    assert result.attention[tuple(result.elements["wrist_pixel_coord"])] == 1


def test_building_an_agent_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    practise(create_agent(toy.config_for("fast"), toy.SPEC), range(1))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: find_method("ARN"), "Did you mean 'ARM'"),
        (lambda: find_method("dac"), "DAC is in the published ARM code but not"),
        (lambda: toy.config_for("paper", qattention_lr=0.0), "method.qattention_lr must be above 0"),
        (lambda: toy.config_for("paper", discount=1.5), "method.discount must be from 0 to 1"),
        (lambda: toy.config_for("paper", crop_jitter=-1), "method.crop_jitter must be 0 or more"),
        (lambda: create_agent(toy.config_for("paper", crop_shape=(4, 13)), toy.SPEC), "does not fit"),
    ],
)
def test_mistakes_name_their_fix(attempt, message):
    with pytest.raises(ArmkitError, match=message):
        attempt()
