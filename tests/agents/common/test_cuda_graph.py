"""A recorded update is the usual one, whatever changes from one update to the next."""

from dataclasses import replace

import pytest
import torch

from armkit.agents.common.compute import Compute
from armkit.agents.methods import create_agent
from armkit.conf.compose import compose_config
from benchmarks.update import paper_spec, random_batch
from tests.agents import toy
from tests.agents.common.test_compute import assert_agree, mixed_batch, needs_gpu

SETTINGS = [
    "method=ARM",
    "method=ARM method.learn_from_reward=true method.actor_q_start=4 method.alpha_auto_tune=true",
    "method=ARM recipe=paper method.qattention_norm=batch method.crop_jitter=2 framework.micro_batch=4",
    "method=BC recipe=paper rlbench.cameras=[front,wrist] method.q_conf=false",
    "method=C2FARM",
    (
        "method=QTE recipe=paper method.voxel_sizes=[8,8] method.image_crop_size=16 "
        "method.tree_during_update=true"
    ),
]


def agent_and_batches(words, device, **changes):
    sizes = ["rlbench.camera_resolution=[32,32]", "method.lr_decay_updates=6"]
    config = compose_config([*sizes, *words.split()])
    spec = replace(paper_spec(), observation=config.observation_spec)

    def batch(step, count=6):
        whole = {key: value[step : step + count] for key, value in random_batch(20, 32).items()}
        whole |= {
            key.replace("front", "wrist"): value.flip(0) for key, value in whole.items() if "front" in key
        }
        for key in ("low_dim_state", "low_dim_state_tp1"):
            whole[key] = whole[key].repeat(1, 1, 3)[:, :, : spec.observation.low_dim_size]
        whole["action"][:, 3:7] /= whole["action"][:, 3:7].norm(dim=1, keepdim=True)
        whole |= {"demo": torch.arange(count) % 2 == 0, "steps_to_success": torch.arange(count)}
        return {key: value.to(device) for key, value in whole.items()}

    compute = replace(config.framework.compute, precision="float32", **changes)
    return create_agent(config.method, spec, device=device, compute=compute), batch


def copy_state(source, agent):
    agent.load_policy_state(source.policy_state())
    agent.load_training_state(source.training_state())


def assert_moved_alike(before, *agents):
    """As a whole, since Adam makes full steps of gradients that are only rounding."""
    ours, expected = (
        torch.cat([(value - before[key]).flatten() for key, value in agent.policy_state().items()])
        for agent in agents
    )
    assert (ours - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize("words", SETTINGS)
def test_an_update_reads_no_value_and_can_take_its_number_as_a_tensor(words):
    agent, batch = agent_and_batches(words, "meta")
    assert {value.device.type for value in agent.update(0, batch(0)).values()} == {"meta"}
    (usual, batch), (agent, _) = (agent_and_batches(words, "cpu") for _ in range(2))
    before = usual.policy_state()
    for step in (3, 60):
        agent._agent._noise.start(step)
        outputs = agent._agent._update(torch.tensor(step), agent._prepare(batch(0)))
        assert_agree(outputs, usual.update(step, batch(0)), 1e-3)
    assert_moved_alike(before, agent, usual)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("words", SETTINGS)
def test_recorded_updates_follow_the_step_the_batch_and_loaded_state(words):
    (recorded, batch), (usual, _) = (agent_and_batches(words, "cuda", cuda_graph=on) for on in (True, False))
    kept = []
    for step in range(14):
        if step == 6:
            copy_state(usual, recorded)
        # Otherwise rounding would make them drift apart.
        copy_state(recorded, usual)
        before, sample = recorded.policy_state(), batch(step, 6 if step < 10 else 5)
        kept.append([agent.update(step, sample) for agent in (recorded, usual)])
        assert_moved_alike(before, recorded, usual)
        assert recorded.pictures()
    assert recorded._recording._runs == 4
    for ours, expected in kept:
        assert_agree(ours, expected, 0.02)


@pytest.mark.gpu
@needs_gpu
def test_the_published_update_on_a_gpu_is_that_on_a_cpu():
    config, exact = toy.config_for("paper"), Compute(precision="float32")
    on_cpu, on_gpu = (create_agent(config, toy.SPEC, device=each, compute=exact) for each in ("cpu", "cuda"))
    for step in range(4):  # The attention alone, since the others' noise differs by device.
        expected = {
            key: value for key, value in on_cpu.update(step, mixed_batch()).items() if "attention" in key
        }
        assert_agree(
            {key: value.cpu() for key, value in on_gpu.update(step, mixed_batch()).items()}, expected, 2e-3
        )
