"""Random changes to a transition that keep its action right. The next state is left as it is."""

from dataclasses import replace

import torch
from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.transitions import Transitions
from armkit.agents.noise import Noise
from armkit.agents.protocol import AgentSpec
from armkit.agents.scene_motion import move_scene


def augment(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    count = len(batch.action)
    if config.augment_pixels:
        batch = _shift_image(batch, noise.whole(config.augment_pixels, count, 2))
    view, action = move_scene(batch.view, batch.action, config, spec, noise)
    return replace(batch, view=view, action=action)


def _shift_image(batch: Transitions, offset: Tensor) -> Transitions:
    shape = batch.view.rgb.shape[2:]
    pixel = torch.stack([(batch.pixel + offset)[:, axis].clamp(0, shape[axis] - 1) for axis in (0, 1)], 1)
    rows, columns = (
        (torch.arange(size, device=pixel.device) - (pixel - batch.pixel)[:, axis, None]).clamp(0, size - 1)
        for axis, size in enumerate(shape)
    )
    return replace(batch, view=batch.view.take(rows, columns), pixel=pixel)
