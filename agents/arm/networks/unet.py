"""The default attention: a small U-Net on colour and height above the table."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.common.blocks import ConvBlock, DenseBlock, channels_last, pick
from armkit.agents.common.proprioception import Proprioception
from armkit.agents.common.scene import bare_table, foreground_mask, height_range, normalised_colours
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec
from armkit.helpers.spaces import ArmState

_NEAR_GRIPPER = 0.12
"""Metres."""


def values_at(maps: Tensor, pixel: Tensor) -> Tensor:
    """The first two maps (B, n, H, W) at one (row, column) each."""
    index = pixel[:, 0] * maps.shape[3] + pixel[:, 1]
    return pick(maps[:, :2].flatten(2), index[:, None, None].expand(-1, 2, 1))


class SmallUNet(nn.Module):
    """One trunk with two heads. No layer runs at full size: the head predicts 2x2 pixels at a time."""

    def __init__(self, config: ArmConfig, spec: AgentSpec, channels: int, *, relative: bool) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> ConvBlock:
            norm = config.qattention_norm
            return ConvBlock(
                inputs, outputs, kernel, config.activation, stride=stride, norm=norm, padding="zeros"
            )

        self._spec, self.state = spec, Proprioception(spec.observation, relative, config.include_time)
        filters = config.qattention_filters
        self.down = nn.ModuleList(
            block(a, b, stride=2) for a, b in zip((channels, *filters), filters, strict=False)
        )
        self.state_biases = nn.ModuleList(DenseBlock(self.state.size, width) for width in filters)
        self.middle = block(filters[-1], filters[-1])
        self.narrow = nn.ModuleList(block(a, b, kernel=1) for a, b in zip(filters[1:], filters, strict=False))
        self.up = nn.ModuleList(block(width, width) for width in filters[:-1])
        self.head = ConvBlock(filters[0], 2 * 4, 1, padding="zeros", gain=0.1)

    def unet(self, image: Tensor, state: Tensor) -> Tensor:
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


class HeightUNet(SmallUNet):
    """Sees heights above the table, and no other coordinate. Each pixel's value starts from that pixel alone.

    From a few demos, a U-Net would know an object by where it stood and what stood near it. So the per-pixel
    values get a cloning loss of their own, and the U-Net adds only what colour and height cannot tell.
    """

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        channels = 7 * spec.observation.timesteps + 2 * spec.observation.include_pose
        super().__init__(config, spec, channels, relative=True)
        width, self._sees_marks = config.qattention_filters[0], config.sees_marks
        self.own_features = DenseBlock(channels, width)
        self.own_weights = nn.Sequential(
            DenseBlock(self.state.size, 2 * width, config.activation),
            DenseBlock(2 * width, 2 * width, gain=0.3),
        )

    def forward(self, view: View) -> Tensor:
        """Both Q maps, and a third of the values that each pixel gives by itself."""
        image, state, first = self._image(view), self.state(view), self.own_features.linear
        shift, weight = self.own_weights(state).chunk(2, 1)
        own = _PixelValues.apply(image.flatten(2), first.weight, shift + first.bias, 0.3 * weight)
        own = own.unflatten(2, image.shape[2:])
        q = self.unet(channels_last(image), state) + own
        return torch.cat([q, own], 1)

    def _image(self, view: View) -> Tensor:
        inside = view.inside(self._spec.scene_bounds)
        heights = view.heights.mul_(inside)
        foreground = foreground_mask(heights)
        bright = foreground
        if self._sees_marks:  # Torch cannot compile the view's cached property.
            bright = torch.maximum(foreground, 1 - bare_table(view.rgb, view.heights, view.valid))
        colours = normalised_colours(view.rgb, bright, inside)
        height = heights.div_(0.15).clamp_(-2, 2 * height_range(self._spec.observation))
        channels = [colours, foreground, height, inside, (~view.valid).float()]
        if self._spec.observation.include_pose:
            # How near each point is to the gripper: horizontally, and in space.
            gripper = ArmState.of(view.low_dim).position
            x, y, z = (view.cloud[:, -3:] - gripper[:, :, None, None]).split(1, 1)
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
