"""The contract of every method: it composes, learns, repeats under a seed, and survives save and load."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from armkit.agents.common.compute import Compute
from armkit.agents.methods import built_in, create_agent
from armkit.conf.compose import compose_config
from armkit.helpers.errors import ArmkitError
from tests.agents import toy
from tests.agents.arm.test_agent import through_a_file, whole_state

ARM = ["method.crop_shape=[2,2]", "method.crop_jitter=0", "method.augment_pixels=0"]
VOXELS = ["method.voxel_sizes=[4,4]", "method.bounds_offset=[0.04]", "method.filters=[8,8]"]
SMALL = {"ARM": ARM, "BC": ARM, "C2FARM": VOXELS, "QTE": VOXELS, "SAC": [], "TD3": []}
SPEC = replace(toy.SPEC, scene_bounds=(-0.005, -0.005, 0.72, 0.115, 0.115, 0.84))

pytestmark = pytest.mark.parametrize("method", SMALL)


def new_agent(method, recipe="fast", seed=0, **options):
    still = ["method.augment_shift=0", "method.augment_yaw=0", "method.augment_looks=false"]
    small = SMALL[method] and [*SMALL[method], *still]
    config = compose_config([f"method={method}", f"recipe={recipe}", *small]).method
    assert config.name == method
    return create_agent(config, SPEC, seed=seed, **options)


def demos(step, **changes):
    """Each goes to the middle of the red square."""
    batch = toy.random_practice(8, torch.Generator().manual_seed(step), demo=True, reward=100.0, **changes)
    pixel = (batch["front_rgb"][:, 0, 0] == 255).nonzero()[:, 1:].view(8, -1, 2)[:, 0] + 3
    batch["front_pixel_coord"] = pixel[:, None]
    batch["action"] = torch.cat([pixel / 100, torch.tensor([toy.GOAL, 0, 1, 0, 0, 1]).expand(8, -1)], 1)
    return batch


def train(agent, steps, **changes):
    for step in steps:
        agent.update(step, demos(step, **changes))
    return agent


def actions(agent, batch):
    return np.stack([agent.act({key: value[[i]] for key, value in batch.items()}).action for i in range(8)])


def test_no_built_in_method_is_left_out(method):
    assert set(built_in()) == set(SMALL)


def test_it_learns_where_to_go(method):
    if not SMALL[method]:
        pytest.skip("it clones nothing, so tests/agents/baselines teaches it by reward")

    def successes(agent):
        unseen = demos(999)
        action, wanted = actions(agent, unseen), unseen["action"].numpy()
        near = np.linalg.norm(action[:, :3] - wanted[:, :3], axis=1) < 0.025
        return (near & (np.abs(action[:, 4]) > 0.98) & (action[:, 7] > 0.5)).sum()

    agent = new_agent(method)
    assert successes(agent) <= 2
    # The squares are flat, and a voxel dims what is level with the table.
    assert successes(train(agent, range(400 if SMALL[method] is VOXELS else 120))) >= 7


@pytest.mark.parametrize("recipe", toy.RECIPES)
def test_it_repeats_under_a_seed_and_continues_exactly_after_save_and_load(method, recipe):
    first = train(new_agent(method, recipe), [0], terminal=False)
    again, other = train(new_agent(method, recipe), [0], terminal=False), new_agent(method, recipe, seed=1)
    torch.testing.assert_close(whole_state(again), whole_state(first), rtol=0, atol=0)

    assert not np.array_equal(actions(other, demos(9)), actions(first, demos(9)))
    other.load_policy_state(through_a_file(first.policy_state()))
    assert np.array_equal(actions(other, demos(9)), actions(first, demos(9)))

    resumed = new_agent(method, recipe)
    resumed.load_policy_state(through_a_file(first.policy_state()))
    resumed.load_training_state(through_a_file(first.training_state()))
    states = (whole_state(train(agent, [1], terminal=False)) for agent in (resumed, first))
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", toy.RECIPES)
def test_its_policy_is_a_module_with_no_state_and_only_the_weights_that_act(method, recipe):
    trained, agent = (
        train(new_agent(method, recipe), [0]),
        new_agent(method, recipe, compute=Compute(acts_only=True)),
    )
    agent.load_policy_state(trained.policy_state())
    policy, batch = agent._agent.policy, demos(9)

    def attributes():
        return [{name: id(value) for name, value in vars(each).items()} for each in policy.modules()]

    before, together = attributes(), policy(agent._prepare(batch)).action
    assert attributes() == before
    torch.testing.assert_close(
        policy.state_dict(), trained.policy_state(), rtol=0, atol=0, check_stride=False
    )
    np.testing.assert_allclose(together.detach(), actions(trained, batch), atol=1e-4)
    with pytest.raises(ArmkitError, match="only to act"):
        agent.update(0, batch)
