"""ARM's networks: the attention's U-Nets, then an encoder, actor and critics for each `pose_network`.

The names of their attributes are the keys of saved weights.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.common import rotations
from armkit.agents.common.blocks import (
    Activation,
    ConvBlock,
    DenseBlock,
    channels_last,
    side_by_side,
    to_one_channel,
    upsampled,
    with_tiled,
)
from armkit.agents.common.inputs import View, encode_proprioception, proprioception_size
from armkit.agents.protocol import AgentSpec
from armkit.helpers.observation import ACTION_SIZE

# Attention: two Q values (B, 2, H, W) for looking at each pixel.


def values_at(maps: Tensor, pixel: Tensor) -> Tensor:
    """Maps (B, 2, H, W) at one (row, column) each."""
    index = pixel[:, 0] * maps.shape[3] + pixel[:, 1]
    return pick(maps.flatten(2), index[:, None, None].expand(-1, 2, 1))


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Values (B, 2, pixels) at one index (B, 2, 1) each, as (B, 2)."""
    if not torch.compiler.is_compiling():
        return values.gather(2, index)[:, :, 0]
    # Torch 2.6 fails to generate CPU code for the gradient of that gather.
    return values.where(torch.arange(values.shape[2], device=values.device) == index, 0).sum(2)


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
        levels = [self.fuse(side_by_side(self.rgb, self.cloud, rgb_and_cloud))]
        for down in self.down:
            levels.append(down(levels[-1]))
        below: list[Tensor] = []
        for before, after in zip(self.before_up, self.after_up, strict=True):
            x = before(torch.cat([levels.pop(), *below], 1))
            below = [upsampled(cast(ConvBlock, after), x, levels[-1].shape[2:])]
        return to_one_channel(self.head, below[0])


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
        state_size = proprioception_size(self._spec)
        self.state_biases = nn.ModuleList(DenseBlock(state_size, width) for width in filters)
        self.middle = block(filters[-1], filters[-1])
        self.narrow = nn.ModuleList(block(a, b, kernel=1) for a, b in zip(filters[1:], filters, strict=False))
        self.up = nn.ModuleList(block(width, width) for width in filters[:-1])
        self.head = ConvBlock(filters[0], 2 * 4, 1, padding="zeros", gain=0.1)
        low, high = torch.tensor(spec.scene_bounds).view(2, 3).repeat(1, frames)[:, :, None, None]
        self.centre = nn.Buffer((low + high) / 2, persistent=False)
        self.half_size = nn.Buffer((high - low) / 2, persistent=False)

    def forward(self, view: View) -> Tensor:
        state = encode_proprioception(view.low_dim, self._spec)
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


# What the SAC update needs of an actor and its critics, whatever their layers.


