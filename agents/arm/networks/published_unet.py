"""The published attention: two U-Nets on colour and world coordinates."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.networks.unet import values_at
from armkit.agents.common.blocks import (
    ConvBlock,
    DenseBlock,
    channels_last,
    side_by_side,
    to_one_channel,
    upsampled,
)
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec
from armkit.helpers.observation import ObservationSpec


class TwinUNets(nn.Module):
    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        self.copies = nn.ModuleList(_UNet(config, spec.observation) for _ in range(2))
        self._stride = 2 ** len(config.qattention_filters)
        self._margin, self._window = _receptive_window(len(config.qattention_filters))
        # A norm lets every pixel affect every other, and uneven halving shifts the upsampling grid.
        shape = spec.observation.image_shape
        self._local = not config.qattention_norm and all(size % self._stride == 0 for size in shape)

    def forward(self, view: View) -> Tensor:
        image = channels_last(torch.cat([view.rgb, view.cloud], 1))
        return torch.cat([unet(image, view.goal).contiguous() for unet in self.copies], 1)

    def at(self, view: View, pixel: Tensor) -> Tensor:
        """Both Q values (B, 2) at one pixel, from only the part of the image that can affect it."""
        if not self._local:
            return values_at(self(view), pixel)
        spans = []
        for axis, size in enumerate(view.rgb.shape[2:]):
            window = min(self._window, size)
            start = (pixel[:, axis, None] // self._stride * self._stride - self._margin).clamp(
                0, size - window
            )
            spans.append(start + torch.arange(window, device=pixel.device))
        corner = torch.stack([span[:, 0] for span in spans], 1)
        return values_at(self(view.take(*spans)), pixel - corner)


def _receptive_window(levels: int) -> tuple[int, int]:
    """The margin before an aligned cell of 2^levels pixels, and the aligned size, that hold all it sees."""
    stride = 2**levels
    first, last = -1, stride
    for _ in range(levels):
        first, last = (first - 3) // 2 - 2, (last + 3) // 2 + 2
    for _ in range(levels):
        first, last = 2 * first - 2, 2 * last + 2
    margin = math.ceil((2 - first) / stride) * stride
    return margin, margin + math.ceil((last + 3) / stride) * stride


class _UNet(nn.Module):
    def __init__(self, config: ArmConfig, spec: ObservationSpec) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, kernel: int = 5, stride: int = 1) -> ConvBlock:
            return ConvBlock(
                inputs, outputs, kernel, config.activation, stride=stride, norm=config.qattention_norm
            )

        filters, channels = config.qattention_filters, 3 * spec.timesteps
        self.rgb, self.cloud, self.fuse = block(channels, 8), block(channels, 8), block(16, 8, kernel=1)
        self.down = nn.ModuleList(block(a, b, stride=2) for a, b in zip((8, *filters), filters, strict=False))
        self.before_up, self.after_up = nn.ModuleList(), nn.ModuleList()
        below = 0
        for width in reversed(filters):
            self.before_up.append(block(width + below, width))
            self.after_up.append(block(width, width))
            below = width
        self.head = ConvBlock(below, 1, 3)
        self.goal_films = nn.ModuleList(
            DenseBlock(spec.goal_size, 2 * width) for width in (filters if spec.goal_size else ())
        )

    def forward(self, rgb_and_cloud: Tensor, goal: Tensor | None = None) -> Tensor:
        levels = [self.fuse(side_by_side(self.rgb, self.cloud, rgb_and_cloud))]
        for level, down in enumerate(self.down):
            x = down(levels[-1])
            if goal is not None:
                gain, shift = self.goal_films[level](goal)[:, :, None, None].chunk(2, 1)
                x = x * (1 + gain) + shift
            levels.append(x)
        below: list[Tensor] = []
        for before, after in zip(self.before_up, self.after_up, strict=True):
            x = before(torch.cat([levels.pop(), *below], 1))
            below = [upsampled(cast(ConvBlock, after), x, levels[-1].shape[2:])]
        return to_one_channel(self.head, below[0])
