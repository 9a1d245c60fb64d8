"""The published actor and critics: convolutions over the crop, in world coordinates."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents import shortcuts
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.pose_protocol import Values
from armkit.agents.blocks import ConvBlock, DenseBlock, channels_last
from armkit.agents.protocol import AgentSpec
from armkit.agents.view import View
from armkit.helpers.observation import ACTION_SIZE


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
            [body(shortcuts.with_tiled(stem, features.image, tiled)) for stem, body in copies], 1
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
        mean, log_std = self.dense(self.body(shortcuts.with_tiled(self.stem, *features)).amax((2, 3))).chunk(
            2, 1
        )
        return SquashedGaussian(mean, log_std.clamp(-40, 4), self.bounds)
