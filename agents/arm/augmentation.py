"""Random changes to a transition that keep its action right. The next state is left as it is."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents import rotations
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.transitions import Transitions
from armkit.agents.noise import Noise
from armkit.agents.protocol import AgentSpec


def augment(batch: Transitions, config: ArmConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    count = len(batch.action)
    if config.augment_pixels:
        batch = _shift_image(batch, noise.whole(config.augment_pixels, count, 2))
    if config.augment_shift or config.augment_yaw:
        turn = functional.pad(noise.uniform(config.augment_yaw, count, 1), (2, 0))
        shift = functional.pad(noise.uniform(config.augment_shift, count, 2), (0, 1))
        batch = _move_scene(batch, turn, shift, spec)
    return batch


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
    # The scene turns about its centre.
    x, y = ((spec.scene_bounds[axis] + spec.scene_bounds[axis + 3]) / 2 for axis in (0, 1))
    motion = matrix - torch.eye(3, device=turn.device)
    translation = shift - x * motion[:, :, 0] - y * motion[:, :, 1]

    def move_pose(vector: Tensor, start: int) -> Tensor:
        before, position, rotation, after = vector.tensor_split([start, start + 3, start + 7], dim=1)
        position = position + (motion @ position[:, :, None])[:, :, 0] + translation
        return torch.cat([before, position, rotations.multiply(quaternion, rotation), after], 1)

    view = batch.view
    points = view.cloud.flatten(2).unflatten(1, (-1, 3))
    points = (points + motion[:, None] @ points + translation[:, None, :, None]) * view.valid.flatten(2)[
        :, :, None
    ]
    low_dim = move_pose(view.low_dim, 1) if spec.observation.include_pose else view.low_dim
    view = replace(view, cloud=points.reshape(view.cloud.shape), low_dim=low_dim)
    return replace(batch, view=view, action=move_pose(batch.action, 0))
