"""A preprocessed replay sample, in the terms that ARM's losses use."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.protocol import AgentSpec, Batch


@dataclass(frozen=True)
class View:
    """What one camera and the arm report. T is the number of frames of history."""

    rgb: Tensor
    """(B, 3T, H, W) in -1..1."""
    cloud: Tensor
    """(B, 3T, H, W) in world metres."""
    valid: Tensor
    """(B, T, H, W), False in holes."""
    low_dim: Tensor

    @classmethod
    def of(cls, batch: Batch, camera: str, suffix: str = "") -> "View":
        keys = (f"{camera}_rgb", f"{camera}_point_cloud", f"{camera}_valid", "low_dim_state")
        return cls(*(batch[key + suffix] for key in keys))

    def take(self, rows: Tensor, columns: Tensor) -> "View":
        """The view at the given rows (B, h) and columns (B, w) of each sample."""
        index = (rows[:, :, None] * self.rgb.shape[3] + columns[:, None, :]).flatten(1)[:, None]
        rgb, cloud, valid = (
            image.flatten(2).gather(2, index.expand(-1, image.shape[1], -1)).unflatten(2, (rows.shape[1], -1))
            for image in (self.rgb, self.cloud, self.valid)
        )
        return replace(self, rgb=rgb, cloud=cloud, valid=valid)

    def crop(self, pixel: Tensor, config: ArmConfig) -> "View":
        """The slice centred on each (row, column), moved to stay inside the image."""
        spans = []
        for axis, (size, whole) in enumerate(zip(config.crop_shape, self.rgb.shape[2:], strict=True)):
            start = (pixel[:, axis, None] - size // 2).clamp(0, whole - size)
            span = start + torch.arange(size, device=pixel.device)
            spans.append((span * (whole - 1) / whole).round().long() if config.published_crop else span)
        return self.take(*spans)


@dataclass(frozen=True, kw_only=True)
class Transitions:
    view: View
    pixel: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    """The weight of the next state's value: 0 after a true end, but not after a time-out."""
    next_view: View
    next_pixel: Tensor
    attention_share: Tensor
    """Each loss is a sum over samples with a share like this, so micro-batches add up to the whole."""
    critic_share: Tensor
    actor_share: Tensor
    cloning_share: Tensor

    @classmethod
    def of(cls, batch: Batch, config: ArmConfig, spec: AgentSpec) -> "Transitions":
        camera = spec.observation.cameras[0]
        reward, demo = batch["reward"].float(), batch["demo"].bool()
        ended = batch["terminal"].bool() & ~batch["timeout"].bool()
        importance = (batch.get("sampling_probabilities", torch.ones_like(reward)).float() + 1e-10).rsqrt()
        importance = importance / importance.max()
        imitate = demo
        if config.self_imitation:
            remaining = batch["steps_to_success"]
            imitate = demo | ((remaining > 0) & (remaining <= spec.demo_steps))
        return cls(
            view=View.of(batch, camera),
            pixel=batch[f"{camera}_pixel_coord"].long(),
            action=batch["action"].float(),
            reward=reward * config.reward_scale,
            discount=~ended * config.discount ** batch.get("steps", torch.ones_like(reward)).float(),
            next_view=View.of(batch, camera, "_tp1"),
            next_pixel=batch[f"{camera}_pixel_coord_tp1"].long(),
            attention_share=importance / len(reward),
            critic_share=importance.sqrt() / len(reward),
            actor_share=importance.sqrt() * _shares(~demo | config.actor_q_on_demos),
            cloning_share=_shares(imitate),
        )


def _shares(mask: Tensor) -> Tensor:
    return mask / mask.sum().clamp(min=1)
