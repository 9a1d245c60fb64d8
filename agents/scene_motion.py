"""Moving a scene and its action together, which keeps the action right."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents import rotations
from armkit.agents.config import RecipeConfig
from armkit.agents.noise import Noise
from armkit.agents.protocol import AgentSpec
from armkit.agents.view import View


def move_scene(
    view: View, action: Tensor, config: RecipeConfig, spec: AgentSpec, noise: Noise
) -> tuple[View, Tensor]:
    """Each sample turned about the vertical and shifted horizontally, at random."""
    if not (config.augment_shift or config.augment_yaw):
        return view, action
    turn = functional.pad(noise.uniform(config.augment_yaw, len(action), 1), (2, 0))
    shift = functional.pad(noise.uniform(config.augment_shift, len(action), 2), (0, 1))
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

    points = view.cloud.flatten(2).unflatten(1, (-1, 3))
    points = (points + motion[:, None] @ points + translation[:, None, :, None]) * view.valid.flatten(2)[
        :, :, None
    ]
    low_dim = move_pose(view.low_dim, 1) if spec.observation.include_pose else view.low_dim
    view = replace(view, cloud=points.reshape(view.cloud.shape), low_dim=low_dim)
    return view, move_pose(action, 0)
