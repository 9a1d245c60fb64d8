"""The next-best-pose agent: soft actor-critic on the crop that Q-attention chose."""

import math
from dataclasses import replace
from itertools import starmap
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from armkit.agents import weighting
from armkit.agents.arm import losses
from armkit.agents.arm.attention import QAttentionAgent
from armkit.agents.arm.augmentation import augment
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.conv_networks import ConvActor, ConvCritic, ConvEncoder
from armkit.agents.arm.pictures import attention_strip, crop_strip
from armkit.agents.arm.point_networks import PointActor, PointCritic, PointEncoder
from armkit.agents.arm.pose_protocol import PoseDistribution, Values
from armkit.agents.arm.transitions import Transitions, crop_at
from armkit.agents.batches import rows
from armkit.agents.compute import Compute
from armkit.agents.noise import Noise
from armkit.agents.optimisation import Optimiser, Terms, move_target, summarise, target_copy
from armkit.agents.protocol import ActResult, AgentSpec, Batch
from armkit.agents.schedule import Schedule
from armkit.agents.state import Parts, SavedInParts
from armkit.agents.view import View
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ACTION_SIZE, SUCCESS_REWARD

_NETWORKS: dict[str, tuple[Any, Any, Any]] = {
    "conv": (ConvEncoder, ConvActor, ConvCritic),
    "point": (PointEncoder, PointActor, PointCritic),
}
_PICTURED_SAMPLES = 4
_LEAST_ALPHA = 1e-30
"""Stands for 0, whose logarithm would look like divergence."""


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
        _check_fit(config, spec)
        self._config, self._spec, self._attention = config, spec, attention
        self._camera = spec.observation.cameras[0]
        self._device, self._seed, self._compute = torch.device(device), seed, compute or Compute()
        self._best_return = SUCCESS_REWARD * config.reward_scale
        self._schedule = Schedule(self._compute, self._device)
        self._next_value = self._compute.compiled(self._value_of, self._device)
        self._critic_terms = self._compute.compiled(self._critic_loss_terms, self._device)
        self._actor_terms = self._compute.compiled(self._actor_loss_terms, self._device)
        self._latest: Transitions | None = None

        networks = (network(config, spec).to(device) for network in _NETWORKS[config.pose_network])
        self._encoder, self._actor, self._critic = networks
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

    @torch.no_grad()
    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        view = View.of(observation, self._camera)
        pixel, attention = self._attention.look(view, generator)
        poses: PoseDistribution = self._actor(self._encoder(crop_at(view, pixel, self._config)))
        if generator is None:
            action = poses.mode()
        else:
            action, _ = poses.sample(torch.randn(1, ACTION_SIZE, generator=generator).to(self._device))
        return ActResult(
            action=action[0].cpu().numpy(),
            elements={f"{self._camera}_pixel_coord": pixel[0].int().cpu().numpy()},
            attention=attention[0].cpu().numpy(),
        )

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        config, noise = self._config, Noise(self._seed, step, self._device)
        with self._compute.updating(self._device):
            self._latest = Transitions.of(batch, config, self._spec)
            images = augment(self._latest, config, self._spec, noise)
            terms = {"attention": self._attention.update(step, images)}

            jitter = noise.whole(config.crop_jitter, *images.pixel.shape)
            crops = replace(
                images,
                view=crop_at(images.view, images.pixel + jitter, config),
                next_view=crop_at(images.next_view, images.next_pixel, config),
            )
            if not config.learn_from_reward:
                return summarise({**terms, "actor": self._step_actor(step, crops)})
            terms["critic"] = self._update_critic(step, crops, noise)
            terms["actor"] = self._update_actor(step, crops, noise, terms["critic"]["target"])
            move_target(self._critic_target, self._critic, config.next_best_pose_tau)
            move_target(self._encoder_target, self._encoder, config.next_best_pose_tau)

        priority = weighting.priority(terms["attention"]["td_error"], terms["critic"]["td_error"])
        return {**summarise(terms), "priority": priority}

    def pictures(self) -> dict[str, NDArray[Any]]:
        if self._latest is None:
            return {}
        view = rows(self._latest.view, slice(_PICTURED_SAMPLES))
        pixel, attention = self._attention.look(view)
        return {
            "attention/heat_map": attention_strip(view.rgb, attention),
            "attention/crop": crop_strip(crop_at(view, pixel, self._config).rgb),
        }

    def _update_critic(self, step: int, batch: Transitions, noise: Noise) -> Terms:
        config = self._config
        next_noise = noise.normal(*batch.action.shape)
        value = self._schedule.next_values(self._next_value, batch, next_noise)
        target = batch.reward[:, None] + batch.discount[:, None] * value
        if config.critic_target == "clamped":
            target = target.clamp(0, self._best_return)
        pieces = starmap(self._critic_terms, self._schedule.pieces(batch, target))
        return self._critic_optimiser.minimise(pieces, lr_scale=config.lr_scale(step))

    def _value_of(self, crop: View, noise: Tensor) -> Tensor:
        action, log_prob = self._actor(self._encoder(crop)).sample(noise)
        value = self._judge(self._critic_target, self._encoder_target(crop), action).value.amin(1)
        return value - self._alpha() * log_prob[:, None] if self._config.critic_target == "soft" else value

    def _critic_loss_terms(self, batch: Transitions, target: Tensor) -> Terms:
        value, confidence_logit = self._judge(self._critic, self._encoder(batch.view), batch.action)
        error = losses.critic_error(value, confidence_logit, target)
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
        pieces = starmap(self._actor_terms, self._schedule.pieces(batch, *sac_inputs))
        return self._actor_optimiser.minimise(pieces, lr_scale=self._config.lr_scale(step))

    def _actor_loss_terms(self, batch: Transitions, *sac_inputs: Tensor) -> Terms:
        with torch.set_grad_enabled(not self._config.learn_from_reward):
            features = self._encoder(batch.view)
        poses: PoseDistribution = self._actor(features)
        terms, loss = {}, torch.zeros_like(batch.reward)
        if sac_inputs:
            noise, value_unit = sac_inputs
            action, terms["log_prob"] = poses.sample(noise)
            value = losses.most_confident_value(*self._judge(self._critic, features, action)).amin(1)
            loss = batch.actor_share * (self._alpha() * terms["log_prob"] - value / value_unit)
        if self._config.pose_cloning_weight:
            error = losses.pose_distance(poses.mode(), batch.action)
            error = error + poses.gripper_error((batch.action[:, 7] > 0.5).float())
            terms["cloning_loss"] = batch.cloning_share * error
            loss = loss + self._config.pose_cloning_weight * terms["cloning_loss"]
        return {**terms, "loss": loss}

    def _judge(self, critic: nn.Module, features: Any, action: Tensor) -> Values:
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


def _check_fit(config: ArmConfig, spec: AgentSpec) -> None:
    cameras, shape = spec.observation.cameras, spec.observation.image_shape
    if len(cameras) != 1:
        raise ArmkitError(
            f"{config.name} looks through one camera, not {len(cameras)}. Set rlbench.cameras={cameras[0]}."
        )
    if config.crop_shape[0] > shape[0] or config.crop_shape[1] > shape[1]:
        raise ArmkitError(
            f"method.crop_shape {list(config.crop_shape)} does not fit in an image {shape[0]} high and "
            f"{shape[1]} wide. Make it smaller, or raise rlbench.camera_resolution."
        )
