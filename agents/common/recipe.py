"""What the fast recipe adds to every method: its settings, and how much each sample of a batch counts."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from armkit.agents.common.inputs import actions_taken
from armkit.agents.protocol import AgentSpec, Batch, MethodConfig
from armkit.helpers.settings import Count, NonNegative


@dataclass(frozen=True, kw_only=True)
class RecipeConfig(MethodConfig):
    """What `recipe=fast` turns on in every built-in method."""

    self_imitation: bool = False
    """Whether practice that led to success as directly as a demo is cloned too."""
    augment_shift: NonNegative = 0.0
    """Metres by which cloud and action are moved together, at most, along each horizontal axis."""
    augment_yaw: NonNegative = 0.0
    """Radians by which they are turned together, at most."""
    grad_clip_by: Literal["value", "norm"] = "value"
    lr_decay_updates: Count = 0
    """Updates over which learning rates fall to a tenth; 0 keeps them constant."""

    def lr_scale(self, step: int) -> float:
        return 1.0 - 0.9 * min(step / self.lr_decay_updates, 1.0) if self.lr_decay_updates else 1.0


def discounts(batch: Batch, discount: float) -> Tensor:
    """The weight of the next state's value: 0 after a true end, but not after a time-out."""
    ended = batch["terminal"].bool() & ~batch["timeout"].bool()
    return ~ended * discount ** batch.get("steps", torch.ones_like(ended)).float()


def importances(batch: Batch) -> Tensor:
    """Weights of at most 1 that make up for prioritized sampling."""
    weight = (batch.get("sampling_probabilities", torch.ones_like(batch["reward"])).float() + 1e-10).rsqrt()
    return weight / weight.max()


def imitated(batch: Batch, config: RecipeConfig, spec: AgentSpec) -> Tensor:
    """Which samples are cloned."""
    demo = batch["demo"].bool()
    if not config.self_imitation:
        return demo
    remaining = batch["steps_to_success"]
    # A longer episode holds a failed try, and only its last action is known to be right.
    direct = actions_taken(batch["low_dim_state"], spec.observation) + remaining <= spec.demo_steps
    return demo | (remaining == 1) | ((remaining > 0) & direct)


def shares(mask: Tensor) -> Tensor:
    """Weights with which a sum is the mean over the masked samples."""
    return mask / mask.sum().clamp(min=1)


def priorities(*errors: Tensor) -> Tensor:
    """Replay priorities (B,) in 0..1, to which all the errors count equally."""
    roots = (torch.stack(errors) + 1e-10).sqrt()
    return (roots / roots.amax(1, keepdim=True)).mean(0) ** 0.7
