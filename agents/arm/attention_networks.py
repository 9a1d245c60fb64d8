"""U-Nets that give two Q values (B, 2, H, W) for looking at each pixel."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents import proprioception, shortcuts
from armkit.agents.arm.config import ArmConfig
from armkit.agents.blocks import ConvBlock, DenseBlock, channels_last
from armkit.agents.protocol import AgentSpec
from armkit.agents.view import View


def values_at(maps: Tensor, pixel: Tensor) -> Tensor:
    """Maps (B, 2, H, W) at one (row, column) each."""
    index = pixel[:, 0] * maps.shape[3] + pixel[:, 1]
    return maps.flatten(2).gather(2, index[:, None, None].expand(-1, 2, 1))[:, :, 0]


class TwinUNets(nn.Module):
    """The published network."""

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        self.copies = nn.ModuleList(_UNet(config, 3 * spec.observation.timesteps) for _ in range(2))
        self._stride = 2 ** len(config.qattention_filters)
        self._margin, self._window = _receptive_window(len(config.qattention_filters))
        # A norm lets every pixel affect every other, and uneven halving shifts the upsampling grid.
        shape = spec.observation.image_shape
        self._local = not config.qattention_norm and all(size % self._stride == 0 for size in shape)

    def forward(self, view: View) -> Tensor:
        image = channels_last(torch.cat([view.rgb, view.cloud], 1))
        return torch.cat([unet(image).contiguous() for unet in self.copies], 1)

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
    def __init__(self, config: ArmConfig, channels: int) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, kernel: int = 5, stride: int = 1) -> ConvBlock:
            return ConvBlock(
                inputs, outputs, kernel, config.activation, stride=stride, norm=config.qattention_norm
            )

        filters = config.qattention_filters
        self.rgb, self.cloud, self.fuse = block(channels, 8), block(channels, 8), block(16, 8, kernel=1)
        self.down = nn.ModuleList(block(a, b, stride=2) for a, b in zip((8, *filters), filters, strict=False))
        self.before_up, self.after_up = nn.ModuleList(), nn.ModuleList()
        below = 0
        for width in reversed(filters):
            self.before_up.append(block(width + below, width))
            self.after_up.append(block(width, width))
            below = width
        self.head = ConvBlock(below, 1, 3)

    def forward(self, rgb_and_cloud: Tensor) -> Tensor:
        levels = [self.fuse(shortcuts.side_by_side(self.rgb, self.cloud, rgb_and_cloud))]
        for down in self.down:
            levels.append(down(levels[-1]))
        below: list[Tensor] = []
        for before, after in zip(self.before_up, self.after_up, strict=True):
            x = before(torch.cat([levels.pop(), *below], 1))
            below = [shortcuts.upsampled(cast(ConvBlock, after), x, levels[-1].shape[2:])]
        return shortcuts.to_one_channel(self.head, below[0])


class CompactUNet(nn.Module):
    """One trunk with two heads. No layer runs at full size: the head predicts 2x2 pixels at a time."""

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> ConvBlock:
            norm = config.qattention_norm
            return ConvBlock(
                inputs, outputs, kernel, config.activation, stride=stride, norm=norm, padding="zeros"
            )

        self._spec = spec.observation
        filters, frames = config.qattention_filters, spec.observation.timesteps
        self.down = nn.ModuleList(
            block(a, b, stride=2) for a, b in zip((6 * frames, *filters), filters, strict=False)
        )
        state_size = proprioception.encoded_size(self._spec)
        self.state_biases = nn.ModuleList(DenseBlock(state_size, width) for width in filters)
        self.middle = block(filters[-1], filters[-1])
        self.narrow = nn.ModuleList(block(a, b, kernel=1) for a, b in zip(filters[1:], filters, strict=False))
        self.up = nn.ModuleList(block(width, width) for width in filters[:-1])
        self.head = ConvBlock(filters[0], 2 * 4, 1, padding="zeros", gain=0.1)
        low, high = torch.tensor(spec.scene_bounds).view(2, 3).repeat(1, frames)[:, :, None, None]
        self.centre = nn.Buffer((low + high) / 2, persistent=False)
        self.half_size = nn.Buffer((high - low) / 2, persistent=False)

    def forward(self, view: View) -> Tensor:
        state = proprioception.encode(view.low_dim, self._spec)
        cloud = (view.cloud - self.centre).div_(self.half_size).clamp_(-1.0, 1.0)
        x = channels_last(torch.cat([view.rgb, cloud], 1))
        levels = []
        for down, bias in zip(self.down, self.state_biases, strict=True):
            x = down(x) + bias(state)[:, :, None, None]
            levels.append(x)
        x = self.middle(x)
        for level in reversed(range(len(self.up))):
            skip = levels[level]
            x = self.up[level](skip + functional.interpolate(self.narrow[level](x), skip.shape[2:]))
        height, width = view.rgb.shape[2:]
        return functional.pixel_shuffle(self.head(x).contiguous(), 2)[:, :, :height, :width]

    def at(self, view: View, pixel: Tensor) -> Tensor:
        return values_at(self(view), pixel)
