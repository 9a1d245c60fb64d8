"""What the fast recipe adds to every method: its settings, and how much each sample of a batch counts."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from armkit.agents.common.inputs import actions_taken
from armkit.agents.protocol import AgentSpec, Batch, MethodConfig
from armkit.helpers.settings import Count, NonNegative

_LEAST_MOVE = 0.015


@dataclass(frozen=True, kw_only=True)
class RecipeConfig(MethodConfig):
    """What `recipe=fast` turns on in every built-in method."""

    _ACTING = (*MethodConfig._ACTING, "include_time")

    include_time: bool = True
    """Whether the policy is told how many actions it has taken. Without that it has to look."""
    self_imitation: bool = False
    """Whether practice that led to success is cloned too."""
    augment_looks: bool = False
    """Whether images get other light, another table, clutter and worse depth, at random."""
    augment_misses: bool = False
    """Whether some steps are shown as if after a miss, with the action that recovers from it."""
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
    state = batch["low_dim_state"]
    if config.include_time:
        # A longer episode holds a failed try, and only its last action is known to be right.
        direct = actions_taken(state, spec.observation) + remaining <= spec.demo_steps
    else:
        # The last try is right, whatever went before it. Cloning a stand-still would make the policy stick.
        direct = remaining <= spec.demo_steps
        if spec.observation.include_pose:
            action = batch["action"]
            moves = (state[:, 1:4] - action[:, :3]).norm(dim=1) > _LEAST_MOVE
            direct &= moves | ((state[:, 0] > 0.5) != (action[:, 7] > 0.5))
    return demo | (remaining == 1) | ((remaining > 0) & direct)


def shares(mask: Tensor) -> Tensor:
    """Weights with which a sum is the mean over the masked samples."""
    return mask / mask.sum().clamp(min=1)


def priorities(*errors: Tensor) -> Tensor:
    """Replay priorities (B,) in 0..1, to which all the errors count equally."""
    roots = (torch.stack(errors) + 1e-10).sqrt()
    return (roots / roots.amax(1, keepdim=True)).mean(0) ** 0.7
