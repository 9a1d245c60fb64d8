"""ARM's own losses, as functions of tensors. The critics' and SAC's are in `agents/common`."""

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.networks.unet import values_at
from armkit.agents.arm.policy import CLONING_TEMPERATURE, best_return
from armkit.agents.common.blocks import pick
from armkit.agents.common.critics import huber
from armkit.agents.common.optimisation import Terms
from armkit.agents.common.outputs import PoseDistribution
from armkit.agents.common.transitions import Transitions
from armkit.helpers.spaces import Action

_PER_METRE, _PER_RADIAN = 10.0, 0.5


def attention_loss(maps: Tensor, batch: Transitions, config: ArmConfig) -> Terms:
    """A penalty on large Q values and the cloning loss, each if it has a weight."""
    terms, loss = {"q": values_at(maps, batch.pixel).mean(1)}, torch.zeros_like(batch.reward)
    if config.qattention_lambda_qreg:
        terms["regulariser_loss"] = config.qattention_lambda_qreg * maps.square().sum((1, 2, 3)) / 2
        loss = loss + terms["regulariser_loss"]
    if config.attention_cloning_weight:
        terms["cloning_loss"] = batch.cloning_weight * _pixel_cross_entropy(maps, batch, config)
        loss = loss + config.attention_cloning_weight * terms["cloning_loss"]
    return {**terms, "loss": loss}


def attention_td_loss(maps: Tensor, batch: Transitions, config: ArmConfig) -> Terms:
    """`attention_loss`, plus the TD error of both Q values at the chosen pixel."""
    error = huber(values_at(maps, batch.pixel), batch.td_target[:, None]).sum(1)
    terms = attention_loss(maps, batch, config)
    return {**terms, "td_error": error, "loss": batch.td_weight * error + terms["loss"]}


def _pixel_cross_entropy(maps: Tensor, batch: Transitions, config: ArmConfig) -> Tensor:
    """(B,), from each map's softmax to the object's label or to the one target pixel."""
    log_probs = (maps.flatten(2) * (1 / CLONING_TEMPERATURE / best_return(config))).log_softmax(2)
    if config.attention_target == "object":
        return (-(log_probs * batch.pixel_label.flatten(1)[:, None]).sum(2)).mean(1)
    index = batch.pixel[:, 0] * maps.shape[3] + batch.pixel[:, 1]
    return (-pick(log_probs, index[:, None, None].expand(-1, maps.shape[1], 1))).mean(1)


def pose_cloning_loss(poses: PoseDistribution, batch: Transitions) -> Tensor:
    """(B,): the weighted errors of position, rotation and gripper, as one number."""
    target = Action.of(batch.action)
    metres = functional.l1_loss(poses.position, target.position, reduction="none").sum(1)
    opens = target.opens.float()
    gripper = functional.binary_cross_entropy_with_logits(poses.gripper_logit, opens, reduction="none")
    error = gripper.add(metres, alpha=_PER_METRE).add(poses.radians_from(target.quat_xyzw), alpha=_PER_RADIAN)
    return batch.cloning_weight * error
