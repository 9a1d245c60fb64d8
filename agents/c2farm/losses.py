"""C2F-ARM's losses, as pure functions of each choice's Q values (B, options) and the choices made (B, n)."""

import torch
from torch import Tensor
from torch.nn import functional

_LAST_LEVELS_CHOICES = 5
"""A voxel, three angles and the gripper."""
_ANGLES = slice(-4, -1)
_TEMPERATURE = 0.1
"""Turns Q values into a distribution over options."""


def chosen(heads: list[Tensor], choices: Tensor) -> Tensor:
    """The value (B, n) of each choice."""
    return torch.cat([q.gather(1, choices[:, i, None]) for i, q in enumerate(heads)], 1)


def by_level(values: Tensor) -> Tensor:
    """One number for each choice (B, n) to their mean at each level (B, levels)."""
    earlier, last = values.tensor_split([-_LAST_LEVELS_CHOICES], dim=1)
    return torch.cat([earlier, last.mean(1, keepdim=True)], 1)


def td_error(values: Tensor, target: Tensor) -> Tensor:
    """Huber errors (B, levels) of the chosen values (B, n), from one target for each level."""
    targets = torch.cat([target[:, :-1], target[:, -1:].expand(-1, _LAST_LEVELS_CHOICES)], 1)
    return by_level(functional.huber_loss(values, targets, reduction="none"))


def q_penalty(heads: list[Tensor], translation_weight: float, rotation_weight: float) -> Tensor:
    """The weighted mean size (B,) of each level's voxel values, and of the angles' and gripper's."""
    translation = torch.stack([q.abs().mean(1) for q in heads[: _ANGLES.start]]).sum(0)
    rotation = torch.cat(heads[_ANGLES.start :], 1).abs().mean(1)
    return translation_weight * translation + rotation_weight * rotation


def cloning_error(heads: list[Tensor], choices: Tensor, angle_smoothing_bins: float) -> Tensor:
    """Cross-entropies (B, n) of the choices. An angle's label is a Gaussian that wraps around."""
    log_chances = [(q / _TEMPERATURE).log_softmax(1) for q in heads]
    errors = -chosen(log_chances, choices)
    if angle_smoothing_bins:
        angles = torch.stack(log_chances[_ANGLES], 1)
        bins = angles.shape[2]
        gap = (torch.arange(bins, device=angles.device) - choices[:, _ANGLES, None]).abs()
        labels = (-((torch.minimum(gap, bins - gap) / angle_smoothing_bins) ** 2) / 2).softmax(2)
        errors[:, _ANGLES] = -(labels * angles).sum(2)
    return errors
