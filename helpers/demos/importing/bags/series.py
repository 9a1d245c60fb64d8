"""Something that a bag measures over time, to be interpolated to the times of its images."""

from array import array
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from armkit.helpers.camera import FloatArray, is_unit
from armkit.helpers.errors import ArmkitError
from armkit.helpers.rotations import pose_matrix
from armkit.helpers.spaces import Pose

_BATCH = 2048
"""Samples that are gathered before those that are not needed are dropped."""
_STALE = 1.0
"""Seconds before the recording began. An older sample is a latched one, and says nothing of the motion."""


class Series:
    """Keeps only the samples on either side of each wanted time, so a fast topic takes little memory."""

    def __init__(self, name: str, size: int, wanted: FloatArray) -> None:
        self.name, self._width, self._wanted = name, 1 + size, wanted
        self._numbers, self._limit = array("d"), _BATCH * self._width
        self.delay = 0.0
        """How long after its stamp the latest sample was recorded."""
        self._count = 0

    def add(self, time: float, received: float, values: Iterable[float]) -> None:
        self.delay, self._count = received - time, self._count + 1
        self._numbers.append(time)
        self._numbers.extend(values)
        if len(self._numbers) > self._limit:
            self._numbers = array("d", self._needed_rows().tobytes())
            self._limit = 2 * len(self._numbers) + _BATCH * self._width

    @property
    def times(self) -> FloatArray:
        return self._rows[:, 0]

    @property
    def values(self) -> FloatArray:
        return self._rows[:, 1:]

    @property
    def period(self) -> float:
        """The mean seconds between samples."""
        return float(np.ptp(self.times)) / self._count

    @property
    def is_constant(self) -> bool:
        return bool((self.values == self.values[0]).all())

    def number_at(self, times: FloatArray, *, is_angle: bool = False) -> FloatArray:
        """(N,), for a series of one number. An angle may wrap around between two samples."""
        values = self.values[:, 0]
        return np.interp(times, self.times, np.unwrap(values) if is_angle else values)

    def transform_at(self, times: FloatArray) -> FloatArray:
        """(N, 4, 4), for a series of poses."""
        positions, quats = Pose.of(self.values)
        if not (is_unit(quats).all() and np.isfinite(positions).all()):
            raise ArmkitError(
                f"{self.name} has a pose that is NaN, or has no unit quaternion. Check its publisher."
            )
        if self.is_constant:
            return np.broadcast_to(pose_matrix(self.values[0]), (len(times), 4, 4))
        turns = Slerp(self.times, Rotation.from_quat(quats))(times.clip(self.times[0], self.times[-1]))
        shifts = np.column_stack([np.interp(times, self.times, axis) for axis in positions.T])
        return pose_matrix(np.concatenate(Pose(shifts, turns.as_quat()), -1))

    @cached_property
    def _rows(self) -> FloatArray:
        return self._needed_rows()

    def _needed_rows(self) -> FloatArray:
        """In the order of time. Of samples with one stamp, the last is kept."""
        rows = np.array(self._numbers).reshape(-1, self._width)[::-1]
        if (is_recent := rows[:, 0] > -_STALE).any():
            rows = rows[is_recent]
        times, order = np.unique(rows[:, 0], return_index=True)
        after = times.searchsorted(self._wanted)
        return rows[order[np.unique(np.r_[0, after - 1, after, len(times)].clip(0, len(times) - 1))]]
