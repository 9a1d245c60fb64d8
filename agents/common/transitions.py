"""The batch that every method learns from, and how much each of its samples counts."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from armkit.agents.common.config import RecipeConfig
from armkit.agents.common.proprioception import actions_taken
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.spaces import Action, ArmState

_LEAST_MOVE = 0.015
_ABSENT: Any = None


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """A preprocessed replay sample. A loss is a weighted sum over samples, so micro-batches add up to it."""

    view: View
    action: Tensor
    reward: Tensor
    discount: Tensor
    """The weight of the next state's value: 0 after a true end, but not after a time-out."""
    step: Tensor
    """How many actions came before it in its episode."""
    steps_to_success: Tensor
    """Counting this action; 0 if the episode failed."""
    importance: Tensor
    """At most 1. It makes up for prioritized sampling."""
    td_weight: Tensor

    # The learner or an augmentation sets these, where it needs them.
    next_view: View = _ABSENT
    cloning_weight: Tensor = _ABSENT
    is_demo: Tensor = _ABSENT
    pixel: Tensor = _ABSENT
    """(B, 2): the (row, column) that the attention should pick."""
    pixel_label: Tensor = _ABSENT
    """(B, H, W): a distribution over such pixels."""
    turns: Tensor = _ABSENT
    """(B, K): radians from the action's heading, at which an actor that scores headings is asked."""
    td_target: Tensor = _ABSENT
    """(B,): what the attention's value at `pixel` should be."""
    clean_view: View | None = None
    """`view` before photometric augmentation, from which labels are made."""
    hand: Tensor | None = None
    """(B, 7): the pose at which the images show the gripper, if that is not the proprioception's."""

    @classmethod
    def of(cls, batch: Batch, view: View, spec: AgentSpec, discount: float, **others: Any) -> "Transitions":
        reward = batch["reward"].float()
        ended = batch["terminal"].bool() & ~batch["timeout"].bool()
        importance = (batch.get("sampling_probabilities", torch.ones_like(reward)).float() + 1e-10).rsqrt()
        importance = importance / importance.max()
        return cls(
            view=view,
            action=batch["action"].float(),
            reward=reward,
            discount=~ended * discount ** batch.get("steps", torch.ones_like(ended)).float(),
            step=actions_taken(ArmState.of(batch["low_dim_state"]), spec.observation),
            steps_to_success=batch.get("steps_to_success", _ABSENT),
            importance=importance,
            td_weight=importance / len(reward),
            **others,
        )

    def __len__(self) -> int:
        return len(self.reward)


def imitated(batch: Batch, config: RecipeConfig, spec: AgentSpec) -> Tensor:
    """Which samples are cloned: demos, and the steps of successful practice that led straight to its end."""
    demo = batch["demo"].bool()
    if not config.self_imitation:
        return demo
    remaining, longest = batch["steps_to_success"], batch.get("goal_steps", spec.demo_steps)
    arm = ArmState.of(batch["low_dim_state"])
    if config.include_time:
        # An episode longer than any demo holds a failed attempt, so only its last action is surely right.
        straight = actions_taken(arm, spec.observation) + remaining <= longest
    else:
        # The last attempt is right, whatever went before it. Cloning a stand-still would teach it to stall.
        straight = remaining <= longest
        if spec.observation.include_pose:
            action = Action.of(batch["action"])
            moves = (arm.position - action.position).norm(dim=1) > _LEAST_MOVE
            straight &= moves | (arm.is_open != action.opens)
    return demo | (remaining == 1) | ((remaining > 0) & straight)


def mean_weights(mask: Tensor) -> Tensor:
    """Weights with which a sum is the mean over the masked samples."""
    return mask / mask.sum().clamp(min=1)


def priorities(*errors: Tensor) -> Tensor:
    """Replay priorities (B,) in 0..1, to which all the errors count equally."""
    roots = (torch.stack(errors) + 1e-10).sqrt()
    return (roots / roots.amax(1, keepdim=True)).mean(0) ** 0.7
