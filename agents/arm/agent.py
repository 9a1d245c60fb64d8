"""ARM, from a replay batch to its gradients.

`NextBestPoseAgent.update` is one whole update: it augments the batch, then steps the attention, any critics
and the actor. Below it are the attention and the losses.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.conv_networks import ConvActor, ConvCritic, ConvEncoder
from armkit.agents.arm.looking import (
    NOT_CHOSEN,
    best_pixel,
    crop_at,
    points_around,
    strangeness,
)
from armkit.agents.arm.method import check_fit
from armkit.agents.arm.networks import (
    CompactUNet,
    PoseDistribution,
    ReliefUNet,
    TwinUNets,
    Values,
    pick,
    values_at,
)
from armkit.agents.arm.point_networks import ObjectActor, PointActor, PointCritic, PointEncoder
from armkit.agents.arm.transitions import Transitions, augment, moved, windowed
from armkit.agents.common.augmentation import Noise, perturbed
from armkit.agents.common.compute import Compute
from armkit.agents.common.inputs import PreprocessAgent, View
from armkit.agents.common.micro_batches import MicroBatches, rows
from armkit.agents.common.misses import with_misses
from armkit.agents.common.optimisation import (
    Optimiser,
    Parts,
    SavedInParts,
    Terms,
    huber,
    move_target,
    summarise,
    target_copy,
)
from armkit.agents.common.recipe import priorities
from armkit.agents.protocol import ActResult, Agent, AgentSpec, Batch
from armkit.helpers.observation import SUCCESS_REWARD
from armkit.helpers.spaces import ACTION_SIZE

_CLONING_TEMPERATURE = 0.1
"""Turns Q values into a distribution over pixels, as a fraction of the success reward."""
_POSE_NETWORKS: dict[str, tuple[Any, Any, Any]] = {
    "conv": (ConvEncoder, ConvActor, ConvCritic),
    "point": (PointEncoder, PointActor, PointCritic),
    "object": (PointEncoder, ObjectActor, PointCritic),
}
_ATTENTION_NETWORKS: dict[str, type[TwinUNets | CompactUNet]] = {
    "twin": TwinUNets,
    "compact": CompactUNet,
    "relief": ReliefUNet,
}
_PICTURED_SAMPLES = 4
_LEAST_ALPHA = 1e-30
"""Stands for 0, whose logarithm would look like divergence."""
_PER_METRE, _PER_RADIAN = 10.0, 0.5


class NextBestPoseAgent(SavedInParts):
    """All of ARM, given its attention. It takes what `PreprocessAgent` makes."""

    def __init__(
        self,
        config: ArmConfig,
        spec: AgentSpec,
        *,
        attention: QAttentionAgent,
        device: torch.device | str = "cpu",
        seed: int = 0,
        compute: Compute | None = None,
    ) -> None:
        check_fit(config, spec)
        self._config, self._spec, self._attention = config, spec, attention
        self._reads_next_state = config.learn_from_reward
        self._has_window = config.pose_network != "object"
        self._device, self._seed, self._compute = torch.device(device), seed, compute or Compute()
        self._best_return = SUCCESS_REWARD * config.reward_scale
        self._micro_batches = MicroBatches(self._compute, self._device)
        self._next_value = self._compute.compiled(self._value_of, self._device)
        self._critic_terms = self._compute.compiled(self._critic_loss_terms, self._device)
        self._actor_terms = self._compute.compiled(self._actor_loss_terms, self._device)
        self._latest: Transitions | None = None

        encoder, actor, critic = _POSE_NETWORKS[config.pose_network]
        self._encoder, self._actor = encoder(config, spec).to(device), actor(config, spec).to(device)
        if self._compute.acts_only:
            return
        self._critic = critic(config, spec).to(device)
        self._encoder_target, self._critic_target = target_copy(self._encoder), target_copy(self._critic)
        log_alpha = torch.tensor(math.log(max(config.alpha, _LEAST_ALPHA)), device=device)
        self._log_alpha = nn.ParameterList([log_alpha])
        self._critic_optimiser = Optimiser(
            [*self._encoder.parameters(), *self._critic.parameters()],
            lr=config.next_best_pose_critic_lr,
            weight_decay=config.next_best_pose_critic_weight_decay,
            clip=config.next_best_pose_critic_grad_clip,
            clip_by=config.grad_clip_by,
        )
        self._actor_optimiser = Optimiser(
            # With no critic to train the shared encoder, the actor does.
            [*self._actor.parameters(), *([] if config.learn_from_reward else self._encoder.parameters())],
            lr=config.next_best_pose_actor_lr,
            weight_decay=config.next_best_pose_actor_weight_decay,
            clip=config.next_best_pose_actor_grad_clip,
            clip_by=config.grad_clip_by,
        )
        self._alpha_optimiser = Optimiser(self._log_alpha.parameters(), lr=config.alpha_lr)

    @torch.inference_mode()
    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        view = View.of(observation, self._spec, axis=2, timed=self._config.include_time)
        pixel, attention = self._attention.look(view, generator)
        poses: PoseDistribution = self._actor(self._encoder(self._crop(view, pixel)))
        if generator is None:
            action = poses.mode()
        else:
            action, _ = poses.sample(torch.randn(1, ACTION_SIZE, generator=generator).to(self._device))
        (row, column), height = pixel[0].tolist(), self._spec.observation.image_shape[0]
        elements = {
            f"{camera}_pixel_coord": np.array(
                (row % height, column) if index == row // height else (NOT_CHOSEN, NOT_CHOSEN), np.int32
            )
            for index, camera in enumerate(self._spec.observation.cameras)
        }
        pictures = attention[0].unflatten(0, (-1, height)).cpu().numpy()
        return ActResult(
            action=action[0].cpu().numpy(),
            elements=elements,
            attention=pictures[0],
            value=None if (q := self._attention._latest_q) is None else q[0, row, column].item(),
            attentions=pictures,
        )

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        config, noise = self._config, Noise(self._seed, step, self._device)
        with self._compute.updating(self._device):
            self._latest = Transitions.of(batch, config, self._spec)
            images = windowed(self._latest, config, self._spec, noise)
            if config.augment_misses:
                images = images.missed(with_misses(batch, images.view, self._spec.observation, noise))
            images = augment(images, config, self._spec, noise)
            if not config.learn_from_reward:
                return summarise(self._clone(step, images, noise))
            terms = {"attention": self._attention.update(step, images)}
            crops = self._crops(images, noise)
            terms["critic"] = self._update_critic(step, crops, noise)
            terms["actor"] = self._update_actor(step, crops, noise, terms["critic"]["target"])
            move_target(self._critic_target, self._critic, config.next_best_pose_tau)
            move_target(self._encoder_target, self._encoder, config.next_best_pose_tau)

        priority = priorities(terms["attention"]["td_error"], terms["critic"]["td_error"])
        return {**summarise(terms), "priority": priority}

    def pictures(self) -> dict[str, NDArray[Any]]:
        # Learning itself needs no OpenCV.
        from armkit.agents.arm.pictures import attention_strip, crop_strip, in_place

        if self._latest is None:
            return {}
        view = rows(self._latest.view, slice(_PICTURED_SAMPLES))
        pixel, attention = self._attention.look(view)
        crop = partial(self._crop, pixel=pixel)
        return {
            "attention/heat_map": attention_strip(view.rgb, attention),
            "attention/crop": crop_strip(crop(view).rgb if self._has_window else in_place(view, crop)),
        }

    def _crop(self, view: View, pixel: Tensor, noise: Noise | None = None) -> View:
        if self._has_window:
            return crop_at(view, pixel, self._config)
        seen = view.inside(self._spec.scene_bounds)[:, -1]
        return points_around(view, pixel, seen, self._config.crop_points, noise)

    def _crops(self, batch: Transitions, noise: Noise) -> Transitions:
        """The batch as the actor and critics see it."""
        config, pixel, next_view, next_pixel = self._config, batch.pixel, batch.next_view, batch.next_pixel
        if self._has_window:
            pixel = pixel + noise.whole(config.crop_jitter, *pixel.shape)
        if config.learn_from_reward:
            if config.attention_target == "object":
                next_pixel, _ = self._attention.look(next_view)
            next_view = self._crop(next_view, next_pixel, noise)
        crops = replace(batch, view=self._crop(batch.view, pixel, noise), next_view=next_view)
        # That attention would not notice, so only the crop is moved.
        return moved(crops, config, self._spec, noise) if config.qattention_network == "relief" else crops

    def _clone(self, step: int, images: Transitions, noise: Noise) -> dict[str, Terms]:
        """With no critic, neither half needs the other's step."""
        actor: Terms = {}
        attended = images.thinned(self._config.attention_samples(len(images.reward)))

        def step_actor() -> None:
            actor.update(self._step_actor(step, self._crops(images, noise)))

        # A subclass may have an `update` of its own.
        if self._compute.uses_second_thread(self._device) and type(self._attention) is QAttentionAgent:
            attention = self._attention._update(step, attended, step_actor)
        else:
            attention = self._attention.update(step, attended)
            step_actor()
        return {"attention": attention, "actor": actor}

    def _update_critic(self, step: int, batch: Transitions, noise: Noise) -> Terms:
        config = self._config
        next_noise = noise.normal(*batch.action.shape)
        value = self._micro_batches.next_values(self._next_value, batch, next_noise)
        target = batch.reward[:, None] + batch.discount[:, None] * value
        if config.critic_target == "clamped":
            target = target.clamp(0, self._best_return)
        pieces = starmap(self._critic_terms, self._micro_batches.pieces(batch, target))
        return self._critic_optimiser.minimise(pieces, lr_scale=config.lr_scale(step))

    def _value_of(self, crop: View, noise: Tensor) -> Tensor:
        action, log_prob = self._actor(self._encoder(crop)).sample(noise)
        value = self._critic_values(self._critic_target, self._encoder_target(crop), action).value.amin(1)
        return value - self._alpha() * log_prob[:, None] if self._config.critic_target == "soft" else value

    def _critic_loss_terms(self, batch: Transitions, target: Tensor) -> Terms:
        value, confidence_logit = self._critic_values(self._critic, self._encoder(batch.view), batch.action)
        error = critic_error(value, confidence_logit, target)
        return {
            "loss": batch.critic_share * error.sum(1),
            "td_error": error.mean(1),
            "q": value.mean((1, 2)),
            "target": target.mean(1),
        }

    def _update_actor(self, step: int, batch: Transitions, noise: Noise, td_target: Tensor) -> Terms:
        config = self._config
        weight = config.actor_q_weight if step >= config.actor_q_start else 0.0
        unit = torch.ones_like(td_target)
        if config.actor_q_normalised:
            unit = unit * td_target.abs().mean().clamp(min=1e-3 * self._best_return)
        batch = replace(batch, actor_share=weight * batch.actor_share)
        terms = self._step_actor(step, batch, noise.normal(*batch.action.shape), unit)
        terms["alpha"] = self._alpha()
        if config.alpha_auto_tune:
            shortfall = (terms["log_prob"] + self._actor.target_entropy).mean(0, keepdim=True)
            self._alpha_optimiser.minimise([{"loss": -self._log_alpha[0].exp() * shortfall}])
        return terms

    def _step_actor(self, step: int, batch: Transitions, *sac_inputs: Tensor) -> Terms:
        pieces = starmap(self._actor_terms, self._micro_batches.pieces(batch, *sac_inputs))
        return self._actor_optimiser.minimise(pieces, lr_scale=self._config.lr_scale(step))

    def _actor_loss_terms(self, batch: Transitions, *sac_inputs: Tensor) -> Terms:
        with torch.set_grad_enabled(not self._config.learn_from_reward):
            features = self._encoder(batch.view)
        poses: PoseDistribution = self._actor(features)
        terms, loss = {}, torch.zeros_like(batch.reward)
        if sac_inputs:
            noise, value_unit = sac_inputs
            action, terms["log_prob"] = poses.sample(noise)
            value = most_confident_value(*self._critic_values(self._critic, features, action)).amin(1)
            loss = batch.actor_share * (self._alpha() * terms["log_prob"] - value / value_unit)
        if self._config.pose_cloning_weight:
            terms["cloning_loss"] = batch.cloning_share * cloning_error(poses, batch.action)
            loss = loss + self._config.pose_cloning_weight * terms["cloning_loss"]
        return {**terms, "loss": loss}

    def _critic_values(self, critic: nn.Module, features: Any, action: Tensor) -> Values:
        with self._compute.reduced_precision(self._device):
            return critic(features, action)

    def _alpha(self) -> Tensor:
        return self._log_alpha[0].detach().exp()

    def _policy_parts(self) -> Parts:
        return {**self._attention._policy_parts(), "encoder": self._encoder, "actor": self._actor}

    def _training_parts(self) -> Parts:
        return {
            **self._attention._training_parts(),
            "critic": self._critic,
            "critic_target": self._critic_target,
            "encoder_target": self._encoder_target,
            "log_alpha": self._log_alpha,
            "critic_optimiser": self._critic_optimiser,
            "actor_optimiser": self._actor_optimiser,
            "alpha_optimiser": self._alpha_optimiser,
        }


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
        self._micro_batches = MicroBatches(
            self._compute, self._device, separable=config.qattention_norm != "batch"
        )
        self._next_value = self._compute.compiled(self._value_of, self._device)
        self._terms = self._compute.compiled(self._loss_terms, self._device)
        self._spec = spec
        self._latest_q: Tensor | None = None
        self._network = _ATTENTION_NETWORKS[config.qattention_network](config, spec).to(device)
        if self._compute.acts_only:
            return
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
        q = self._latest_q = self._choices(self._in_mode(training=False)(view), view)
        median = q.where(q.isfinite(), torch.nan).flatten(1).nanmedian(1).values.nan_to_num()
        above_median = (q - median[:, None, None]).clamp(min=0)
        picture = (above_median / above_median.amax((1, 2), keepdim=True).clamp(min=1e-12)) ** 2
        return best_pixel(perturbed(q, self._config.attention_noise * self._best_return, generator)), picture

    def update(self, step: int, batch: Transitions) -> Terms:
        """One gradient step. Returns each sample's losses and errors."""
        return self._update(step, batch)

    def _update(self, step: int, batch: Transitions, beside: Callable[[], object] | None = None) -> Terms:
        self._in_mode(training=True)
        rewarded = self._config.learn_from_reward
        pieces = self._micro_batches.pieces(batch, *([self._td_target(batch)] if rewarded else []))
        terms = self._optimiser.minimise(
            starmap(self._terms, pieces), lr_scale=self._config.lr_scale(step), beside=beside
        )
        if rewarded:
            move_target(self._target, self._network, self._config.qattention_tau)
        return terms

    def _in_mode(self, *, training: bool) -> nn.Module:
        """Switching visits every layer, so it is not done for nothing."""
        return self._network if self._network.training == training else self._network.train(training)

    def _choices(self, maps: Tensor, view: View) -> Tensor:
        """min(Q1, Q2) as (B, H, W), and minus infinity where there is no object to look at."""
        q = maps[:, :2].amin(1)
        if self._config.attention_target == "pose":
            return q
        if self._spec.observation.goal_size:
            q = q - _CLONING_TEMPERATURE * self._best_return * strangeness(view, self._spec)
        return q.masked_fill(view.inside(self._spec.scene_bounds)[:, -1] == 0, -torch.inf)

    def _td_target(self, batch: Transitions) -> Tensor:
        value = self._micro_batches.next_values(self._next_value, batch)[:, 0]
        return (batch.reward.clamp(min=0) + batch.discount * value).clamp(0, self._best_return)

    def _value_of(self, view: View) -> Tensor:
        with self._compute.reduced_precision(self._device):
            pixel = best_pixel(self._choices(self._network(view), view))
            return self._target.at(view, pixel).amin(1, keepdim=True).float()

    def _loss_terms(self, batch: Transitions, target: Tensor | None = None) -> Terms:
        config = self._config
        with self._compute.reduced_precision(self._device):
            maps = self._network(batch.view).float()
        q = values_at(maps, batch.pixel)
        terms, loss = {"q": q.mean(1)}, torch.zeros_like(batch.reward)
        if target is not None:
            terms["td_error"] = huber(q, target[:, None]).sum(1)
            loss = batch.attention_share * terms["td_error"]
        if config.qattention_lambda_qreg:
            terms["regulariser_loss"] = config.qattention_lambda_qreg * maps.square().sum((1, 2, 3)) / 2
            loss = loss + terms["regulariser_loss"]
        if config.attention_cloning_weight:
            log_chance = (maps.flatten(2) * (1 / _CLONING_TEMPERATURE / self._best_return)).log_softmax(2)
            if config.attention_target == "object":
                surprise = -(log_chance * batch.label.flatten(1)[:, None]).sum(2)
            else:
                index = batch.pixel[:, 0] * maps.shape[3] + batch.pixel[:, 1]
                surprise = -pick(log_chance, index[:, None, None].expand(-1, maps.shape[1], 1))
            terms["cloning_loss"] = batch.cloning_share * surprise.mean(1)
            loss = loss + config.attention_cloning_weight * terms["cloning_loss"]
        return {**terms, "loss": loss}

    def _policy_parts(self) -> Parts:
        return {"attention": self._network}

    def _training_parts(self) -> Parts:
        return {"attention_target": self._target, "attention_optimiser": self._optimiser}


