"""The layers of SAC and TD3. The names of their attributes are the keys of saved weights."""

import math
from collections import OrderedDict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.common.blocks import ConvBlock, DenseBlock, channels_last
from armkit.agents.common.compute import Compute
from armkit.agents.common.config import Activation
from armkit.agents.common.view import Pixels, View
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.observation import ObservationSpec

CHANNELS, CODE = 32, 50
_LEVELS, _WIDTH = 3, 256


class Features(NamedTuple):
    maps: Tensor
    view: View
    """For its proprioception and goal."""


class Convolutions(nn.Sequential):
    """Each halves the image. They are the only layers here that can bear bfloat16."""

    pixels: Pixels

    def __init__(self, spec: AgentSpec, activation: Activation, compute: Compute) -> None:
        inputs = (_image_channels(spec.observation), *[CHANNELS] * (_LEVELS - 1))
        blocks = {str(i): ConvBlock(each, CHANNELS, 3, activation, stride=2) for i, each in enumerate(inputs)}
        super().__init__(OrderedDict(pixels=Pixels(spec, len(spec.observation.cameras)), **blocks))
        self._compute = compute

    def forward(self, view: View) -> Features:
        with self._compute.reduced_precision(view.rgb.device):
            return Features(super().forward(view).float(), view)


class Code(nn.Sequential):
    """Feature maps to a few layer-normed numbers."""

    def __init__(self, spec: ObservationSpec) -> None:
        features = CHANNELS * math.prod(_shapes(spec)[-1])
        super().__init__(nn.Flatten(), DenseBlock(features, CODE, "tanh", layer_norm=True))


class Decoder(nn.Module):
    def __init__(self, spec: ObservationSpec, activation: Activation) -> None:
        super().__init__()
        self._image, *self._halved = _shapes(spec)
        self.dense = DenseBlock(CODE, CHANNELS * math.prod(self._halved[-1]), activation)
        self.up = nn.ModuleList(ConvBlock(CHANNELS, CHANNELS, 3, activation) for _ in self._halved[1:])
        self.head = ConvBlock(CHANNELS, 4 * _image_channels(spec), 3)

    def forward(self, code: Tensor) -> Tensor:
        x = channels_last(self.dense(code).unflatten(1, (CHANNELS, *self._halved[-1])))
        for block, shape in zip(self.up, reversed(self._halved[:-1]), strict=True):
            x = block(functional.interpolate(x, shape))
        # No layer runs at full size: the head gives 2x2 pixels at a time.
        return functional.pixel_shuffle(self.head(x), 2)[:, :, : self._image[0], : self._image[1]]


class Head(nn.Module):
    """From some numbers, and the view's proprioception and any goal."""

    def __init__(self, inputs: int, outputs: int, spec: ObservationSpec, activation: Activation) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            DenseBlock(inputs + spec.low_dim_size + spec.goal_size, _WIDTH, activation),
            DenseBlock(_WIDTH, _WIDTH, activation, layer_norm=True),
            DenseBlock(_WIDTH, outputs, gain=0.1),
        )

    def forward(self, view: View, *features: Tensor) -> Tensor:
        return self.layers(torch.cat([*features, view.with_goal(view.low_dim)], 1))


def scaled(action: Tensor, bounds: Tensor) -> Tensor:
    """As the critics take it: from -1 to 1 within the bounds."""
    return 2 * (action - bounds[0]) / (bounds[1] - bounds[0]) - 1


def view_of(batch: Batch, spec: AgentSpec, suffix: str = "") -> View:
    """All cameras as further channels of one image."""
    return View.of(batch, spec, suffix, axis=1, timed=True)


def _image_channels(spec: ObservationSpec) -> int:
    return 6 * spec.timesteps * len(spec.cameras)


def _shapes(spec: ObservationSpec) -> list[tuple[int, int]]:
    """Of the image, and after each convolution."""
    height, width = spec.image_shape
    return [(math.ceil(height / 2**level), math.ceil(width / 2**level)) for level in range(_LEVELS + 1)]
