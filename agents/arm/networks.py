"""The attention's U-Nets, and what the update needs of any actor and critics.

The names of their attributes are the keys of saved weights.
"""

import math
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.common.blocks import (
    ConvBlock,
    DenseBlock,
    channels_last,
    side_by_side,
    to_one_channel,
    upsampled,
)
from armkit.agents.common.inputs import Pixels, Proprioception, View, headroom
from armkit.agents.common.scene import standing_out, steady_colours
from armkit.agents.protocol import AgentSpec
from armkit.helpers.observation import ObservationSpec

_NEAR_GRIPPER = 0.12
"""Metres."""

# Attention: two Q values (B, 2, H, W) for looking at each pixel.


def values_at(maps: Tensor, pixel: Tensor) -> Tensor:
    """The first two maps (B, n, H, W) at one (row, column) each."""
    index = pixel[:, 0] * maps.shape[3] + pixel[:, 1]
    return pick(maps[:, :2].flatten(2), index[:, None, None].expand(-1, 2, 1))


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Values (B, n, pixels) at one index (B, n, 1) each, as (B, n)."""
    if not torch.compiler.is_compiling():
        return values.gather(2, index)[:, :, 0]
    # Torch 2.6 fails to generate CPU code for the gradient of that gather.
    return values.where(torch.arange(values.shape[2], device=values.device) == index, 0).sum(2)


class TwinUNets(nn.Module):
    """The published network."""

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


class CompactUNet(nn.Module):
    """One trunk with two heads. No layer runs at full size: the head predicts 2x2 pixels at a time."""

    _RELATIVE = False

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> ConvBlock:
            norm = config.qattention_norm
            return ConvBlock(
                inputs, outputs, kernel, config.activation, stride=stride, norm=norm, padding="zeros"
            )

        self._spec, self._state = spec, Proprioception(spec.observation, self._RELATIVE, config.include_time)
        filters = config.qattention_filters
        self.down = nn.ModuleList(
            block(a, b, stride=2) for a, b in zip((self._channels, *filters), filters, strict=False)
        )
        self.state_biases = nn.ModuleList(DenseBlock(self._state.size, width) for width in filters)
        self.middle = block(filters[-1], filters[-1])
        self.narrow = nn.ModuleList(block(a, b, kernel=1) for a, b in zip(filters[1:], filters, strict=False))
        self.up = nn.ModuleList(block(width, width) for width in filters[:-1])
        self.head = ConvBlock(filters[0], 2 * 4, 1, padding="zeros", gain=0.1)
        self.pixels = Pixels(spec)

    @property
    def _channels(self) -> int:
        return 6 * self._spec.observation.timesteps

    def forward(self, view: View) -> Tensor:
        return self._unet(self.pixels(view), self._state(view))

    def _unet(self, image: Tensor, state: Tensor) -> Tensor:
        x, levels = image, []
        for down, bias in zip(self.down, self.state_biases, strict=True):
            x = down(x) + bias(state)[:, :, None, None]
            levels.append(x)
        x = self.middle(x)
        for level in reversed(range(len(self.up))):
            skip = levels[level]
            x = self.up[level](skip + functional.interpolate(self.narrow[level](x), skip.shape[2:]))
        height, width = image.shape[2:]
        return functional.pixel_shuffle(self.head(x).contiguous(), 2)[:, :, :height, :width]

    def at(self, view: View, pixel: Tensor) -> Tensor:
        return values_at(self(view), pixel)


class ReliefUNet(CompactUNet):
    """Sees heights above the table, and no other coordinate. Each pixel's value starts from that pixel alone.

    From a few demos a U-Net knows an object by where it stood and what stood near it. So the pixels' own
    values are cloned by themselves too, and the U-Net adds only what colour and height cannot tell.
    """

    _RELATIVE = True

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__(config, spec)
        width = config.qattention_filters[0]
        self.own_features = DenseBlock(self._channels, width)
        self.own_weights = nn.Sequential(
            DenseBlock(self._state.size, 2 * width, config.activation),
            DenseBlock(2 * width, 2 * width, gain=0.3),
        )

    @property
    def _channels(self) -> int:
        return 7 * self._spec.observation.timesteps + 2 * self._spec.observation.include_pose

    def forward(self, view: View) -> Tensor:
        """Both Q values and, in training, the pixels' own as a third map."""
        image, state, first = self._image(view), self._state(view), self.own_features.linear
        shift, weight = self.own_weights(state).chunk(2, 1)
        own = _PixelValues.apply(image.flatten(2), first.weight, shift + first.bias, 0.3 * weight)
        own = own.unflatten(2, image.shape[2:])
        q = self._unet(channels_last(image), state) + own
        return torch.cat([q, own], 1) if self.training else q

    def _image(self, view: View) -> Tensor:
        inside = view.inside(self._spec.scene_bounds)
        relief = view.relief.mul_(inside)
        raised = standing_out(relief)
        colours = steady_colours(view.rgb, raised, inside)
        height = relief.div_(0.15).clamp_(-2, 2 * headroom(self._spec.observation))
        channels = [colours, raised, height, inside, (~view.valid).float()]
        if self._spec.observation.include_pose:
            # How near each point is to the gripper: horizontally, and in space.
            x, y, z = (view.cloud[:, -3:] - view.low_dim[:, 1:4, None, None]).split(1, 1)
            across = (x * x).addcmul_(y, y)
            channels += [
                square.mul(-1 / _NEAR_GRIPPER**2).add_(1).relu_().square_().mul_(inside[:, -1:]).mul_(2)
                for square in (across, across.addcmul(z, z))
            ]
        return torch.cat(channels, 1)


class _PixelValues(torch.autograd.Function):
    """`output @ relu(matrix @ pixels + bias)` for pixels (B, C, N), with each sample's own bias and output.

    Autograd would make a gradient for every feature of every pixel. The parameters' need only sums of those.
    """

    @staticmethod
    def forward(context: Any, pixels: Tensor, matrix: Tensor, bias: Tensor, output: Tensor) -> Tensor:
        features = torch.baddbmm(bias[:, :, None], matrix.expand(len(pixels), -1, -1), pixels).relu_()
        values = output[:, None] @ features
        context.save_for_backward(pixels, features.sign_(), matrix, bias, output)
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pixels, active, matrix, bias, output = context.saved_tensors
        by_channel = (active @ (pixels * gradient).to(active.dtype).mT).float()
        by_feature = (gradient @ active.mT)[:, 0].float()
        of_output = (by_channel * matrix).sum(2) + by_feature * bias
        return None, (by_channel * output[:, :, None]).sum(0), by_feature * output, of_output


# What the SAC update needs of an actor and its critics, whatever their layers.


class PoseDistribution(Protocol):
    """What an actor returns."""

    def mode(self) -> Tensor:
        """The action (B, 8) without noise."""

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Differentiable actions (B, 8) and log-probabilities (B,), from standard normal noise (B, 8)."""

    @property
    def position(self) -> Tensor:
        """That action's (B, 3)."""

    @property
    def gripper_logit(self) -> Tensor:
        """(B,): above 0 for open."""

    def radians_from(self, quat_xyzw: Tensor) -> Tensor:
        """How far (B,) its rotation is from these."""


class Values(NamedTuple):
    """What the twin critics return."""

    value: Tensor
    """(B, 2, pixels); a critic without confidence has one pixel."""
    confidence_logit: Tensor | None
