"""The next-best-pose agent: soft actor-critic on the crop that Q-attention chose."""

import math
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from armkit.agents.arm import losses
from armkit.agents.arm.attention import QAttentionAgent
from armkit.agents.arm.augmentation import augment, pixel_offsets
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.conv_networks import ConvActor, ConvCritic, ConvEncoder
from armkit.agents.arm.pictures import attention_strip, crop_strip
from armkit.agents.arm.point_networks import PointActor, PointCritic, PointEncoder
from armkit.agents.arm.pose_protocol import PoseDistribution
from armkit.agents.arm.transitions import Transitions, View
from armkit.agents.optimisation import Optimiser, move_target, target_copy
from armkit.agents.protocol import ActResult, AgentSpec, Batch
from armkit.agents.state import Parts, gather_state, restore_state
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ACTION_SIZE, SUCCESS_REWARD

_NETWORKS = {"conv": (ConvEncoder, ConvActor, ConvCritic), "point": (PointEncoder, PointActor, PointCritic)}
_PICTURED_SAMPLES = 4


class NextBestPoseAgent:
    """All of ARM, given its attention. It takes what `PreprocessAgent` makes."""

    def __init__(
        self,
        config: ArmConfig,
        spec: AgentSpec,
        *,
        attention: QAttentionAgent,
        device: torch.device | str = "cpu",
        seed: int = 0,
    ) -> None:
        _check_fit(config, spec)
        self._config, self._spec, self._attention = config, spec, attention
        self._camera = spec.observation.cameras[0]
        self._device = torch.device(device)
        self._generator = torch.Generator().manual_seed(seed)
        self._latest: Transitions | None = None

        networks = (network(config, spec).to(device) for network in _NETWORKS[config.pose_network])
        self._encoder, self._actor, self._critic = networks
        self._encoder_target, self._critic_target = target_copy(self._encoder), target_copy(self._critic)
        log_alpha = torch.tensor(math.log(config.alpha) if config.alpha else -math.inf, device=device)
        self._log_alpha = nn.ParameterList([log_alpha])
        self._critic_optimiser = Optimiser(
            [*self._encoder.parameters(), *self._critic.parameters()],
            lr=config.next_best_pose_critic_lr,
            weight_decay=config.next_best_pose_critic_weight_decay,
            clip=config.next_best_pose_critic_grad_clip,
            clip_by=config.grad_clip_by,
        )
        self._actor_optimiser = Optimiser(
            self._actor.parameters(),
            lr=config.next_best_pose_actor_lr,
            weight_decay=config.next_best_pose_actor_weight_decay,
            clip=config.next_best_pose_actor_grad_clip,
            clip_by=config.grad_clip_by,
        )
        self._alpha_optimiser = Optimiser(self._log_alpha.parameters(), lr=config.alpha_lr)

    @torch.no_grad()
    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        view = View.of(observation, self._camera)
        pixel, attention = self._attention.look(view)
        poses: PoseDistribution = self._actor(self._encoder(view.crop(pixel, self._config.crop_shape)))
        action = poses.mode() if generator is None else poses.sample(self._noise(1, generator))[0]
        return ActResult(
            action=action[0].cpu().numpy(),
            elements={f"{self._camera}_pixel_coord": pixel[0].int().cpu().numpy()},
            attention=attention[0].cpu().numpy(),
        )

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        config = self._config
        self._latest = Transitions.of(batch, config, self._spec)
        transitions = augment(self._latest, config, self._spec, self._generator)
        attention_error, attention_metrics = self._attention.update(step, transitions)

        jitter = pixel_offsets(transitions.pixel, config.crop_jitter, self._generator)
        crop = transitions.view.crop(transitions.pixel + jitter, config.crop_shape)
        critic_error, critic_metrics = self._update_critic(step, transitions, crop)
        actor_metrics = self._update_actor(step, transitions, crop)
        move_target(self._critic_target, self._critic, config.next_best_pose_tau)
        move_target(self._encoder_target, self._encoder, config.next_best_pose_tau)

        priority = losses.priority(attention_error, critic_error)
        return {**attention_metrics, **critic_metrics, **actor_metrics, "priority": priority}

    def pictures(self) -> dict[str, NDArray[Any]]:
        if self._latest is None:
            return {}
        view, shown = self._latest.view, slice(_PICTURED_SAMPLES)
        view = View(view.rgb[shown], view.cloud[shown], view.valid[shown], view.low_dim[shown])
        pixel, attention = self._attention.look(view)
        return {
            "attention/heat_map": attention_strip(view.rgb, attention),
            "attention/crop": crop_strip(view.crop(pixel, self._config.crop_shape).rgb),
        }

    def policy_state(self) -> dict[str, Tensor]:
        return gather_state(self._policy_parts())

    def load_policy_state(self, state: dict[str, Tensor]) -> None:
        restore_state(self._policy_parts(), state)

    def training_state(self) -> dict[str, Tensor]:
        return gather_state(self._training_parts())

    def load_training_state(self, state: dict[str, Tensor]) -> None:
        restore_state(self._training_parts(), state)

    def _update_critic(self, step: int, batch: Transitions, crop: View) -> tuple[Tensor, dict[str, Tensor]]:
        target = self._td_target(batch)
        values = self._critic(self._encoder(crop), batch.action)
        error = losses.critic_error(values.value, values.confidence_logit, target)
        loss = (batch.importance.sqrt() * error.sum(1)).mean()
        return error.detach().mean(1), {
            "critic/grad_norm": self._critic_optimiser.minimise(loss, lr_scale=self._config.lr_scale(step)),
            "critic/loss": loss.detach(),
            "critic/q": values.value.detach().mean(),
            "critic/target": target.mean(),
        }

    @torch.no_grad()
    def _td_target(self, batch: Transitions) -> Tensor:
        config = self._config
        crop = batch.next_view.crop(batch.next_pixel, config.crop_shape)
        action, log_prob = self._actor(self._encoder(crop)).sample(self._noise(len(batch.action)))
        value = self._critic_target(self._encoder_target(crop), action).value.amin(1)
        reward, discount = batch.reward[:, None], batch.discount[:, None]
        if config.critic_target == "soft":
            return reward + discount * (value - self._alpha() * log_prob[:, None])
        return (reward + discount * value).clamp(0, SUCCESS_REWARD * config.reward_scale)

    def _update_actor(self, step: int, batch: Transitions, crop: View) -> dict[str, Tensor]:
        config = self._config
        with torch.no_grad():
            features = self._encoder(crop)
        poses: PoseDistribution = self._actor(features)
        action, log_prob = poses.sample(self._noise(len(batch.action)))
        value = losses.most_confident_value(*self._critic(features, action)).amin(1)
        if config.actor_q_normalised:
            value = value / value.detach().abs().mean().clamp(min=1e-3 * SUCCESS_REWARD * config.reward_scale)
        sac = batch.importance.sqrt() * (self._alpha() * log_prob - value)
        weight = config.actor_q_weight if step >= config.actor_q_start else 0.0
        loss = weight * losses.masked_mean(sac, ~batch.demo | config.actor_q_on_demos)
        metrics = {"log_prob": log_prob.mean(), "alpha": self._alpha()}
        if config.pose_cloning_weight:
            error = losses.pose_distance(poses.mode(), batch.action)
            error = error + poses.gripper_error((batch.action[:, 7] > 0.5).float())
            metrics["cloning_loss"] = losses.masked_mean(error, batch.imitate)
            loss = loss + config.pose_cloning_weight * metrics["cloning_loss"]
        metrics["loss"] = loss
        metrics["grad_norm"] = self._actor_optimiser.minimise(loss, lr_scale=config.lr_scale(step))
        if config.alpha_auto_tune:
            shortfall = (log_prob.detach() + poses.target_entropy).mean()
            self._alpha_optimiser.minimise(-self._log_alpha[0].exp() * shortfall)
        return {f"actor/{name}": value.detach() for name, value in metrics.items()}

    def _alpha(self) -> Tensor:
        return self._log_alpha[0].detach().exp()

    def _noise(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        return torch.randn(count, ACTION_SIZE, generator=generator or self._generator).to(self._device)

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
            "generator": self._generator,
        }


def _check_fit(config: ArmConfig, spec: AgentSpec) -> None:
    cameras, shape = spec.observation.cameras, spec.observation.image_shape
    if len(cameras) != 1:
        raise ArmkitError(
            f"ARM looks through one camera, not {len(cameras)}. Set rlbench.cameras={cameras[0]}."
        )
    if config.crop_shape[0] > shape[0] or config.crop_shape[1] > shape[1]:
        raise ArmkitError(
            f"method.crop_shape {list(config.crop_shape)} does not fit in an image {shape[0]} high and "
            f"{shape[1]} wide. Make it smaller, or raise rlbench.camera_resolution."
        )
