"""An observation's `memory` as a network's input, and what augmentation does to it."""

import torch
from torch import Tensor

from armkit.helpers.event_memory import MOST_ARRIVALS, SAME_PLACE, WITH_ORIGIN, Memory
from armkit.helpers.observation import ObservationSpec

_SCALE = 0.1
"""Metres at which an offset is squashed to half of its limit."""
_GAIN = 3.0
"""The memory alone tells look-alike steps apart, so its numbers are larger than the rest of the state."""


def feature_size(spec: ObservationSpec) -> int:
    if not spec.memory_size:
        return 0
    return MOST_ARRIVALS - 1 + 4 * (spec.memory_size == WITH_ORIGIN)


def features(memory: Tensor) -> Tensor:
    """Whether the count is above 1, above 2 and so on, and any origin, squashed."""
    arrivals, origin = Memory.of(memory)
    parts = [arrivals > torch.arange(1, MOST_ARRIVALS, device=memory.device)]
    if origin.shape[1]:
        # A press and a miss beside it differ only in the horizontal distance.
        across = origin[:, :2].norm(dim=1, keepdim=True)
        parts += [origin / (origin.norm(dim=1, keepdim=True) + _SCALE), (across / (2 * SAME_PLACE)).tanh()]
    return _GAIN * torch.cat(parts, 1)


def turned(memory: Tensor | None, matrix: Tensor) -> Tensor | None:
    """In a scene that is turned by the rotations (B, 3, 3)."""
    if memory is None or memory.shape[1] < WITH_ORIGIN:
        return memory
    arrivals, origin = Memory.of(memory)
    return torch.cat(Memory(arrivals, (matrix @ origin[:, :, None])[:, :, 0]), 1)


def after_miss(memory: Tensor, missed: Tensor, returned: Tensor, origin: Tensor) -> Tensor:
    """Samples (B, 1) that `missed` are at a new place. Those that `returned` from a miss keep their count.

    Both have come from `origin` (B, 3), which is an offset from the hand.
    """
    was = Memory.of(memory)
    origin = origin[:, : was.origin.shape[1]].where(missed | returned, was.origin)
    return torch.cat(Memory(was.arrivals.masked_fill(missed, 1), origin), 1)
