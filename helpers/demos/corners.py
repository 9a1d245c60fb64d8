"""The corners of a gripper's path, in position and rotation together (Ramer-Douglas-Peucker)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from armkit.helpers.camera import FloatArray
from armkit.helpers.rotations import normalised
from armkit.helpers.spaces import Pose

_TREMOR = 0.3
"""The most that smoothing may move a pose, as a fraction of the tolerances."""
_LONGEST_SPAN = 1000
"""Frames that are searched at once. Without a limit, a long zigzag would take quadratic time."""


class GripperPath:
    """Distances are in units of the tolerances: 1 is `metres` of translation, or `radians` of rotation."""

    def __init__(self, poses: FloatArray, metres: float, radians: float) -> None:
        quats = normalised(Pose.of(poses).quat_xyzw)
        # q and -q are one rotation, and a mean needs neighbours of one sign.
        flips = np.cumprod(np.where((quats[1:] * quats[:-1]).sum(axis=1) < 0, -1, 1))
        self._quats = normalised(_without_tremor(quats * np.r_[1, flips][:, None], _TREMOR * radians / 2))
        self._positions = _without_tremor(Pose.of(poses).position / metres, _TREMOR)
        self._radians = radians

    def distance(self, first: int, second: int) -> float:
        return float(np.linalg.norm(self._offsets(first, [second])))

    def strays(self, start: int, end: int) -> bool:
        """Whether a frame between the two is more than the tolerance from a straight move between them."""
        return bool(self._deviations(start, end).max() > 1)

    def corners(self, start: int, end: int) -> list[int]:
        """A few frames between the two, such that straight moves through them stay within the tolerance."""
        kept, ahead = [start], [end, *range(start + _LONGEST_SPAN, end, _LONGEST_SPAN)[::-1]]
        while ahead:
            if self.strays(kept[-1], ahead[-1]):
                ahead.append(self._farthest(kept[-1], ahead[-1]))
            else:
                kept.append(ahead.pop())
        # An early split may lie anywhere on a stretch that runs parallel to the chord.
        needed = [start]
        for frame, after in pairwise(kept[1:]):
            if self.strays(needed[-1], after):
                apex = self._farthest(needed[-1], after)
                needed.append(frame if self.strays(needed[-1], apex) or self.strays(apex, after) else apex)
        return needed[1:]

    def _farthest(self, start: int, end: int) -> int:
        return start + int(self._deviations(start, end).argmax())

    def _deviations(self, start: int, end: int) -> FloatArray:
        offsets = self._offsets(start, slice(start, end + 1))
        chord = offsets[-1]
        along = np.clip(offsets @ chord / max(chord @ chord, 1e-12), 0, 1)
        return np.linalg.norm(offsets - along[:, None] * chord, axis=1)

    def _offsets(self, start: int, frames: Sequence[int] | slice) -> FloatArray:
        """Shift and rotation vector (N, 6) from one frame to others. A straight move is a line in them."""
        from scipy.spatial.transform import Rotation  # Slow to import, and scripted demos need none.

        turns = Rotation.from_quat(self._quats[start]).inv() * Rotation.from_quat(self._quats[frames])
        return np.hstack(
            [self._positions[frames] - self._positions[start], turns.as_rotvec() / self._radians]
        )


def _without_tremor(values: FloatArray, most: float) -> FloatArray:
    """Each row moved towards the mean of its neighbours, but too little to round a corner."""
    pull = sliding_window_view(np.pad(values, ((2, 2), (0, 0)), "edge"), 5, axis=0).mean(axis=-1) - values
    return values + pull * most / np.maximum(np.linalg.norm(pull, axis=1, keepdims=True), most)
