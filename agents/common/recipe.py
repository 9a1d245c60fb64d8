"""How much each sample of a batch counts, in every method."""

import torch
from torch import Tensor

from armkit.agents.common.config import RecipeConfig
from armkit.agents.common.inputs import actions_taken
from armkit.agents.protocol import AgentSpec, Batch

_LEAST_MOVE = 0.015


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
    state, longest = batch["low_dim_state"], batch.get("goal_steps", spec.demo_steps)
    if config.include_time:
        # A longer episode holds a failed try, and only its last action is known to be right.
        direct = actions_taken(state, spec.observation) + remaining <= longest
    else:
        # The last try is right, whatever went before it. Cloning a stand-still would make the policy stick.
        direct = remaining <= longest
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
