"""A replay sample as ARM's attention learns from it, and as its actor and critics do."""

import math
from dataclasses import replace

import torch

from armkit.agents.arm.attention_targets import stored_pixel, with_object_target
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.crops import crop
from armkit.agents.common.augmentation import augment, move_scene
from armkit.agents.common.noise import Noise
from armkit.agents.common.transitions import Transitions, imitated, mean_weights
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec, Batch

_NEAR_TARGET = 0.7
"""The fraction of a window's rows, and of its columns, that lie around the target."""


def transitions_of(batch: Batch, view: View, config: ArmConfig, spec: AgentSpec) -> Transitions:
    pixel = stored_pixel(batch, spec, view, batch["action"].float())
    cloning_weight = mean_weights(imitated(batch, config, spec))
    return Transitions.of(batch, view, spec, config.discount, pixel=pixel, cloning_weight=cloning_weight)


def for_attention(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    """Augmented images, and the attention's labels."""
    batch = windowed(batch, config, spec, noise)
    batch = augment(batch, config, spec, noise, max_pixels=config.augment_pixels)
    if config.attention_target == "object":
        batch = with_object_target(batch, spec, noise)
    return move_scene(batch, config, spec, noise) if _sees_world_coordinates(config) else batch


def for_actor(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    """What `for_attention` gave, cropped around its target pixels."""
    pixel = batch.pixel
    if config.pose_network != "object":
        pixel = pixel + noise.integers(config.crop_jitter, *pixel.shape)
    batch = replace(batch, view=crop(batch.view, pixel, config, spec, noise))
    return batch if _sees_world_coordinates(config) else move_scene(batch, config, spec, noise)


def _sees_world_coordinates(config: ArmConfig) -> bool:
    """If the attention does not, only the actor's crop needs the random move, which is much cheaper."""
    return config.qattention_network != "relief"


def windowed(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    """Cuts large images down to the rows and columns around the target, and a random stretch of others.

    So every pixel is at times a wrong answer. The window is rolled, or the target would always be central.
    """
    if config.pose_network != "object" or not config.qattention_window:
        return batch
    height, width = (min(size, config.qattention_window) for size in spec.observation.image_shape)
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
