"""ARM's own losses, as functions of tensors. The critics' and SAC's are in `agents/common`."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.networks.equivariant import EquivariantActor, Hypotheses
from armkit.agents.arm.networks.unet import values_at
from armkit.agents.arm.policy import CLONING_TEMPERATURE, best_return
from armkit.agents.common import rotations
from armkit.agents.common.blocks import pick
from armkit.agents.common.critics import huber
from armkit.agents.common.noise import Noise
from armkit.agents.common.optimisation import Terms
from armkit.agents.common.outputs import PoseDistribution
from armkit.agents.common.transitions import Transitions
from armkit.helpers.spaces import Action

_PER_METRE, _PER_RADIAN = 10.0, 0.5
_GRIPPER, _CHOICE, _RELIANCE = 0.3, 0.1, 0.5
"""Weights in the loss of an actor with several hypotheses."""
_NEAR_TURNS, _FAR_TURNS = (0.1, 0.4), 3
"""The most radians from the right heading at which that actor is taught its pose, and how many headings it
is shown beyond those, to be scored low."""
_SLACK_METRES, _SLACK_RADIANS = 0.015, 0.25
"""A success shows only that a pose was good enough. So smaller errors from it count little, and the demos
decide the last millimetres."""
_TIE = 0.15
"""The difference in error at which the worse of two modes learns less by a factor of e."""


def attention_loss(maps: Tensor, batch: Transitions, config: ArmConfig) -> Terms:
    """A penalty on large Q values and the cloning loss, each if it has a weight."""
    terms: Terms = {}
    loss = torch.zeros_like(batch.reward)
    if config.qattention_lambda_qreg:
        terms["regulariser_loss"] = config.qattention_lambda_qreg * maps.square().sum((1, 2, 3)) / 2
        loss = loss + terms["regulariser_loss"]
    if config.attention_cloning_weight:
        terms["cloning_loss"] = batch.cloning_weight * _pixel_cross_entropy(maps, batch, config)
        loss = loss + config.attention_cloning_weight * terms["cloning_loss"]
    return {**terms, "loss": loss}


def attention_td_loss(maps: Tensor, batch: Transitions, config: ArmConfig) -> Terms:
    """`attention_loss`, plus the TD error of both Q values at the chosen pixel."""
    values = values_at(maps, batch.pixel)
    error = huber(values, batch.td_target[:, None]).sum(1)
    terms = attention_loss(maps, batch, config)
    return {"q": values.mean(1), **terms, "td_error": error, "loss": batch.td_weight * error + terms["loss"]}


def _pixel_cross_entropy(maps: Tensor, batch: Transitions, config: ArmConfig) -> Tensor:
    """(B,), from each map's softmax to the object's label or to the one target pixel."""
    log_probs = (maps.flatten(2) * (1 / CLONING_TEMPERATURE / best_return(config))).log_softmax(2)
    if config.attention_target == "object":
        return (-(log_probs * batch.pixel_label.flatten(1)[:, None]).sum(2)).mean(1)
    index = batch.pixel[:, 0] * maps.shape[3] + batch.pixel[:, 1]
    return (-pick(log_probs, index[:, None, None].expand(-1, maps.shape[1], 1))).mean(1)


def cloning_loss(actor: nn.Module, features: Any, batch: Transitions) -> Tensor:
    """(B,), for any actor."""
    if isinstance(actor, EquivariantActor):
        headings = rotations.heading_of(Action.of(batch.action).quat_xyzw)[:, None] + batch.turns
        return hypothesis_loss(actor.at(actor.reader(features), headings), batch)
    return pose_cloning_loss(actor(features), batch)


def heading_turns(count: int, noise: Noise) -> Tensor:
    """(count, K) for `Transitions.turns`: the near ones, then one in each part of the remaining circle."""
    near = [noise.uniform(most, count, 1) for most in _NEAR_TURNS]
    slots = noise.fraction(count, _FAR_TURNS)
    slots = (slots + torch.arange(_FAR_TURNS, device=slots.device)) / _FAR_TURNS
    return torch.cat([*near, _NEAR_TURNS[-1] + slots * 2 * (math.pi - _NEAR_TURNS[-1])], 1)


def hypothesis_loss(poses: Hypotheses, batch: Transitions) -> Tensor:
    """(B,): the right heading should score best, and near it one mode should be right and likeliest."""
    target, near = Action.of(batch.action), len(_NEAR_TURNS)
    wanted = ((batch.turns.cos() - 1) / 0.3**2).softmax(1)
    choice = -(wanted * poses.score.log_softmax(1)).sum(1)
    quats = poses.quat_xyzw[:, :near].flatten(0, 1), target.quat_xyzw.repeat_interleave(near, 0)
    slack = (~batch.is_demo).float()[:, None]
    radians = _eased(rotations.angle_between(*quats).unflatten(0, (-1, near)), _SLACK_RADIANS * slack).mean(1)
    across, up = (poses.position[:, :near] - target.position[:, None, None]).split([2, 1], 3)
    metres = sum(_eased(part.norm(dim=3), _SLACK_METRES * slack[:, :, None]) for part in (across, up))
    opens = target.opens.float()[:, None, None].expand_as(metres)
    gripper = functional.binary_cross_entropy_with_logits(
        poses.gripper_logit[:, :near], opens, reduction="none"
    )
    errors = _PER_METRE * metres + _GRIPPER * gripper
    least = -_TIE * (poses.mode_logit[:, :near].log_softmax(2) - errors / _TIE).logsumexp(2).mean(1)
    return batch.cloning_weight * (
        least + _PER_RADIAN * radians + _CHOICE * choice + _RELIANCE * poses.reliance
    )


def _eased(error: Tensor, slack: Tensor) -> Tensor:
    """The pseudo-Huber loss: quadratic well below the slack, and linear above."""
    return (error * error + slack * slack + 1e-12).sqrt() - slack


def pose_cloning_loss(poses: PoseDistribution, batch: Transitions) -> Tensor:
    """(B,): the weighted errors of position, rotation and gripper, as one number."""
    target = Action.of(batch.action)
    metres = functional.l1_loss(poses.position, target.position, reduction="none").sum(1)
    opens = target.opens.float()
    gripper = functional.binary_cross_entropy_with_logits(poses.gripper_logit, opens, reduction="none")
    error = gripper.add(metres, alpha=_PER_METRE).add(poses.radians_from(target.quat_xyzw), alpha=_PER_RADIAN)
    return batch.cloning_weight * error
