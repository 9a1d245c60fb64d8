"""What the SAC update needs of an actor and its critics, whatever their layers."""

from typing import NamedTuple, Protocol

from torch import Tensor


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
