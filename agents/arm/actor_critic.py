"""ARM's policy learned from reward, as published: Q-learning for the attention, and SAC for the pose.

Both halves also get their cloning loss, if it has a weight.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from armkit.agents.arm.attention import QAttentionAgent
from armkit.agents.arm.attention_targets import stored_pixel
from armkit.agents.arm.batches import for_actor, for_attention, transitions_of
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.crops import crop
from armkit.agents.arm.losses import attention_td_loss, cloning_loss, pose_cloning_loss
from armkit.agents.arm.networks import CRITICS
from armkit.agents.arm.policy import ArmPolicy, attend, best_return
from armkit.agents.arm.zoom import overview, stride_of
from armkit.agents.common.critics import CriticEnsemble, td_target
from armkit.agents.common.executor import Executor
from armkit.agents.common.noise import Noise
from armkit.agents.common.optimisation import Optimiser, Terms, move_target, summarise, target_copy
from armkit.agents.common.policy_agent import Learner, Parts
from armkit.agents.common.sac import SoftActorCritic
from armkit.agents.common.transitions import Transitions, mean_weights, priorities
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec, Batch


class ActorCritic(Learner):
    def __init__(
        self,
        policy: ArmPolicy,
        attention: QAttentionAgent,
        config: ArmConfig,
        spec: AgentSpec,
        executor: Executor,
    ) -> None:
        self._policy, self._attention, self._config, self._spec = policy, attention, config, spec
        self._executor = executor
        self._best_return = best_return(config)
        attention.loss = attention_td_loss
        # In training mode, so that any batch norm in it uses the batch's statistics, as published.
        self._attention_target = target_copy(attention.network).train()
        self.critics = CriticEnsemble(
            policy.encoder,
            CRITICS[config.pose_network](config, spec),
            executor,
            lr=config.next_best_pose_critic_lr,
            weight_decay=config.next_best_pose_critic_weight_decay,
            clip=config.next_best_pose_critic_grad_clip,
            clip_by=config.grad_clip_by,
        )
        self._sac = SoftActorCritic(policy.actor, self.critics, alpha=config.alpha, alpha_lr=config.alpha_lr)
        self._actor_optimiser = Optimiser(policy.actor.parameters(), **config.actor_optimiser_settings())
        next_value, self._target_range = {
            "soft": (self._sac.soft_value, (-math.inf, math.inf)),
            "clamped": (self._sac.plain_value, (0, self._best_return)),
        }[config.critic_target]
        self._next_pose_value = executor.compiled(next_value)
        self._next_pixel_value = executor.compiled(self._best_pixel_value)
        self._actor_loss = executor.compiled(self._actor_loss_of)

    def update(self, step: int, batch: Batch, noise: Noise) -> dict[str, Tensor]:
        config, spec = self._config, self._spec
        sample = transitions_of(batch, self._policy.view(batch), config, spec)
        next_view = self._policy.view(batch, "_tp1")
        sample = replace(
            sample, reward=sample.reward * config.reward_scale, next_view=overview(next_view, config, spec)
        )

        images = for_attention(sample, config, spec, noise)
        attention = self._attention.update(step, replace(images, td_target=self.attention_targets(images)))
        move_target(self._attention_target, self._attention.network, config.qattention_tau)

        next_crop = crop(next_view, self._next_pixel(batch, next_view, sample.next_view), config, spec, noise)
        crops = for_actor(replace(images, next_view=next_crop), sample, config, spec, noise)
        critic = self._update_critics(step, crops, noise)
        uses_q = ~batch["demo"].bool() | config.actor_q_on_demos
        actor = self.update_actor(step, crops, noise, uses_q, critic["target"])
        move_target(self.critics.critics_target, self.critics.critics, config.next_best_pose_tau)
        move_target(self.critics.encoder_target, self.critics.encoder, config.next_best_pose_tau)

        metrics = summarise({"attention": attention, "critic": critic, "actor": actor})
        return {**metrics, "priority": priorities(attention["td_error"], critic["td_error"])}

    def attention_targets(self, images: Transitions) -> Tensor:
        """(B,), by double Q-learning over the next image's pixels."""
        with self._attention.batch_statistics():
            value = self._attention.executor.next_values(self._next_pixel_value, images)[:, 0]
        return (images.reward.clamp(min=0) + images.discount * value).clamp(0, self._best_return)

    def _best_pixel_value(self, view: View) -> Tensor:
        with self._executor.reduced_precision():
            pixel, _ = attend(self._attention.network, view, self._config, self._spec)
            return self._attention_target.at(view, pixel).amin(1, keepdim=True).float()

    def _next_pixel(self, batch: Batch, next_view: View, whole: View) -> Tensor:
        """Replay's pixels mark poses, so an attention that learns objects has to pick its own."""
        if self._config.attention_target == "object":
            with torch.no_grad():
                return attend(self._attention.network, whole, self._config, self._spec)[0]
        pixel = stored_pixel(batch, self._spec, next_view, batch["action"].float(), "_tp1")
        return pixel // stride_of(self._config, self._spec)

    def _update_critics(self, step: int, crops: Transitions, noise: Noise) -> Terms:
        value = self._executor.next_values(self._next_pose_value, crops, noise.normal(*crops.action.shape))
        # As published, the pose's losses get only the root of the importance weight.
        weight = crops.importance.sqrt() / len(crops) * (crops.td_weight > 0)
        target = td_target(crops, value).clamp(*self._target_range)
        return self.critics.update(replace(crops, td_weight=weight), target, self._config.lr_scale(step))

    def update_actor(
        self, step: int, crops: Transitions, noise: Noise, uses_q: Tensor, targets: Tensor
    ) -> Terms:
        """`uses_q` marks the samples that the SAC loss covers, and `targets` are the critics' TD targets."""
        config = self._config
        weight = config.actor_q_weight if step >= config.actor_q_start else 0.0
        weights, scale = weight * (crops.importance.sqrt() * mean_weights(uses_q)), torch.ones_like(targets)
        if config.actor_q_normalised:
            scale = scale * targets.abs().mean().clamp(min=1e-3 * self._best_return)
        losses = self._executor.losses(
            self._actor_loss, crops, noise.normal(*crops.action.shape), weights, scale
        )
        terms = self._actor_optimiser.minimise(losses, lr_scale=config.lr_scale(step))
        terms["alpha"] = self._sac.alpha()
        if config.alpha_auto_tune:
            self._sac.tune_alpha(terms["log_prob"])
        return terms

    def _actor_loss_of(self, crops: Transitions, noise: Tensor, weight: Tensor, value_scale: Tensor) -> Terms:
        with torch.no_grad():  # Only the critics train the encoder.
            features = self._policy.encoder(crops.view)
        poses = self._policy.actor(features)
        terms = self._sac.actor_loss(features, poses, noise, weight, value_scale)
        if self._config.pose_cloning_weight:
            # An actor that zooms is cloned at the demonstrated heading, and not at the one that it chose.
            zooms, actor = self._config.zooms, self._policy.actor
            terms["cloning_loss"] = (
                cloning_loss(actor, features, crops) if zooms else pose_cloning_loss(poses, crops)
            )
            terms["loss"] = terms["loss"] + self._config.pose_cloning_weight * terms["cloning_loss"]
        return terms

    def parts(self) -> Parts:
        return {
            **self._sac.parts(),
            "attention_target": self._attention_target,
            "attention_optimiser": self._attention.optimiser,
            "actor_optimiser": self._actor_optimiser,
        }
