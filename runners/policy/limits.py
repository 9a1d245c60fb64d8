"""Where an action may take the hand: position, height over the table, length of a step, and orientation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ObservationError
from armkit.helpers.rotations import canonical
from armkit.helpers.spaces import Action, Pose

_BELOW = 0.0095
"""Metres by which a target may lie below both the table and the demos' lowest pose: just under 1 cm."""
_ROUNDING = 1e-5


@dataclass(frozen=True, kw_only=True)
class Limits:
    bounds: Sequence[float]
    lowest: float
    """The z of the demos' lowest pose."""
    table: float | None = None
    """The table's z in the demos. With none, the table is where it was last seen."""
    least_table: float = -math.inf
    """A table that is seen is taken to be no lower than this, since the camera may have been knocked."""
    step: float | None = None
    """Metres that one action may move the hand."""
    orientations: Sequence[Sequence[float]] = ()
    """The demos' quaternions xyzw, from which `tilt` and `turn` are measured in degrees."""
    tilt: float | None = None
    turn: float | None = None

    def apply(
        self, action: NDArray[Any], gripper_pose: Sequence[float] | None, is_open: bool, table: float | None
    ) -> tuple[NDArray[np.float32], str | None]:
        """The nearest action inside the limits, and any limit that it met, given the latest observation."""
        action, met = np.array(action, np.float32), None
        position, quat_xyzw, gripper = Action.of(action)
        low, high = np.array(self.bounds, np.float32).reshape(2, 3)
        seen = self.lowest if table is None else max(table, self.least_table)
        floor = min(self.lowest, seen if self.table is None else self.table) - _BELOW
        if position[2] < floor - _ROUNDING and floor > low[2]:
            met = "the height of the table and of the demos' lowest pose"
        elif (np.maximum(low - position, position - high) > _ROUNDING).any():
            met = "rlbench.scene_bounds"
        low[2] = min(max(low[2], floor), high[2])
        # One step inwards, since rounding a bound to float32 can move it outside.
        low, high = np.nextafter(low, high), np.nextafter(high, low)
        position[:] = np.clip(position, low, high)
        start = None if gripper_pose is None else Pose.of(gripper_pose).position
        if self.step is not None and start is not None and math.dist(position, start) > self.step:
            reached = _furthest(start, np.clip(start, low, high), position, self.step)
            position[:], met = np.clip(reached, low, high), "rlbench.max_step"
            # Otherwise the gripper would open or close short of where it meant to.
            gripper[:] = is_open
        if len(self.orientations) and (length := np.linalg.norm(quat_xyzw)) > 0:
            quat, turned = self._orientation(quat_xyzw / length)
            if turned:
                quat_xyzw[:], met = canonical(quat), turned
        return action, met

    def _orientation(self, quat: FloatArray) -> tuple[FloatArray, str | None]:
        shown, met = np.asarray(self.orientations), None
        if self.tilt is not None:
            ups, own = _up_in_hand(shown), _up_in_hand(quat)
            nearest = ups[(ups @ own).argmax()]
            if (excess := np.arccos(np.clip(nearest @ own, -1, 1)) - np.radians(self.tilt)) > _ROUNDING:
                # Exactly upside down, no way back is the shortest, so it takes a demo's orientation.
                axis = np.cross(nearest, own)
                if (length := np.linalg.norm(axis)) < 1e-6:
                    return shown[abs(shown @ quat).argmax()], "rlbench.max_tilt"
                quat = _product(quat, np.append(np.sin(excess / 2) * axis / length, np.cos(excess / 2)))
                met = "rlbench.max_tilt"
        if self.turn is not None:
            # It turns only towards a demo's orientation of a like tilt, so as to stay within `tilt`.
            leans = np.arccos(np.clip(_up_in_hand(shown) @ _up_in_hand(quat), -1, 1))
            most = np.radians(self.turn) / 2
            if np.arccos(min(abs(shown @ quat).max(), 1)) > most + _ROUNDING:
                alike = shown[leans <= np.radians(180 if self.tilt is None else self.tilt) + 1e-3]
                nearest = alike[abs(alike @ quat).argmax()]
                nearest = nearest * np.copysign(1, nearest @ quat)
                aside = quat - nearest * (nearest @ quat)
                quat = np.cos(most) * nearest + np.sin(most) * aside / np.linalg.norm(aside)
                met = "rlbench.max_turn"
        return quat, met


def _furthest(hand: FloatArray, entry: FloatArray, target: FloatArray, step: float) -> FloatArray:
    """The point one step from the hand, on the line to the target from the hand's `entry` into the bounds."""
    offset, way = entry - hand, (target - entry).astype(np.float64)
    if (outside := np.linalg.norm(offset)) > step:
        raise ObservationError(
            f"The hand is {outside:.2f} m outside the bounds, and rlbench.max_step allows {step:.2f} m. "
            "Start it inside them, or raise that limit."
        )
    along = offset @ way
    return entry + way * (np.sqrt(along**2 + (way @ way) * (step**2 - outside**2)) - along) / (way @ way)


def _up_in_hand(quat_xyzw: FloatArray) -> FloatArray:
    """The world's z in the hand's frame. Turning about the vertical leaves it as it is."""
    x, y, z, w = np.moveaxis(quat_xyzw, -1, 0)
    return np.stack([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)], axis=-1)


def _product(first: FloatArray, second: FloatArray) -> FloatArray:
    vector = first[3] * second[:3] + second[3] * first[:3] + np.cross(first[:3], second[:3])
    return np.append(vector, first[3] * second[3] - first[:3] @ second[:3])