class PoseDistribution(Protocol):
    """What an actor returns."""

    def mode(self) -> Tensor:
        """The action (B, 8) without noise."""

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Differentiable actions (B, 8) and log-probabilities (B,), from standard normal noise (B, 8)."""

    def gripper_error(self, is_open: Tensor) -> Tensor:
        """A cloning loss (B,) for the gripper."""


class Values(NamedTuple):
    """What the twin critics return."""

    value: Tensor
    """(B, 2, pixels); a critic without confidence has one pixel."""
    confidence_logit: Tensor | None


# pose_network=conv, as published: convolutions over the crop, in world coordinates.


class ConvFeatures(NamedTuple):
    image: Tensor
    low_dim: Tensor


class ConvEncoder(nn.Module):
    """Shared by actor and critics, and trained by the critic loss alone."""

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        channels = 3 * spec.observation.timesteps
        self.rgb = ConvBlock(channels, config.pose_width, 3, config.activation, norm="layer")
        self.cloud = ConvBlock(channels, config.pose_width, 3, config.activation, norm="layer")

    def forward(self, crop: View) -> ConvFeatures:
        image = torch.cat([self.rgb(channels_last(crop.rgb)), self.cloud(channels_last(crop.cloud))], 1)
        return ConvFeatures(image, crop.low_dim)


class ConvCritic(nn.Module):
    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        self._confident = config.q_conf
        inputs = 2 * config.pose_width + spec.observation.low_dim_size + ACTION_SIZE
        self.stems = nn.ModuleList(
            ConvBlock(inputs, 4 * config.pose_width, 3, config.activation, norm="layer") for _ in range(2)
        )
        self.bodies = nn.ModuleList(self._body(config) for _ in range(2))

    @staticmethod
    def _body(config: ArmConfig) -> nn.Module:
        width = 4 * config.pose_width
        blocks = [ConvBlock(width, width, 3, config.activation, norm="layer") for _ in range(3)]
        if config.q_conf:
            return nn.Sequential(*blocks, ConvBlock(width, 2, 3), nn.Flatten(2))
        head = [DenseBlock(width, 64, config.activation), DenseBlock(64, 1), nn.Unflatten(1, (1, 1))]
        return nn.Sequential(*blocks, nn.AdaptiveMaxPool2d(1), nn.Flatten(), *head)

    def forward(self, features: ConvFeatures, action: Tensor) -> Values:
        tiled = torch.cat([features.low_dim, action], 1)
        copies: Iterable[tuple[Any, nn.Module]] = zip(self.stems, self.bodies, strict=True)
        outputs = torch.stack(
            [body(with_tiled(stem, features.image, tiled)) for stem, body in copies], 1
        ).float()
        return Values(outputs[:, :, 0], outputs[:, :, 1] if self._confident else None)


@dataclass(frozen=True)
class SquashedGaussian:
    mean: Tensor
    log_std: Tensor
    bounds: Tensor
    """(2, 8): the lowest and the highest action."""

    def mode(self) -> Tensor:
        return self._to_action(self.mean.tanh())

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        squashed = (self.mean + self.log_std.exp() * noise).tanh()
        gaussian = -noise.square() / 2 - self.log_std - math.log(2 * math.pi) / 2
        stretch = ((1 - squashed.square()).clamp(min=0) + 1e-6).log()
        return self._to_action(squashed), (gaussian - stretch).sum(1)

    def gripper_error(self, is_open: Tensor) -> Tensor:
        # (tanh(x) + 1) / 2 is sigmoid(2x).
        return functional.binary_cross_entropy_with_logits(2 * self.mean[:, 7], is_open, reduction="none")

    def _to_action(self, squashed: Tensor) -> Tensor:
        action = torch.lerp(self.bounds[0], self.bounds[1], (squashed + 1) / 2)
        return torch.cat([action[:, :3], functional.normalize(action[:, 3:7], dim=1), action[:, 7:]], 1)


class ConvActor(nn.Module):
    target_entropy = -ACTION_SIZE

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        width = 2 * config.pose_width
        self.stem = ConvBlock(width + spec.observation.low_dim_size, width, 1, config.activation)
        self.body = ConvBlock(width, width, 3, config.activation)
        self.dense = nn.Sequential(
            DenseBlock(width, 64, config.activation),
            DenseBlock(64, 64, config.activation),
            DenseBlock(64, 2 * ACTION_SIZE),
        )
        self.bounds = nn.Buffer(torch.tensor([spec.action_min, spec.action_max]).float(), persistent=False)

    def forward(self, features: ConvFeatures) -> SquashedGaussian:
        mean, log_std = self.dense(self.body(with_tiled(self.stem, *features)).amax((2, 3))).chunk(2, 1)
        return SquashedGaussian(mean, log_std.clamp(-40, 4), self.bounds)


# pose_network=point: the crop as a set of points, with no world position. From a few demos, a pose relative
# to the points carries over to new scenes; world coordinates do not.

_FINE, _COARSE = 0.05, 0.2
"""Metres that count as 1 near a pose, and across a whole crop."""
_REACH = 4.0
"""Scaled offsets are clamped to this, so that the far background cannot dominate."""
_NEAR = 0.065
"""Metres past the nearest point at which others fade out."""
_ABSENT = -1e4
"""Added to a hole's features and votes, so that pooling and softmax pass it over."""
_QUIET = 0.1
"""Outputs start small: values near 0, and poses near the anchor with the gripper down."""
_GAUSSIAN_SIZE = 6
_LANDMARKS = 8


