"""Proprioception in a form that small networks learn from quickly."""

import torch
from torch import Tensor

from armkit.helpers.observation import FINGER_TRAVEL, ObservationSpec


def encoded_size(spec: ObservationSpec) -> int:
    return spec.low_dim_size - 1 + spec.episode_length


def actions_taken(low_dim: Tensor, spec: ObservationSpec) -> Tensor:
    last = spec.episode_length - 1
    return ((1 - low_dim[:, -1]) * last / 2).round().clamp(0, last)


def encode(low_dim: Tensor, spec: ObservationSpec) -> Tensor:
    """Fingers scaled to 0..1, and the step as a one-hot vector, since neighbouring steps act unalike."""
    arm, fingers, _ = low_dim.tensor_split([-3, -1], dim=1)
    one_hot = actions_taken(low_dim, spec)[:, None] == torch.arange(
        spec.episode_length, device=low_dim.device
    )
    return torch.cat([arm, fingers / FINGER_TRAVEL, one_hot], 1)
