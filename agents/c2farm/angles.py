"""Rotations as bins of three extrinsic xyz Euler angles. Bin 0 is at -180 degrees."""

import torch
from torch import Tensor

from armkit.agents import rotations

_GIMBAL_LOCK = 1e-3
"""Below this cosine of the y angle, the x and z angles turn about one axis."""


def quaternion_to_bins(quat_xyzw: Tensor, bins: int) -> Tensor:
    """Unit quaternions (B, 4) to the nearest bin of each angle (B, 3)."""
    matrix = rotations.quaternion_to_matrix(quat_xyzw)
    cos_y = matrix[:, :2, 0].norm(dim=1)
    locked = cos_y < _GIMBAL_LOCK
    x = torch.atan2(matrix[:, 2, 1], matrix[:, 2, 2]).masked_fill(locked, 0.0)
    y = torch.atan2(-matrix[:, 2, 0], cos_y)
    z = torch.where(
        locked, torch.atan2(-matrix[:, 0, 1], matrix[:, 1, 1]), torch.atan2(matrix[:, 1, 0], matrix[:, 0, 0])
    )
    return ((torch.stack([x, y, z], 1) / (2 * torch.pi) + 0.5) * bins).round().long() % bins


def bins_to_quaternion(index: Tensor, bins: int) -> Tensor:
    """Bins (B, 3) to unit quaternions (B, 4) with w >= 0."""
    turns = torch.diag_embed((index / bins - 0.5) * (2 * torch.pi))
    x, y, z = map(rotations.rotation_vector_to_quaternion, turns.unbind(1))
    return rotations.multiply(z, rotations.multiply(y, x))
