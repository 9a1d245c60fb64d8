"""Q-attention: Q-learning in which the action is a pixel to look at."""

from itertools import starmap

import torch
from torch import Tensor

from armkit.agents.arm import losses
from armkit.agents.arm.attention_networks import CompactUNet, TwinUNets, values_at
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.transitions import Transitions
from armkit.agents.compute import Compute
from armkit.agents.noise import perturbed
from armkit.agents.optimisation import Optimiser, Terms, move_target, target_copy
from armkit.agents.protocol import AgentSpec
from armkit.agents.schedule import Schedule
from armkit.agents.state import Parts
from armkit.agents.view import View
from armkit.helpers.observation import SUCCESS_REWARD

_TEMPERATURE = 0.1
"""Turns Q values into a distribution over pixels, as a fraction of the success reward."""


class QAttentionAgent:
    """The half of ARM that picks where to look. `NextBestPoseAgent` drives it."""

    def __init__(
        self,
        config: ArmConfig,
        spec: AgentSpec,
        *,
        device: torch.device | str = "cpu",
        compute: Compute | None = None,
    ) -> None:
        self._config, self._device, self._compute = config, torch.device(device), compute or Compute()
        self._best_return = SUCCESS_REWARD * config.reward_scale
        self._schedule = Schedule(self._compute, self._device, separable=config.qattention_norm != "batch")
        self._next_value = self._compute.compiled(self._value_of, self._device)
        self._terms = self._compute.compiled(self._loss_terms, self._device)
        network = TwinUNets if config.qattention_network == "twin" else CompactUNet
        self._network: TwinUNets | CompactUNet = network(config, spec).to(device)
        self._target = target_copy(self._network)
        self._optimiser = Optimiser(
            self._network.parameters(),
            lr=config.qattention_lr,
            weight_decay=config.qattention_weight_decay,
            clip=config.qattention_grad_clip,
            clip_by=config.grad_clip_by,
        )

    @torch.no_grad()
    def look(self, view: View, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """The chosen (row, column) of each sample, and min(Q1, Q2) as a picture (B, H, W) in 0..1."""
        q = self._network.eval()(view).amin(1)
        above_median = (q - q.flatten(1).median(1).values[:, None, None]).clamp(min=0)
        picture = (above_median / above_median.amax((1, 2), keepdim=True).clamp(min=1e-12)) ** 2
        return _best_pixel(perturbed(q, self._config.attention_noise * self._best_return, generator)), picture

    def update(self, step: int, batch: Transitions) -> Terms:
        """One gradient step. Returns each sample's losses and errors."""
        self._network.train()
        rewarded = self._config.learn_from_reward
        pieces = self._schedule.pieces(batch, *([self._td_target(batch)] if rewarded else []))
        terms = self._optimiser.minimise(starmap(self._terms, pieces), lr_scale=self._config.lr_scale(step))
        move_target(self._target, self._network, self._config.qattention_tau)
        return terms

    def _td_target(self, batch: Transitions) -> Tensor:
        value = self._schedule.next_values(self._next_value, batch)[:, 0]
        return (batch.reward.clamp(min=0) + batch.discount * value).clamp(0, self._best_return)

    def _value_of(self, view: View) -> Tensor:
        with self._compute.reduced_precision(self._device):
            return (
                self._target.at(view, _best_pixel(self._network(view).amin(1))).amin(1, keepdim=True).float()
            )

    def _loss_terms(self, batch: Transitions, target: Tensor | None = None) -> Terms:
        config = self._config
        with self._compute.reduced_precision(self._device):
            maps = self._network(batch.view).float()
        q = values_at(maps, batch.pixel)
        terms, loss = {"q": q.mean(1)}, torch.zeros_like(batch.reward)
        if target is not None:
            terms["td_error"] = losses.huber(q, target[:, None]).sum(1)
            loss = batch.attention_share * terms["td_error"]
        if config.qattention_lambda_qreg:
            terms["regulariser_loss"] = config.qattention_lambda_qreg * maps.square().sum((1, 2, 3)) / 2
            loss = loss + terms["regulariser_loss"]
        if config.attention_cloning_weight:
            temperature = _TEMPERATURE * self._best_return
            surprise = (maps.flatten(2) / temperature).logsumexp(2) - q / temperature
            terms["cloning_loss"] = batch.cloning_share * surprise.mean(1)
            loss = loss + config.attention_cloning_weight * terms["cloning_loss"]
        return {**terms, "loss": loss}

    def _policy_parts(self) -> Parts:
        return {"attention": self._network}

    def _training_parts(self) -> Parts:
        return {"attention_target": self._target, "attention_optimiser": self._optimiser}


def _best_pixel(q: Tensor) -> Tensor:
    index = q.flatten(1).argmax(1)
    return torch.stack([index // q.shape[2], index % q.shape[2]], 1)