class Points(NamedTuple):
    position: Tensor
    """(B, N, 3) in world metres."""
    look: Tensor
    """(B, N, 4): colour, and the age of the point's frame."""
    absent: Tensor
    """(B, N, 1): 0 for a point, very negative for a hole."""
    state: Tensor
    """(B, S): proprioception."""


class PointEncoder(nn.Module):
    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        self._spec = spec.observation

    def forward(self, crop: View) -> Points:
        position, colour = (
            image.flatten(2).unflatten(1, (-1, 3)).mT.flatten(1, 2) for image in (crop.cloud, crop.rgb)
        )
        frames = self._spec.timesteps
        age = torch.arange(frames - 1, -1, -1, device=colour.device)[:, None, None].expand_as(crop.valid)
        look = torch.cat([colour, age.flatten(1)[:, :, None]], 2)
        absent = ~crop.valid.flatten(1)[:, :, None] * _ABSENT
        return Points(position, look, absent, encode_proprioception(crop.low_dim, self._spec))


class _PointLayer(nn.Module):
    """The same two dense layers on each point, the second also told one vector about the whole set."""

    def __init__(self, inputs: int, context: int, width: int, activation: Activation) -> None:
        super().__init__()
        self.first = DenseBlock(inputs, width, activation)
        self.context = DenseBlock(context, width)
        self.second = DenseBlock(width, width, activation)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        return self.second(self.first(features) + self.context(context)[:, None])


def _pool(features: Tensor, points: Points) -> Tensor:
    return (features + points.absent).max(1).values.clamp(min=-_REACH)


def _nearest(points: Points, place: Tensor) -> Points:
    """The points with all faded out but those nearest the place (B, 1, 3).

    The background and the crop's outline show where the camera is. From them an actor would read the turn
    that augmentation made, and a critic how hard the scene is, and neither would look at the object.
    """
    distance = (points.position - place.detach()).norm(dim=2, keepdim=True) - points.absent
    beyond = distance - distance.amin(1, keepdim=True)
    absent = points.absent - (beyond / _NEAR).clamp(max=10.0) ** 4
    return Points(points.position, points.look, absent, points.state)  # Torch 2.6 cannot compile `_replace`.


def _scaled(offset: Tensor, unit: float) -> Tensor:
    return functional.hardtanh(offset / unit, -_REACH, _REACH)


class PointCritic(nn.Module):
    """Values a pose by how the points lie in that pose's own frame."""

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        width, context = config.pose_width, proprioception_size(spec.observation) + 1
        self.bodies = nn.ModuleList(_PointLayer(7, context, width, config.activation) for _ in range(2))
        self.heads = nn.ModuleList(
            nn.Sequential(
                DenseBlock(width + context + 3, 2 * width, config.activation, layer_norm=True),
                DenseBlock(2 * width, 1, gain=_QUIET),
            )
            for _ in range(2)
        )

    def forward(self, points: Points, action: Tensor) -> Values:
        frame = rotations.quaternion_to_matrix(action[:, 3:7])
        features = torch.cat(
            [_scaled((points.position - action[:, None, :3]) @ frame, _FINE), points.look], 2
        )
        context, up = torch.cat([points.state, action[:, 7:]], 1), frame[:, 2]
        near = _nearest(points, action[:, None, :3])
        values = [
            head(torch.cat([_pool(body(features, context), near), context, up], 1))
            for body, head in zip(self.bodies, self.heads, strict=True)
        ]
        return Values(torch.stack(values, 1).float(), None)


