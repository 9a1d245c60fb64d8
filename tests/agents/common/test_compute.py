"""The fast update computes what the plain one does, however it is split, compiled or placed."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.networks.published_unet import TwinUNets
from armkit.agents.arm.networks.unet import values_at
from armkit.agents.common.blocks import ConvBlock, channels_last
from armkit.agents.common.compute import Compute
from armkit.agents.common.noise import Noise
from armkit.agents.methods import create_agent
from armkit.helpers.observation import ObservationSpec
from benchmarks.plain_arm import PlainArm
from benchmarks.update import paper_spec, random_batch
from tests.agents import toy

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def mixed_batch(device="cpu"):
    thirds = torch.arange(6) % 3
    batch = toy.random_practice(6, torch.Generator().manual_seed(0), terminal=thirds == 0, demo=thirds == 1)
    return {key: value.to(device) for key, value in batch.items()}


def one_update(recipe, compute, device="cpu", **changes):
    """The metrics, and the gradients as Adam's first moments hold them."""
    config = toy.config_for(recipe, actor_q_start=0, **changes)
    agent = create_agent(config, toy.SPEC, device=device, compute=compute)
    metrics = agent.update(0, mixed_batch(device))
    return metrics | {key: value for key, value in agent.training_state().items() if key.endswith("exp_avg")}


def assert_agree(ours, expected, tolerance):
    for key, value in expected.items():
        assert (ours[key] - value).norm() <= tolerance * value.norm() + 1e-6, key


@pytest.mark.parametrize("micro_batch", [None, 2])
def test_updates_match_the_plain_implementation(micro_batch, monkeypatch):
    spec, batch = paper_spec(80), random_batch(5, 80)
    batch["timeout"][4] = True
    noise = torch.randn(5, 8, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(Noise, "normal", lambda self, *shape: noise)
    agent = create_agent(ArmConfig(), spec, compute=Compute(micro_batch=micro_batch))
    start = {**agent.policy_state(), **agent.training_state()}
    plain = PlainArm(start, torch.tensor([spec.action_min, spec.action_max]))
    for step in range(2):
        assert_agree(agent.update(step, batch), plain.update(batch, noise, noise), 2e-3)
    end = {**agent.policy_state(), **agent.training_state()}
    moved = {key: end[key] - start[key] for key in start}
    assert_agree(moved, {key: plain.weights[key].detach() - start[key] for key in start}, 0.03)


@pytest.mark.parametrize(("filters", "size"), [((4,), 40), ((4, 4), 96), ((4, 4, 4), 176), ((4, 4), 94)])
def test_one_pixel_from_its_window_equals_the_whole_map_there(filters, size):
    torch.manual_seed(0)
    spec = replace(toy.SPEC, observation=ObservationSpec(resolution=(16, size)))
    network = TwinUNets(ArmConfig(qattention_filters=filters), spec).double()
    along = torch.tensor([0, 3, *range(size // 2 - 4, size // 2 + 4), size - 1])
    pixel, image = torch.stack([along, along % 16], 1), torch.randn(len(along), 3, size, 16).double()
    view = toy.view(image, -image, image[:, :1] > 0)
    with torch.no_grad():
        torch.testing.assert_close(
            network.at(view, pixel), values_at(network(view), pixel), rtol=0, atol=1e-12
        )


@pytest.mark.parametrize(("recipe", "changes"), [("fast", {}), ("paper", {"qattention_norm": "batch"})])
def test_micro_batches_give_the_whole_batchs_result(recipe, changes):
    whole, split = (one_update(recipe, Compute(micro_batch=size), **changes) for size in (6, 4))
    assert_agree(split, whole, 1e-3)


@pytest.mark.parametrize("recipe", toy.RECIPES)
def test_losses_trace_as_whole_graphs_and_agree_with_eager(recipe, trace_only):
    trace_only("aot_eager")
    assert_agree(one_update(recipe, Compute(compile=True)), one_update(recipe, Compute()), 1e-3)


@pytest.mark.skipif(shutil.which("g++") is None, reason="needs a C++ compiler")
def test_generated_code_trains_a_channels_last_block():
    torch.manual_seed(0)
    block, image = ConvBlock(4, 4, 5), channels_last(torch.randn(2, 4, 6, 6)).requires_grad_()
    eager, compiled = (
        torch.autograd.grad(run(image).square().sum(), image) for run in (block, torch.compile(block))
    )
    torch.testing.assert_close(compiled, eager, rtol=1e-4, atol=1e-4)


def test_a_traced_pixel_value_has_the_gradient_of_a_gather_without_one():
    maps, pixel = torch.arange(48.0).view(2, 2, 3, 4).requires_grad_(), torch.tensor([[0, 3], [2, 1]])

    def no_gather(graph, _):
        assert "gather" not in graph.code  # Torch 2.6 fails to generate code for its gradient.
        return graph

    eager, traced = (
        (value := run(maps, pixel), torch.autograd.grad(value.square().sum(), maps))
        for run in (values_at, torch.compile(values_at, backend=no_gather, fullgraph=True))
    )
    torch.testing.assert_close(traced, eager, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", toy.RECIPES)
def test_bf16_stays_close_to_float32(recipe):
    rough, exact = (one_update(recipe, Compute(precision=precision)) for precision in ("bf16", "float32"))
    assert rough["critic/q"] != exact["critic/q"]
    assert_agree(rough, {key: exact[key] for key in ("attention/loss", "critic/loss", "priority")}, 0.05)


@pytest.mark.parametrize("recipe", toy.RECIPES)
def test_an_update_stays_on_its_device_and_never_reads_a_value(recipe):
    # Meta tensors hold no data: reading one, or mixing it with a CPU tensor, is an error.
    agent = create_agent(toy.config_for(recipe, alpha_auto_tune=True), toy.SPEC, device="meta")
    assert {value.device.type for value in agent.update(0, mixed_batch("meta")).values()} == {"meta"}


def test_the_benchmark_needs_only_torch_numpy_and_pydantic():
    absent = ["cv2", "yaml", "hydra", "omegaconf", "mujoco", "gymnasium", "scipy", "safetensors", "rich"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); from benchmarks import update;"
        "print(sorted(update.updater('ours', 1, 'cpu', update.Compute())()))"
    )
    assert "critic/loss" in subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[3], text=True
    )


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("recipe", toy.RECIPES)
@pytest.mark.parametrize("compute", [Compute(), Compute(compile=True), Compute(compile=True, micro_batch=3)])
def test_on_a_gpu_updates_agree_with_float32_and_never_wait_for_it(recipe, compute):
    config, batch = toy.config_for(recipe), mixed_batch("cuda")
    agent = create_agent(config, toy.SPEC, device="cuda", compute=compute)
    exact = create_agent(config, toy.SPEC, device="cuda", compute=Compute(precision="float32"))
    for step in range(4):
        expected = exact.update(step, batch)
        assert_agree(agent.update(step, batch), {"attention/loss": expected["attention/loss"]}, 0.05)
    torch.cuda.set_sync_debug_mode("error")
    try:
        agent.update(4, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
