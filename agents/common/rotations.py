"""Differentiable conversions between rotations. Quaternions are xyzw."""

import torch
from torch import Tensor
from torch.nn import functional


def quaternion_to_matrix(quat_xyzw: Tensor) -> Tensor:
    """Unit quaternions (B, 4) to matrices (B, 3, 3)."""
    vector, w = quat_xyzw[:, :3], quat_xyzw[:, 3, None, None]
    cross = _cross_matrix(vector)
    return torch.eye(3, device=vector.device) + 2 * w * cross + 2 * cross @ cross


def matrix_to_quaternion(matrix: Tensor) -> Tensor:
    """Matrices (B, 3, 3) to unit quaternions (B, 4) with w >= 0."""
    trace = matrix.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
    turn = matrix - matrix.mT
    skew = torch.stack([turn[:, 2, 1], turn[:, 0, 2], turn[:, 1, 0]], 1)
    symmetric = matrix + matrix.mT + (1 - trace) * torch.eye(3, device=matrix.device)
    # Each row of this 4 q q^T is a multiple of q; the one with the largest diagonal is well conditioned.
    outer = torch.cat(
        [torch.cat([symmetric, skew[:, :, None]], 2), torch.cat([skew[:, None], 1 + trace], 2)], 1
    )
    best = outer.diagonal(dim1=1, dim2=2).argmax(1)
    return canonical(functional.normalize(outer.take_along_dim(best[:, None, None], 1)[:, 0], dim=1))


def canonical(quat_xyzw: Tensor) -> Tensor:
    """The same rotations with w >= 0."""
    return torch.where(quat_xyzw[:, 3:] < 0, -quat_xyzw, quat_xyzw)


def multiply(left_xyzw: Tensor, right_xyzw: Tensor) -> Tensor:
    """The rotations (B, 4) that apply `right` and then `left`, with w >= 0."""
    a, s, b, t = left_xyzw[:, :3], left_xyzw[:, 3:], right_xyzw[:, :3], right_xyzw[:, 3:]
    return canonical(torch.cat([s * b + t * a + a.cross(b, dim=1), s * t - (a * b).sum(1, keepdim=True)], 1))


def rotation_vector_to_quaternion(vector: Tensor) -> Tensor:
    """Axis times angle in radians (B, 3) to unit quaternions (B, 4)."""
    half_angle = vector.norm(dim=1, keepdim=True) / 2
    return torch.cat([vector / 2 * torch.sinc(half_angle / torch.pi), half_angle.cos()], 1)


def axes_to_matrix(axes: Tensor) -> Tensor:
    """Rough z and x axes (B, 6) to matrices (B, 3, 3): a representation with no jump anywhere."""
    z = functional.normalize(axes[:, :3], dim=1)
    y = functional.normalize(z.cross(axes[:, 3:], dim=1), dim=1)
    return torch.stack([y.cross(z, dim=1), y, z], 2)


def angle_between(a_xyzw: Tensor, b_xyzw: Tensor) -> Tensor:
    """Radians (B,) from one rotation to the other, with a finite gradient at 0."""
    chord = torch.minimum((a_xyzw - b_xyzw).norm(dim=1), (a_xyzw + b_xyzw).norm(dim=1))
    return 4 * torch.asin(chord / 2)


def angle_between_matrices(a: Tensor, b: Tensor) -> Tensor:
    """The same for matrices (B, 3, 3). It has no gradient within a degree of a half turn."""
    return 2 * torch.asin(((a - b).norm(dim=(1, 2)) / 8**0.5).clamp(max=0.99997))


def _cross_matrix(vector: Tensor) -> Tensor:
    basis = torch.eye(3, device=vector.device).expand(len(vector), 3, 3)
    return basis.cross(vector[:, None].expand(-1, 3, -1), dim=2)


def pointing_down(heading: Tensor) -> Tensor:
    """The quaternions (B, 4) of a gripper that points down, turned about the vertical by radians (B,)."""
    zero = torch.zeros_like(heading)
    return torch.stack([-(heading / 2).sin(), (heading / 2).cos(), zero, zero], 1)


def heading_of(quat_xyzw: Tensor) -> Tensor:
    """The heading (B,) of the nearest `pointing_down`. Only a gripper that points straight up has none."""
    return 2 * torch.atan2(-quat_xyzw[:, 0], quat_xyzw[:, 1])
