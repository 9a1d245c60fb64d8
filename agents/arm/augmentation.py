"""Random changes to a transition that keep its action right. The next state is left as it is."""

from dataclasses import replace

import torch
from torch import Tensor

from armkit.agents import rotations
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.transitions import Transitions
from armkit.agents.protocol import AgentSpec


def augment(
    batch: Transitions, config: ArmConfig, spec: AgentSpec, generator: torch.Generator
) -> Transitions:
    if config.augment_pixels:
        batch = _shift_image(batch, pixel_offsets(batch.pixel, config.augment_pixels, generator))
    if config.augment_shift or config.augment_yaw:
        draws = 2 * torch.rand(len(batch.action), 3, generator=generator) - 1
        turn = torch.tensor([0.0, 0.0, config.augment_yaw]) * draws
        shift = torch.tensor([config.augment_shift, config.augment_shift, 0.0]) * draws
        batch = _move_scene(batch, turn.to(batch.action), shift.to(batch.action), spec)
    return batch


def pixel_offsets(like: Tensor, most: int, generator: torch.Generator) -> Tensor:
    return torch.randint(-most, most + 1, like.shape, generator=generator).to(like)


def _shift_image(batch: Transitions, offset: Tensor) -> Transitions:
    shape = batch.view.rgb.shape[2:]
    pixel = torch.stack([(batch.pixel + offset)[:, axis].clamp(0, shape[axis] - 1) for axis in (0, 1)], 1)
    rows, columns = (
        (torch.arange(size, device=pixel.device) - (pixel - batch.pixel)[:, axis, None]).clamp(0, size - 1)
        for axis, size in enumerate(shape)
    )
    return replace(batch, view=batch.view.take(rows, columns), pixel=pixel)


def _move_scene(batch: Transitions, turn: Tensor, shift: Tensor, spec: AgentSpec) -> Transitions:
    quaternion = rotations.rotation_vector_to_quaternion(turn)
    matrix = rotations.quaternion_to_matrix(quaternion)
    centre = turn.new_tensor(spec.scene_bounds).view(2, 3).mean(0)
    translation = centre + shift - matrix @ centre

    def move_pose(vector: Tensor, start: int) -> Tensor:
        before, position, rotation, after = vector.tensor_split([start, start + 3, start + 7], dim=1)
        position = (matrix @ position[:, :, None])[:, :, 0] + translation
        return torch.cat([before, position, rotations.multiply(quaternion, rotation), after], 1)

    view = batch.view
    points = view.cloud.flatten(2).unflatten(1, (-1, 3))
    points = (matrix[:, None] @ points + translation[:, None, :, None]) * view.valid.flatten(2)[:, :, None]
    low_dim = move_pose(view.low_dim, 1) if spec.observation.include_pose else view.low_dim
    view = replace(view, cloud=points.reshape(view.cloud.shape), low_dim=low_dim)
    return replace(batch, view=view, action=move_pose(batch.action, 0))