@dataclass(frozen=True)
class PoseGaussian:
    """Gaussian in position and in a small turn from the mean rotation; Bernoulli in the gripper.

    Log-probabilities are those of the pose, in units of `base_std`.
    """

    position: Tensor
    quat_xyzw: Tensor
    gripper_logit: Tensor
    log_std: Tensor
    base_std: Tensor

    def mode(self) -> Tensor:
        return torch.cat([self.position, self.quat_xyzw, self.gripper_logit > 0], 1)

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        pose_noise = noise[:, :_GAUSSIAN_SIZE]
        shift, turn = (pose_noise * self.log_std.exp() * self.base_std).chunk(2, 1)
        quaternion = rotations.multiply(self.quat_xyzw, rotations.rotation_vector_to_quaternion(turn))
        chance = self.gripper_logit.sigmoid()
        # The critics know only 0 and 1, so they get a draw, and its gradient goes straight to the chance.
        gripper = (torch.special.ndtr(noise[:, 7:]) < chance) + (chance - chance.detach())
        log_prob = (-pose_noise.square() / 2 - self.log_std - math.log(2 * math.pi) / 2).sum(1)
        return torch.cat([self.position + shift, quaternion, gripper], 1), log_prob

    def gripper_error(self, is_open: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            self.gripper_logit[:, 0], is_open, reduction="none"
        )


class PointActor(nn.Module):
    """Points vote for an anchor among themselves; a second, closer look from there gives the pose."""

    target_entropy = _GAUSSIAN_SIZE * math.log(2 * math.pi * math.e) / 2

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        width, activation = config.pose_width, config.activation
        state = proprioception_size(spec.observation)
        self.coarse = _PointLayer(3 + 4 + 2, state, width, activation)
        self.vote = DenseBlock(width, 1)
        self.fine = _PointLayer(3 + 4, state, width, activation)
        self.landmark_votes = DenseBlock(width, _LANDMARKS)
        self.head = nn.Sequential(
            DenseBlock(2 * width + 3 * _LANDMARKS + state, 4 * width, activation, layer_norm=True),
            DenseBlock(4 * width, 2 * width, activation),
        )
        self.output = DenseBlock(2 * width, 3 + 6 + 1 + _GAUSSIAN_SIZE, gain=_QUIET)
        rows, columns = (torch.linspace(-1, 1, size) for size in config.crop_shape)
        grid = torch.cartesian_prod(rows, columns).repeat(spec.observation.timesteps, 1)
        self.grid = nn.Buffer(grid, persistent=False)
        self.gripper_down = nn.Buffer(torch.tensor([0.0, 0, -1, -1, 0, 0]), persistent=False)
        std = torch.tensor([config.position_noise, config.rotation_noise]).repeat_interleave(3)
        self.base_std = nn.Buffer(std, persistent=False)

    def forward(self, points: Points) -> PoseGaussian:
        centre = (points.absent.softmax(1) * points.position).sum(1, keepdim=True)
        centred = points.position - centre
        grid = self.grid.expand(len(centre), -1, -1)
        coarse = self.coarse(torch.cat([_scaled(centred, _COARSE), points.look, grid], 2), points.state)
        votes = (4 * self.vote(coarse) + points.absent).softmax(1).mT
        anchor = centre + votes @ centred
        offsets = _scaled(points.position - anchor, _FINE)
        fine = self.fine(torch.cat([offsets, points.look], 2), points.state)
        near = _nearest(points, anchor)
        # Where landmarks lie around the anchor shows how the object is turned.
        landmarks = (self.landmark_votes(fine) + near.absent).mT.softmax(2) @ offsets
        summary = torch.cat([_pool(fine, near), (votes @ fine)[:, 0], landmarks.flatten(1), points.state], 1)
        offset, axes, gripper, spread = self.output(self.head(summary)).split([3, 6, 1, _GAUSSIAN_SIZE], 1)
        quaternion = rotations.matrix_to_quaternion(rotations.axes_to_matrix(self.gripper_down + axes))
        return PoseGaussian(
            anchor[:, 0] + _FINE * offset, quaternion, 4 * gripper, spread.tanh(), self.base_std
        )
