"""What policies, actors and critics return."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.common import rotations
from armkit.agents.common.config import Reach
from armkit.agents.protocol import AgentSpec
from armkit.helpers.spaces import ACTION_SIZE, Action

ENSEMBLE_SIZE = 2
"""How many critics a method has."""


class Values(NamedTuple):
    """What a module of critics returns."""

    value: Tensor
    """(B, critics, pixels). A critic without confidence has one pixel."""
    confidence_logit: Tensor | None = None


class Decision(NamedTuple):
    """What a policy module returns."""

    action: Tensor
    """(B, 8)."""
    value: Tensor | None = None
    """(B,): the Q value of what was chosen."""
    pixels: Tensor | None = None
    """(B, cameras, 2): the (row, column) that the attention chose, and -1 in every other camera."""
    attention: Tensor | None = None
    """(B, cameras, H, W) in 0..1, for pictures."""
    choice: Tensor | None = None
    """(B, choice_size): what a learner that reviews practice needs to know of how the action was chosen."""


class PoseDistribution(Protocol):
    """What every actor returns."""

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


def action_from(poses: PoseDistribution, generator: torch.Generator | None) -> Tensor:
    """Their mode, or a draw if there is a generator of exploration noise."""
    if generator is None:
        return poses.mode()
    logit = poses.gripper_logit
    return poses.sample(torch.randn(len(logit), ACTION_SIZE, generator=generator).to(logit.device))[0]


def action_bounds(spec: AgentSpec, reach: Reach) -> nn.Buffer:
    """(2, 8): the lowest and the highest action."""
    bounds = torch.tensor([spec.action_min, spec.action_max]).float()
    if reach == "scene":
        Action.of(bounds).position.copy_(torch.tensor(spec.scene_bounds).view(2, 3))
    return nn.Buffer(bounds, persistent=False)


def to_action(squashed: Tensor, bounds: Tensor) -> Tensor:
    """From (B, 8) in -1..1."""
    position, quat_xyzw, gripper = Action.of(torch.lerp(bounds[0], bounds[1], (squashed + 1) / 2))
    return torch.cat(Action(position, functional.normalize(quat_xyzw, dim=1), gripper), 1)


@dataclass(frozen=True)
class SquashedGaussian:
    """The published actors' distribution, which tanh squashes into the action bounds."""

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
        return Action.of(self.mode()).position

    @property
    def gripper_logit(self) -> Tensor:
        # (tanh(x) + 1) / 2 is sigmoid(2x).
        return 2 * Action.of(self.mean).gripper[:, 0]

    def radians_from(self, quat_xyzw: Tensor) -> Tensor:
        return rotations.angle_between(Action.of(self.mode()).quat_xyzw, quat_xyzw)
