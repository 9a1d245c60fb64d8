"""How much each sample of a replay batch counts."""

import torch
from torch import Tensor

from armkit.agents.config import RecipeConfig
from armkit.agents.proprioception import actions_taken
from armkit.agents.protocol import AgentSpec, Batch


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


def priority(*errors: Tensor) -> Tensor:
    """Replay priorities (B,) in 0..1, to which all the errors count equally."""
    roots = (torch.stack(errors) + 1e-10).sqrt()
    return (roots / roots.amax(1, keepdim=True)).mean(0) ** 0.7
