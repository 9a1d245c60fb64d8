"""The published encoder, critics and actor: convolutions over the crop."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from armkit.agents.arm.config import ArmConfig
from armkit.agents.common.blocks import ConvBlock, DenseBlock, channels_last, with_tiled
from armkit.agents.common.outputs import ENSEMBLE_SIZE, SquashedGaussian, Values, action_bounds
from armkit.agents.common.view import View, appended_size
from armkit.agents.protocol import AgentSpec
from armkit.helpers.observation import FINGER_TRAVEL
from armkit.helpers.spaces import ACTION_SIZE, Action, ArmState

_UNIT = 0.1
"""Metres from the crop's centre that count as 1."""
_FURTHEST = 4.0
"""Points are clamped to this many units, so that the far background cannot dominate a layer's norm."""
_NEAR_BOUND = 0.95
"""The actor starts no nearer to a bound than this share of the way, where tanh still has a slope."""


class ConvFeatures(NamedTuple):
    image: Tensor
    low_dim: Tensor
    origin: Tensor | None
    """(B, 3): the point that positions are measured from, under `pose_coordinates=crop`."""


def _state_size(spec: AgentSpec) -> int:
    return spec.observation.low_dim_size + appended_size(spec.observation)


def _centre(crop: View) -> Tensor:
    """The point (B, 3) at the crop's centre in the latest frame, or at the nearest pixel that is no hole."""
    rows, columns = (
        torch.arange(size, device=crop.cloud.device) - size // 2 for size in crop.cloud.shape[2:]
    )
    distance = (rows[:, None] ** 2 + columns**2).where(crop.valid[:, -1], torch.inf)
    return crop.at(distance.flatten(1).argmin(1)[:, None, None]).cloud[:, -3:, 0, 0]


class ConvEncoder(nn.Module):
    """Shared by actor and critics, and trained by the critic loss alone."""

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        channels = 3 * spec.observation.timesteps
        self.rgb = ConvBlock(channels, config.pose_width, 3, config.activation, norm="layer")
        self.cloud = ConvBlock(channels, config.pose_width, 3, config.activation, norm="layer")
        self._centred = config.pose_coordinates == "crop"
        self.bounds = action_bounds(spec, config.action_bounds)

    def forward(self, crop: View) -> ConvFeatures:
        cloud, low_dim, origin = crop.cloud, crop.low_dim, None
        if self._centred:
            # Behind a pose in mid-air, the centre may show a wall or the floor.
            origin = _centre(crop).clamp(*Action.of(self.bounds).position)
            offsets = cloud - origin.repeat(1, crop.valid.shape[1])[:, :, None, None]
            cloud = (offsets / _UNIT).clamp(-_FURTHEST, _FURTHEST)
            gripper, position, quat_xyzw, fingers, time = ArmState.of(low_dim)
            low_dim = torch.cat(ArmState(gripper, position, quat_xyzw, 2 * fingers / FINGER_TRAVEL, time), 1)
        image = torch.cat([self.rgb(channels_last(crop.rgb)), self.cloud(channels_last(cloud))], 1)
        return ConvFeatures(image, crop.with_goal(low_dim), origin)


class ConvCritic(nn.Module):
    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        self._confident = config.q_conf
        inputs = 2 * config.pose_width + _state_size(spec) + ACTION_SIZE
        self.stems = nn.ModuleList(
            ConvBlock(inputs, 4 * config.pose_width, 3, config.activation, norm="layer")
            for _ in range(ENSEMBLE_SIZE)
        )
        self.bodies = nn.ModuleList(self._body(config) for _ in range(ENSEMBLE_SIZE))

    @staticmethod
    def _body(config: ArmConfig) -> nn.Module:
        width = 4 * config.pose_width
        blocks = [ConvBlock(width, width, 3, config.activation, norm="layer") for _ in range(3)]
        if config.q_conf:
            return nn.Sequential(*blocks, ConvBlock(width, 2, 3), nn.Flatten(2))
        head = [DenseBlock(width, 64, config.activation), DenseBlock(64, 1), nn.Unflatten(1, (1, 1))]
        return nn.Sequential(*blocks, nn.AdaptiveMaxPool2d(1), nn.Flatten(), *head)

    def forward(self, features: ConvFeatures, action: Tensor) -> Values:
        if features.origin is not None:
            position, quat_xyzw, gripper = Action.of(action)
            action = torch.cat(Action((position - features.origin) / _UNIT, quat_xyzw, gripper), 1)
        tiled = torch.cat([features.low_dim, action], 1)
        copies: Iterable[tuple[Any, nn.Module]] = zip(self.stems, self.bodies, strict=True)
        outputs = torch.stack(
            [body(with_tiled(stem, features.image, tiled)) for stem, body in copies], 1
        ).float()
        return Values(outputs[:, :, 0], outputs[:, :, 1] if self._confident else None)


class ConvActor(nn.Module):
    target_entropy = -ACTION_SIZE

    def __init__(self, config: ArmConfig, spec: AgentSpec) -> None:
        super().__init__()
        width = 2 * config.pose_width
        self.stem = ConvBlock(width + _state_size(spec), width, 1, config.activation)
        self.body = ConvBlock(width, width, 3, config.activation)
        self.dense = nn.Sequential(
            DenseBlock(width, 64, config.activation),
            DenseBlock(64, 64, config.activation),
            DenseBlock(64, 2 * ACTION_SIZE),
        )
        self.bounds = action_bounds(spec, config.action_bounds)

    def forward(self, features: ConvFeatures) -> SquashedGaussian:
        pooled = self.body(with_tiled(self.stem, features.image, features.low_dim)).amax((2, 3))
        mean, log_std = self.dense(pooled).chunk(2, 1)
        if features.origin is not None:
            # An output of 0 then stands for the crop's centre, and not for the middle of the bounds.
            low, high = Action.of(self.bounds).position
            squashed = (2 * (features.origin - low) / (high - low) - 1).clamp(-_NEAR_BOUND, _NEAR_BOUND)
            position, quat_xyzw, gripper = Action.of(mean)
            mean = torch.cat(Action(position + squashed.atanh(), quat_xyzw, gripper), 1)
        return SquashedGaussian(mean, log_std.clamp(-40, 4), self.bounds)
