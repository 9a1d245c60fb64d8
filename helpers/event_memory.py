"""What a policy with no clock remembers of its episode: how often it has arrived here, and from where.

It counts events and not steps, so a miss does not put it out of step with the demos.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.spaces import Array

SAME_PLACE = 0.02
"""Metres within which two positions are one place, if the gripper is in the same state."""
MOST_ARRIVALS = 12
"""Greater counts are remembered as this one."""
COUNT_ONLY, WITH_ORIGIN = 1, 4
"""The values of `ObservationSpec.memory_size` for a policy that has a memory."""


class Memory(NamedTuple):
    """An observation's `memory`. With `COUNT_ONLY`, `origin` has no numbers."""

    arrivals: Array
    """(..., 1): the most times that the hand has come here from any one place, and at least 1."""
    origin: Array
    """(..., 3): from the hand to the place that it last came from, in world metres. 0 until it has moved."""

    @classmethod
    def of(cls, vector: Array) -> "Memory":
        return cls(vector[..., :1], vector[..., 1:])


def recall(positions: NDArray[Any], is_open: NDArray[np.bool_], size: int) -> NDArray[np.float32]:
    """The memory (size,) at the last of an episode's stops (N, 3), which are where each action began.

    A missed press lands elsewhere, so the return from it is counted apart from the returns from real ones.
    """

    def same_place(these: Any, those: Any) -> NDArray[np.bool_]:
        near = np.linalg.norm(positions[these] - positions[those], axis=-1) < SAME_PLACE
        return near & (is_open[these] == is_open[those])

    stops = np.arange(len(positions) - 1)
    left = stops[~same_place(stops, stops + 1)]
    sources = left[same_place(left + 1, -1)]
    arrivals = same_place(sources[:, None], sources).sum(1).max(initial=1)
    origin = positions[left[-1] if len(left) else -1] - positions[-1]
    return np.hstack(Memory(min(arrivals, MOST_ARRIVALS), origin))[:size].astype(np.float32)
