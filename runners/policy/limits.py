"""Where an action may take the hand: position, height over the table, length of a step, and orientation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ObservationError

_BELOW = 0.0095
"""Metres by which a target may lie below both the table and the demos' lowest pose: just under 1 cm."""
_ROUNDING = 1e-5


@dataclass(frozen=True, kw_only=True)
class Limits:
    bounds: Sequence[float]
    lowest: float
    """The z of the demos' lowest pose."""
    table: float | None = None
    """Its z in the demos. With none, it is where it has been seen."""
    least_table: float = -math.inf
    """It is taken to be no lower than this, wherever a camera that may have been knocked sees it."""
    step: float | None = None
    """Metres."""
    orientations: Sequence[Sequence[float]] = ()
    """The demos' quaternions xyzw, from which `tilt` and `turn` are measured in degrees."""
    tilt: float | None = None
    turn: float | None = None

    def apply(
        self, action: NDArray[Any], hand: Sequence[float] | None, is_open: bool, table: float | None
    ) -> tuple[NDArray[np.float32], str | None]:
        """The nearest action inside them, and the limit that it met. The rest is as last observed."""
        action, met = np.array(action, np.float32), None
        low, high = np.array(self.bounds, np.float32).reshape(2, 3)
        seen = self.lowest if table is None else max(table, self.least_table)
        floor = min(self.lowest, seen if self.table is None else self.table) - _BELOW
        if action[2] < floor - _ROUNDING and floor > low[2]:
            met = "the height of the table and of the demos' lowest pose"
        elif (np.maximum(low - action[:3], action[:3] - high) > _ROUNDING).any():
            met = "rlbench.scene_bounds"
        low[2] = min(max(low[2], floor), high[2])
        # One step inwards, since rounding a bound to float32 can move it outside.
        low, high = np.nextafter(low, high), np.nextafter(high, low)
        action[:3] = np.clip(action[:3], low, high)
        if self.step is not None and hand is not None and math.dist(action[:3], hand[:3]) > self.step:
            reached = _furthest(np.array(hand[:3]), np.clip(hand[:3], low, high), action[:3], self.step)
            action[:3], met = np.clip(reached, low, high), "rlbench.max_step"
            # Or it would let go, or close, short of where it meant to.
            action[7] = is_open
        if len(self.orientations) and (length := np.linalg.norm(action[3:7])) > 0:
            quat, turned = self._orientation(action[3:7] / length)
            if turned:
                action[3:7], met = quat * np.copysign(1, quat[3]), turned
        return action, met

    def _orientation(self, quat: FloatArray) -> tuple[FloatArray, str | None]:
        shown, met = np.asarray(self.orientations), None
        if self.tilt is not None:
            ups, own = _up_in_hand(shown), _up_in_hand(quat)
            nearest = ups[(ups @ own).argmax()]
            if (excess := np.arccos(np.clip(nearest @ own, -1, 1)) - np.radians(self.tilt)) > _ROUNDING:
                # Just upside down, every way back is as short: then it takes the demos' own orientation.
                axis = np.cross(nearest, own)
                if (length := np.linalg.norm(axis)) < 1e-6:
                    return shown[abs(shown @ quat).argmax()], "rlbench.max_tilt"
                quat = _product(quat, np.append(np.sin(excess / 2) * axis / length, np.cos(excess / 2)))
                met = "rlbench.max_tilt"
        if self.turn is not None:
            # Only towards one that leans like it, so that the way there keeps within the tilt.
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
    """Within a step of the hand, on the way to the target from `entry`: the nearest point in the bounds."""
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
