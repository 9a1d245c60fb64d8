"""The augmentation chain: random changes to a batch that keep its actions right.

Every method calls `augment` and then `move_scene`. Neither changes the next state.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.common import event_memory, rotations
from armkit.agents.common.config import RecipeConfig
from armkit.agents.common.misses import with_misses
from armkit.agents.common.noise import Noise
from armkit.agents.common.photometric import randomise_appearance
from armkit.agents.common.transitions import Transitions
from armkit.agents.protocol import AgentSpec
from armkit.helpers.spaces import Action, ArmState


def augment(
    batch: Transitions, config: RecipeConfig, spec: AgentSpec, noise: Noise, *, max_pixels: int = 0
) -> Transitions:
    """Simulated failed grasps, a shift of the image by up to `max_pixels`, and photometric changes."""
    if config.augment_misses:
        batch = with_misses(batch, spec.observation, noise, presses_on=config.presses_on())
    if max_pixels:
        batch = _shift_image(batch, noise.integers(max_pixels, len(batch), 2))
    if config.augment_looks:
        batch = replace(batch, view=randomise_appearance(batch.view, noise), clean_view=batch.view)
    return batch


def move_scene(batch: Transitions, config: RecipeConfig, spec: AgentSpec, noise: Noise) -> Transitions:
    """Each sample's points, gripper and action, turned about the vertical and shifted horizontally."""
    if not (config.augment_shift or config.augment_yaw):
        return batch
    turn = functional.pad(noise.uniform(config.augment_yaw, len(batch), 1), (2, 0))
    shift = functional.pad(noise.uniform(config.augment_shift, len(batch), 2), (0, 1))
    quaternion = rotations.rotation_vector_to_quaternion(turn)
    matrix = rotations.quaternion_to_matrix(quaternion)
    # The scene turns about its centre.
    x, y = ((spec.scene_bounds[axis] + spec.scene_bounds[axis + 3]) / 2 for axis in (0, 1))
    motion = matrix - torch.eye(3, device=turn.device)
    translation = shift - x * motion[:, :, 0] - y * motion[:, :, 1]

    def moved(pose: Action | ArmState) -> Tensor:
        position = pose.position + (motion @ pose.position[:, :, None])[:, :, 0] + translation
        quat_xyzw = rotations.multiply(quaternion, pose.quat_xyzw)
        return torch.cat(pose._replace(position=position, quat_xyzw=quat_xyzw), 1)

    view = replace(batch.view, memory=event_memory.turned(batch.view.memory, matrix))
    points = view.cloud.flatten(2).unflatten(1, (-1, 3))
    points = points + motion[:, None] @ points + translation[:, None, :, None]
    cloud = (points * view.valid.flatten(2)[:, :, None]).reshape(view.cloud.shape)
    low_dim = moved(ArmState.of(view.low_dim)) if spec.observation.include_pose else view.low_dim
    return replace(
        batch, view=replace(view, cloud=cloud, low_dim=low_dim), action=moved(Action.of(batch.action))
    )


def _shift_image(batch: Transitions, offset: Tensor) -> Transitions:
    shape = batch.view.rgb.shape[2:]
    pixel = torch.stack([(batch.pixel + offset)[:, axis].clamp(0, shape[axis] - 1) for axis in (0, 1)], 1)
    spans = (
        (torch.arange(size, device=pixel.device) - (pixel - batch.pixel)[:, axis, None]).clamp(0, size - 1)
        for axis, size in enumerate(shape)
    )
    return replace(batch, view=batch.view.take(*spans), pixel=pixel)