def critic_error(value: Tensor, confidence_logit: Tensor | None, target: Tensor) -> Tensor:
    """Errors (B, 2) of both critics, from their values (B, 2, pixels) and targets (B, pixels)."""
    error = huber(value, target[:, None])
    if confidence_logit is not None:
        error = error * confidence_logit.sigmoid() - functional.logsigmoid(confidence_logit)
    return error.mean(2)


def most_confident_value(value: Tensor, confidence_logit: Tensor | None) -> Tensor:
    """Each critic's value (B, 2) at its most confident pixel."""
    if confidence_logit is None:
        return value[:, :, 0]
    return pick(value, confidence_logit.argmax(2, keepdim=True))


def cloning_error(poses: PoseDistribution, target: Tensor) -> Tensor:
    """The errors (B,) of position, rotation and gripper as one number."""
    metres = functional.l1_loss(poses.position, target[:, :3], reduction="none").sum(1)
    is_open = (target[:, 7] > 0.5).float()
    gripper = functional.binary_cross_entropy_with_logits(poses.gripper_logit, is_open, reduction="none")
    return gripper.add(metres, alpha=_PER_METRE).add(poses.radians_from(target[:, 3:7]), alpha=_PER_RADIAN)


def build(config: ArmConfig, spec: AgentSpec, device: torch.device, seed: int, compute: Compute) -> Agent:
    attention = QAttentionAgent(config, spec, device=device, compute=compute)
    pose = NextBestPoseAgent(config, spec, attention=attention, device=device, seed=seed, compute=compute)
    return PreprocessAgent(pose, device=device)
