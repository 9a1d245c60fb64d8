"""A replay sample as ARM's attention learns from it, and as its actor and critics do."""

import math
from dataclasses import replace

import torch

from armkit.agents.arm.attention_targets import stored_pixel, with_object_target
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.crops import crop
from armkit.agents.arm.held import with_load_moved
from armkit.agents.arm.losses import heading_turns
from armkit.agents.arm.zoom import overview, point_at, stride_of, windows, zoom
from armkit.agents.common.augmentation import augment, move_scene
from armkit.agents.common.misses import with_hand_moved
from armkit.agents.common.noise import Noise
from armkit.agents.common.photometric import randomise_appearance
from armkit.agents.common.transitions import Transitions, imitated, mean_weights
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.spaces import ArmState, Pose

_NEAR_TARGET = 0.7
"""The fraction of a window's rows, and of its columns, that lie around the target."""


def transitions_of(batch: Batch, view: View, config: ArmConfig, spec: AgentSpec) -> Transitions:
    pixel = stored_pixel(batch, spec, view, batch["action"].float())
    cloning_weight = mean_weights(imitated(batch, config, spec))
    labels = {"pixel": pixel, "cloning_weight": cloning_weight, "is_demo": batch["demo"].bool()}
    return Transitions.of(batch, view, spec, config.discount, **labels)


def for_attention(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    """Augmented images, and the attention's labels."""
    batch = replace(
        batch, view=overview(batch.view, config, spec), pixel=batch.pixel // stride_of(config, spec)
    )
    batch = windowed(batch, config, spec, noise)
    batch = augment(batch, config, spec, noise, max_pixels=config.augment_pixels)
    if config.attention_target == "object":
        batch = with_object_target(batch, config, spec, noise)
    return move_scene(batch, config, spec, noise) if _moves_whole_image(config) else batch


def for_actor(
    batch: Transitions, stored: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise
) -> Transitions:
    """What `for_attention` made of `stored`, cropped around its target pixels."""
    if config.zooms:
        return _zoomed(batch, stored, config, spec, noise)
    pixel = batch.pixel
    if not config.sees_points:
        pixel = pixel + noise.integers(config.crop_jitter, *pixel.shape)
    batch = replace(batch, view=crop(batch.view, pixel, config, spec, noise))
    return batch if _moves_whole_image(config) else move_scene(batch, config, spec, noise)


def _zoomed(
    batch: Transitions, stored: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise
) -> Transitions:
    """Of the image at full resolution, only the windows are augmented, which is much cheaper."""
    centre = point_at(batch.view, batch.pixel)
    window = windows(stored.view, centre, spec)
    if batch.hand is not None:
        shift = Pose.of(batch.hand).position - ArmState.of(stored.view.low_dim).position
        window = with_hand_moved(window, stored, shift)
    changed = randomise_appearance(window, noise) if config.augment_looks else window
    points = zoom(changed, batch.view, centre, config.crop_points, spec, noise)
    if batch.hand is not None:
        points = with_load_moved(points, window, stored, spec.observation, noise)
    return move_scene(
        replace(batch, view=points, turns=heading_turns(len(batch), noise)), config, spec, noise
    )


def _moves_whole_image(config: ArmConfig) -> bool:
    """If the attention takes no world coordinates, only the actor's crop needs the random move."""
    return config.qattention_network in ("twin", "compact") and not config.zooms


def windowed(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    """Cuts large images down to the rows and columns around the target, and a random stretch of others.

    So every pixel is at times a wrong answer. The window is rolled, or the target would always be central.
    """
    if not config.sees_points or not config.qattention_window:
        return batch
    cameras, (rows, columns) = len(spec.observation.cameras), batch.view.rgb.shape[2:]
    height, width = (min(size, config.qattention_window) for size in (rows // cameras, columns))
    if (height, width) == (rows // cameras, columns):
        return batch
    spans, pixel = [], []
    for axis, size in enumerate((height * cameras, width)):
        whole = batch.view.rgb.shape[2 + axis]
        near = math.ceil(size * _NEAR_TARGET)
        roll, gap = ((noise.fraction(len(batch.pixel), 1) * n).long() for n in (size, whole - size + 1))
        order = (torch.arange(size, device=roll.device) - roll) % size
        spans.append((batch.pixel[:, axis, None] - near // 2 + order + gap * (order >= near)) % whole)
        pixel.append((roll + near // 2) % size)
    return replace(batch, view=batch.view.take(*spans), pixel=torch.cat(pixel, 1))
