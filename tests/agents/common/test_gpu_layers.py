"""The forms that a GPU is given compute what the usual layers do. That can be checked on a CPU."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from armkit.agents.common import blocks, gpu_layers
from armkit.agents.common.compute import Compute
from tests.agents.common.test_compute import assert_agree, one_update

channels, sides = st.sampled_from([1, 3, 8, 16, 40, 64]), st.integers(1, 18)


def assert_same_with_gradients(ours, usual, leaves):
    weights = torch.randn_like(usual)
    torch.testing.assert_close(
        *((each, torch.autograd.grad((each * weights).sum(), leaves)) for each in (ours, usual))
    )


@given(channels, channels, st.sampled_from([1, 3, 5]), st.sampled_from([1, 2]), sides, sides)
def test_a_convolution_of_runs_of_pixels(inputs, outputs, kernel, stride, height, width):
    torch.manual_seed(0)
    shapes = [(2, inputs, height, width), (outputs, inputs, kernel, kernel), (outputs,)]
    image, weight, bias = leaves = [torch.randn(each).double().requires_grad_() for each in shapes]
    usual = functional.conv2d(functional.pad(image, [kernel // 2] * 4, "replicate"), weight, bias, stride)
    assert_same_with_gradients(gpu_layers.convolve(image, weight, bias, stride), usual, leaves)


@pytest.mark.parametrize("norm", [None, "layer", "group"])
def test_a_block_on_a_doubled_image(norm, monkeypatch):
    torch.manual_seed(0)
    block, image = blocks.ConvBlock(3, 8, 5, norm=norm).double(), torch.randn(2, 3, 5, 7).double()
    for parameter in block.parameters():
        parameter.data.normal_()
    usual = block(functional.interpolate(image.requires_grad_(), scale_factor=2, mode="bilinear"))
    monkeypatch.setattr(blocks, "_on_gpu", lambda image: True)
    ours = blocks.upsampled(block, image, usual.shape[2:])
    assert_same_with_gradients(ours, usual, [image, *block.parameters()])


def test_a_whole_published_update(monkeypatch):
    usual = one_update("paper", Compute())
    monkeypatch.setattr(blocks, "_on_gpu", lambda image: True)
    assert_agree(one_update("paper", Compute()), usual, 1e-3)
