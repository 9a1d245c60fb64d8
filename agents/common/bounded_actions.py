"""The published actors' output: eight numbers that tanh squashes into the action bounds."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.common import rotations
from armkit.agents.common.config import Reach
from armkit.agents.protocol import AgentSpec


def action_bounds(spec: AgentSpec, reach: Reach) -> nn.Buffer:
    """(2, 8): the lowest and the highest action."""
    bounds = torch.tensor([spec.action_min, spec.action_max]).float()
    if reach == "scene":
        bounds[:, :3] = torch.tensor(spec.scene_bounds).view(2, 3)
    return nn.Buffer(bounds, persistent=False)


def to_action(squashed: Tensor, bounds: Tensor) -> Tensor:
    """From (B, 8) in -1..1."""
    action = torch.lerp(bounds[0], bounds[1], (squashed + 1) / 2)
    return torch.cat([action[:, :3], functional.normalize(action[:, 3:7], dim=1), action[:, 7:]], 1)


@dataclass(frozen=True)
class SquashedGaussian:
    mean: Tensor
    log_std: Tensor
    bounds: Tensor
    """(2, 8): the lowest and the highest action."""

    def mode(self) -> Tensor:
        return to_action(self.mean.tanh(), self.bounds)

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        squashed = (self.mean + self.log_std.exp() * noise).tanh()
        gaussian = -noise.square() / 2 - self.log_std - math.log(2 * math.pi) / 2
        stretch = ((1 - squashed.square()).clamp(min=0) + 1e-6).log()
        return to_action(squashed, self.bounds), (gaussian - stretch).sum(1)

    @property
    def position(self) -> Tensor:
        return self.mode()[:, :3]

    @property
    def gripper_logit(self) -> Tensor:
        # (tanh(x) + 1) / 2 is sigmoid(2x).
        return 2 * self.mean[:, 7]

    def radians_from(self, quat_xyzw: Tensor) -> Tensor:
        return rotations.angle_between(self.mode()[:, 3:7], quat_xyzw)
