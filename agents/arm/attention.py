"""Q-attention: Q-learning in which the action is a pixel to look at."""

import torch
from torch import Tensor

from armkit.agents.arm import losses
from armkit.agents.arm.attention_networks import CompactUNet, TwinUNets
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.transitions import Transitions, View
from armkit.agents.optimisation import Optimiser, move_target, target_copy
from armkit.agents.protocol import AgentSpec
from armkit.agents.state import Parts
from armkit.helpers.observation import SUCCESS_REWARD

_TEMPERATURE = 0.1
"""Turns Q values into a distribution over pixels, as a fraction of the success reward."""


class QAttentionAgent:
    """The half of ARM that picks where to look. `NextBestPoseAgent` drives it."""

    def __init__(self, config: ArmConfig, spec: AgentSpec, *, device: torch.device | str = "cpu") -> None:
        self._config = config
        self._best_return = SUCCESS_REWARD * config.reward_scale
        network = {"twin": TwinUNets, "compact": CompactUNet}[config.qattention_network]
        self._network = network(config, spec).to(device)
        self._target = target_copy(self._network)
        self._optimiser = Optimiser(
            self._network.parameters(),
            lr=config.qattention_lr,
            weight_decay=config.qattention_weight_decay,
            clip=config.qattention_grad_clip,
            clip_by=config.grad_clip_by,
        )

    @torch.no_grad()
    def look(self, view: View) -> tuple[Tensor, Tensor]:
        """The best (row, column) of each sample, and min(Q1, Q2) as a picture (B, H, W) in 0..1."""
        q = self._network.eval()(view).amin(1)
        pixel = torch.stack(torch.unravel_index(q.flatten(1).argmax(1), q.shape[1:]), 1)
        above_median = (q - q.flatten(1).median(1).values[:, None, None]).clamp(min=0)
        return pixel, (above_median / above_median.amax((1, 2), keepdim=True).clamp(min=1e-12)) ** 2

    def update(self, step: int, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        """One gradient step. Returns each sample's TD error, and metrics."""
        config = self._config
        self._network.train()
        target = self._td_target(batch)
        maps = self._network(batch.view).flatten(2)
        index = batch.pixel[:, 0] * batch.view.rgb.shape[3] + batch.pixel[:, 1]
        q = _at(maps, index)
        error = losses.huber(q, target[:, None]).sum(1)
        loss = (batch.importance * error).mean()
        metrics = {"td_error": error.mean(), "q": q.mean()}
        if config.qattention_lambda_qreg:
            metrics["regulariser"] = config.qattention_lambda_qreg * maps.square().sum() / 2
            loss = loss + metrics["regulariser"]
        if config.attention_cloning_weight:
            log_chance = _at((maps / (_TEMPERATURE * self._best_return)).log_softmax(2), index)
            metrics["cloning_loss"] = losses.masked_mean(-log_chance.mean(1), batch.imitate)
            loss = loss + config.attention_cloning_weight * metrics["cloning_loss"]
        metrics["loss"] = loss
        metrics["grad_norm"] = self._optimiser.minimise(loss, lr_scale=config.lr_scale(step))
        move_target(self._target, self._network, config.qattention_tau)
        return error.detach(), {f"attention/{name}": value.detach() for name, value in metrics.items()}

    @torch.no_grad()
    def _td_target(self, batch: Transitions) -> Tensor:
        best = self._network(batch.next_view).amin(1).flatten(1).argmax(1)
        value = _at(self._target(batch.next_view).flatten(2), best).amin(1)
        return (batch.reward.clamp(min=0) + batch.discount * value).clamp(0, self._best_return)

    def _policy_parts(self) -> Parts:
        return {"attention": self._network}

    def _training_parts(self) -> Parts:
        return {"attention_target": self._target, "attention_optimiser": self._optimiser}


def _at(maps: Tensor, index: Tensor) -> Tensor:
    """Flat maps (B, 2, pixels) at one pixel (B,) each."""
    return maps.gather(2, index[:, None, None].expand(-1, 2, 1))[:, :, 0]
