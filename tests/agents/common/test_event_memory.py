from dataclasses import replace

import pytest
import torch

from armkit import AgentSpec, create_agent
from armkit.agents.common.augmentation import move_scene
from armkit.agents.common.misses import with_misses
from armkit.agents.common.noise import Noise
from armkit.agents.common.view import View
from armkit.conf.compose import compose_config
from armkit.helpers.event_memory import COUNT_ONLY, SAME_PLACE, WITH_ORIGIN, Memory
from armkit.helpers.spaces import Action, ArmState
from tests.agents import toy

SPEC = replace(toy.SPEC, observation=replace(toy.SPEC.observation, include_pose=True))
UP, TAP, DOWN = [0.2, 0.1, 0.9], [0.2, 0.1, 0.8], [0.0, 1.0, 0.0, 0.0]


def presses(origin):
    """Many copies of an empty, closed hand that is about to make its third and last press."""
    state, action, memory = (
        torch.tensor(each).expand(400, -1)
        for each in ([0, *UP, *DOWN, 0, 0, 0], [*TAP, *DOWN, 0], [2.0, *origin])
    )
    cloud, ones = torch.zeros(400, 3, 1, 1), torch.ones(400)
    view = View(cloud, cloud, cloud[:, :1] == 0, state, 0.75 * ones, memory=memory)
    return toy.transitions(view, action=action, step=ones, steps_to_success=ones, td_weight=ones)


def came_from(batch):
    return ArmState.of(batch.view.low_dim).position + Memory.of(batch.view.memory).origin


def test_the_origin_turns_with_the_scene():
    batch = presses([0.1, 0.0, -0.1])
    batch = replace(batch, action=torch.cat(Action.of(batch.action)._replace(position=came_from(batch)), 1))
    moved = move_scene(batch, toy.config_for("object"), SPEC, Noise(0, 0, torch.device("cpu")))
    assert moved.view.memory[:, 2].std() > 0.02
    torch.testing.assert_close(came_from(moved), Action.of(moved.action).position)


def test_synthetic_misses_remember_what_real_ones_would():
    batch = presses([0.0, 0.0, -0.1])
    shown = with_misses(batch, SPEC.observation, Noise(0, 0, torch.device("cpu")))
    missed = (shown.action != batch.action).any(1)
    returned = ~missed & (shown.view.memory != batch.view.memory).any(1)
    assert missed.sum() > 50 and returned.sum() > 50
    assert (shown.view.memory[missed, 0] == 1).all() and (shown.view.memory[~missed, 0] == 2).all()
    assert (came_from(shown)[missed] - torch.tensor(UP)).abs().max() < 1e-6
    beside = (came_from(shown)[returned] - torch.tensor(TAP)).norm(dim=1)
    assert (beside > SAME_PLACE).float().mean() > 0.9 and beside.max() < 0.15


@pytest.mark.parametrize("size", [COUNT_ONLY, WITH_ORIGIN])
@pytest.mark.parametrize(
    "settings",
    [
        "rlbench.goals=true",
        "method.critic=sac",
        "method.critic=sac method.pose_network=conv method.crop_shape=[4,4]",
    ],
)
def test_every_network_learns_from_the_memory(settings, size):
    config = compose_config(f"rlbench.camera_resolution=[12,12] {settings}".split())
    seen = replace(config.observation_spec, memory_size=size)
    spec = AgentSpec(observation=seen, action_min=toy.SPEC.action_min, action_max=toy.SPEC.action_max)
    batch = toy.random_practice(4, torch.Generator().manual_seed(0), demo=True, terminal=False, goal_steps=1)
    state = torch.tensor([1, *UP, *DOWN, 0.04, 0.04, 0]).expand(4, 1, -1)
    batch |= {"low_dim_state": state, "low_dim_state_tp1": state}
    if seen.goal_size:
        batch["goal"] = torch.ones(4, seen.goal_size)
    outcomes = []
    for count in (5.0, 6.0):
        memory = torch.tensor([count, 0, 0, 0][:size]).expand(4, 1, -1)
        agent = create_agent(config.method, spec)
        outcomes.append(agent.update(0, batch | {"memory": memory, "memory_tp1": memory}))
    losses = [name for name in outcomes[0] if name.endswith("/loss")]
    assert losses and all(outcomes[0][name] != outcomes[1][name] for name in losses)
