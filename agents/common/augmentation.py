"""Seeded noise for updates and exploration, and the augmentation that moves a scene with its action."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from armkit.agents.common import rotations
from armkit.agents.common.config import RecipeConfig
from armkit.agents.common.inputs import View
from armkit.agents.protocol import AgentSpec


class Noise:
    """Drawn on the learner's device from the seed and the update's number, so there is no state to save."""

    def __init__(self, seed: int, step: int, device: torch.device) -> None:
        self._device = device
        self._generator = torch.Generator(device if device.type == "cuda" else "cpu")
        self._generator.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

    def uniform(self, most: float, *shape: int) -> Tensor:
        """From -most to most."""
        return torch.empty(shape, device=self._device).uniform_(-most, most, generator=self._generator)

    def fraction(self, *shape: int) -> Tensor:
        """From 0 to 1."""
        return torch.rand(shape, generator=self._generator, device=self._device)

    def whole(self, most: int, *shape: int) -> Tensor:
        """Whole numbers from -most to most, both included."""
        return torch.randint(-most, most + 1, shape, generator=self._generator, device=self._device)


def perturbed(q: Tensor, temperature: float, generator: torch.Generator | None) -> Tensor:
    """Values with Gumbel noise, whose best is a draw from the softmax of `q / temperature`."""
    if generator is None or not temperature:
        return q
    return q - temperature * torch.empty(q.shape).exponential_(generator=generator).log().to(q.device)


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
