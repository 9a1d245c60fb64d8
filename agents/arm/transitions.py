"""A replay sample in the terms of ARM's losses, and its augmentation."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.looking import (
    carried,
    object_target,
    remoteness,
    stored_pixel,
)
from armkit.agents.common.augmentation import Noise, move_scene
from armkit.agents.common.inputs import View
from armkit.agents.common.micro_batches import rows
from armkit.agents.common.misses import Missed
from armkit.agents.common.photometric import bare_table, restyle
from armkit.agents.common.recipe import discounts, imitated, importances, shares
from armkit.agents.protocol import AgentSpec, Batch

_NEAR_TARGET = 0.7
"""The share of a window's rows, and of its columns, that lie around the target."""


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """A preprocessed replay sample, in the terms that the losses use."""

    view: View
    pixel: Tensor
    label: Tensor
    """Under `attention_target=object`, once augmented: a distribution over the pixels (B, H, W)."""
    hand: Tensor
    """(B, 7): the gripper's pose as the images show it, if the proprioception has one."""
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
    def of(cls, batch: Batch, config: ArmConfig, spec: AgentSpec) -> Transitions:
        reward, action, demo = batch["reward"].float(), batch["action"].float(), batch["demo"].bool()
        view = next_view = View.of(batch, spec, axis=2, timed=config.include_time)
        pixel = next_pixel = stored_pixel(batch, spec, view, action)
        if config.learn_from_reward:  # Nothing else reads the next state.
            next_view = View.of(batch, spec, "_tp1", axis=2, timed=config.include_time)
            next_pixel = stored_pixel(batch, spec, next_view, action, "_tp1")
        importance = importances(batch)
        return cls(
            view=view,
            pixel=pixel,
            label=torch.zeros_like(reward),
            hand=view.low_dim[:, 1:8],
            action=action,
            reward=reward * config.reward_scale,
            discount=discounts(batch, config.discount),
            next_view=next_view,
            next_pixel=next_pixel,
            attention_share=importance / len(reward),
            critic_share=importance.sqrt() / len(reward),
            actor_share=importance.sqrt() * shares(~demo | config.actor_q_on_demos),
            cloning_share=shares(imitated(batch, config, spec)),
        )

    def thinned(self, count: int) -> Transitions:
        """So many of the samples, evenly spread, for a cloning loss."""
        total = len(self.reward)
        if count == total:
            return self
        some = rows(self, torch.arange(count, device=self.reward.device) * total // count)
        return replace(some, cloning_share=shares(some.cloning_share > 0))

    def missed(self, missed: Missed) -> Transitions:
        return replace(
            self,
            view=missed.view,
            hand=torch.cat([self.hand[:, :3] + missed.hand_shift, self.hand[:, 3:]], 1),
            action=missed.action,
            attention_share=self.attention_share * ~missed.undone,
            critic_share=self.critic_share * ~missed.undone,
        )


def windowed(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    """Large images cut down to the rows and columns around the target, and a stretch of others at random.

    So every pixel is at times a wrong answer. They are rolled, or their place would give the target away.
    """
    height, width = config.learned_shape(spec.observation.image_shape)
    if (height, width) == spec.observation.image_shape:
        return batch
    spans, pixel = [], []
    for axis, size in enumerate((height * len(spec.observation.cameras), width)):
        whole = batch.view.rgb.shape[2 + axis]
        near = math.ceil(size * _NEAR_TARGET)
        roll, gap = ((noise.fraction(len(batch.pixel), 1) * n).long() for n in (size, whole - size + 1))
        order = (torch.arange(size, device=roll.device) - roll) % size
        spans.append((batch.pixel[:, axis, None] - near // 2 + order + gap * (order >= near)) % whole)
        pixel.append((roll + near // 2) % size)
    return replace(batch, view=batch.view.take(*spans), pixel=torch.cat(pixel, 1))


def augment(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    """Random changes that keep each action right, and the attention's label. The next state is left."""
    if config.augment_pixels:
        batch = _shift_image(batch, noise.whole(config.augment_pixels, len(batch.action), 2))
    view, on_object = batch.view, config.attention_target == "object"
    if on_object or config.augment_looks:
        bare = bare_table(view)
        if config.augment_looks:
            view = restyle(view, bare, noise)
        if on_object:
            remote = remoteness(batch.view, batch.action[:, :3], bare)
            if spec.follows_path and spec.observation.include_pose:
                remote += carried(batch.view, batch.hand)
            seen = view.inside(spec.scene_bounds)[:, -1]
            label, pixel = object_target(remote, seen, noise)
            # A step that is not cloned is only valued, and so is the very pixel that was chosen in it.
            samples = torch.arange(len(seen), device=seen.device)
            kept = (batch.cloning_share == 0) & (seen[samples, *batch.pixel.T] > 0)
            batch = replace(batch, label=label, pixel=batch.pixel.where(kept[:, None], pixel))
    batch = replace(batch, view=view)
    return batch if config.qattention_network == "relief" else moved(batch, config, spec, noise)


def moved(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    view, action = move_scene(batch.view, batch.action, config, spec, noise)
    return replace(batch, view=view, action=action)


def _shift_image(batch: Transitions, offset: Tensor) -> Transitions:
    shape = batch.view.rgb.shape[2:]
    pixel = torch.stack([(batch.pixel + offset)[:, axis].clamp(0, shape[axis] - 1) for axis in (0, 1)], 1)
    spans = (
        (torch.arange(size, device=pixel.device) - (pixel - batch.pixel)[:, axis, None]).clamp(0, size - 1)
        for axis, size in enumerate(shape)
    )
    return replace(batch, view=batch.view.take(*spans), pixel=pixel)
