import pytest
import torch

from armkit.agents.methods import create_agent
from tests.agents import toy

NO_DEMO_LOSSES = {"attention_cloning_weight": 0.0, "pose_cloning_weight": 0.0, "self_imitation": False}
# The toy's reward names a pixel and a height, so moving the crop or image would hide its cause.
PLAIN = {"crop_jitter": 0, "augment_pixels": 0, "actor_q_start": 250}


def trained(config, updates, **changes):
    agent, generator = create_agent(config, toy.SPEC, seed=0), torch.Generator().manual_seed(0)
    for step in range(updates):
        agent.update(step, toy.random_practice(48, generator, **changes))
    return agent


def test_reward_alone_teaches_both_attention_and_actor():
    config = toy.config_for("windowed", **NO_DEMO_LOSSES, **PLAIN)
    assert min(toy.skill(trained(config, 500))) >= 0.9
    assert max(toy.skill(trained(config, 500, reward=0.0))) <= 0.5


def test_reward_alone_teaches_the_published_networks(monkeypatch):
    # In world coordinates a 3 cm band takes long to find, so here the reward is for opening the gripper wide.
    evaluate = toy.evaluate
    monkeypatch.setattr(
        toy, "evaluate", lambda red, pixel, action: (evaluate(red, pixel, action)[0], action[:, 7] > 0.9)
    )
    config = toy.config_for(
        "paper", crop_shape=(1, 1), qattention_filters=(8,), reward_scale=0.01, alpha=0.002
    )
    assert max(toy.skill(trained(config, 0))) <= 0.5
    assert min(toy.skill(trained(config, 200))) >= 0.9


@pytest.mark.parametrize("recipe", toy.RECIPES)
def test_cloning_alone_teaches_both_attention_and_actor(recipe):
    weights = {"attention_cloning_weight": 1.0, "pose_cloning_weight": 1.0, "learn_from_reward": False}
    config = toy.config_for(recipe, crop_shape=(2, 2), reward_scale=0.01, **weights)
    agent, generator = create_agent(config, toy.SPEC, seed=0), torch.Generator().manual_seed(0)
    practice = toy.random_practice(2000, generator, demo=True, steps_to_success=0)
    demos = practice["reward"].nonzero()[:, 0]
    practice["reward"] *= 0
    for step in range(120):
        chosen = demos[torch.randint(len(demos), (8,), generator=generator)]
        agent.update(step, {key: value[chosen] for key, value in practice.items()})
    assert min(toy.skill(agent)) >= 0.9
