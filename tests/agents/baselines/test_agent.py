from dataclasses import replace

import pytest
import torch

from armkit.agents.common.compute import Compute
from armkit.agents.methods import create_agent
from armkit.conf.compose import compose_config
from armkit.helpers.observation import ObservationSpec
from tests.agents import toy
from tests.agents.arm.test_agent import whole_state

SPEC = replace(toy.SPEC, scene_bounds=(-0.005, -0.005, 0.6, 0.115, 0.115, 0.9))
MIDDLE = 0.75

pytestmark = pytest.mark.parametrize("method", ["SAC", "TD3"])


def new_agent(method, *settings, spec=SPEC, **options):
    return create_agent(compose_config([f"method={method}", *settings]).method, spec, **options)


def red_or_blue(count, step, **changes):
    """Random actions in scenes of one square. It pays to go up if that is red, and down if it is blue."""
    generator = torch.Generator().manual_seed(step)
    batch, is_red = toy.random_practice(count, generator), torch.rand(count, generator=generator) < 0.5
    rgb = batch["front_rgb"]
    square = rgb[:, :, :1] == 255
    colour = 255 * torch.stack([is_red, torch.zeros_like(is_red), ~is_red], 1).view(-1, 1, 3, 1, 1).byte()
    batch["front_rgb"] = batch["front_rgb_tp1"] = colour.where(square, 60)
    batch["reward"] = 100.0 * ((batch["action"][:, 2] > MIDDLE) == is_red)
    return batch | {key: torch.as_tensor(value).expand(count) for key, value in changes.items()}, is_red


def trained(agent, updates, **changes):
    for step in range(updates):
        metrics = agent.update(step, red_or_blue(32, step, **changes)[0])
    return agent, metrics


def skill(agent):
    batch, is_red = red_or_blue(40, 999)
    heights = [agent.act({key: value[[i]] for key, value in batch.items()}).action[2] for i in range(40)]
    return ((torch.tensor(heights) > MIDDLE) == is_red).float().mean()


def test_reward_alone_teaches_it_to_act_on_what_it_sees(method):
    assert skill(trained(new_agent(method), 120)[0]) >= 0.9
    # Nothing is cloned, so with no reward even demos teach nothing.
    assert skill(trained(new_agent(method), 40, reward=0.0, demo=True)[0]) <= 0.7


def test_a_time_out_bootstraps_and_a_true_end_does_not(method):
    def target(**ending):
        return trained(new_agent(method), 1, reward=1.0, **ending)[1]["critic/target"]

    assert target(terminal=True, timeout=False) == 1
    assert target(terminal=True, timeout=True) == target(terminal=False) != 1


def test_the_actor_and_the_targets_move_at_every_second_update(method):
    def moved(step):
        agent = new_agent(method)
        before = whole_state(agent)
        agent.update(step, red_or_blue(4, 0)[0])
        after = whole_state(agent)
        return {key.partition(".")[0] for key in before if not torch.equal(before[key], after[key])}

    always = {"SAC": {"critic", "encoder", "decoder"}, "TD3": {"critic"}}[method]
    others = {"SAC": {"encoder_target", "log_alpha"}, "TD3": {"actor_target"}}[method]
    assert (moved(1), moved(2)) == (always, always | others | {"actor", "critic_target"})


def test_micro_batches_give_the_whole_batch_s_losses(method):
    whole, split = (
        trained(new_agent(method, compute=Compute(micro_batch=size)), 3, terminal=False)[1]
        for size in (32, 5)
    )
    torch.testing.assert_close(split, whole, rtol=1e-2, atol=1e-3)


def test_it_takes_any_cameras_history_and_image_size_and_explores_within_its_bounds(method):
    shown = ObservationSpec(cameras=("front", "wrist"), resolution=(11, 7), timesteps=2)
    batch = red_or_blue(4, 0)[0]
    for key in [key for key in batch if "rgb" in key or "cloud" in key]:
        batch[key] = batch[key.replace("front", "wrist")] = batch[key][..., :7, :11].repeat(1, 2, 1, 1, 1)
    for reach, (low, high) in {"demos": (0.68, 0.82), "scene": (0.6, 0.9)}.items():
        agent = new_agent(method, f"method.action_bounds={reach}", spec=replace(SPEC, observation=shown))
        agent.update(0, batch)
        state, first = agent.policy_state(), {key: value[:1] for key, value in batch.items()}
        assert agent.act(first, generator=torch.Generator()).action[2] != agent.act(first).action[2]
        for bias, height in ((-50.0, low), (50.0, high)):
            state["actor.head.layers.2.linear.bias"][2] = bias
            agent.load_policy_state(state)
            assert agent.act(first).action[2] == pytest.approx(height)
