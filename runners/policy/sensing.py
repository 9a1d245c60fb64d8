"""What the hand holds and what lies under it, measured alike at a demo's keypoints and a policy's steps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.formats import Document
from armkit.helpers.observation import ObservationSpec, Reading, gripper_state, read_arm, read_frame
from armkit.helpers.spaces import ArmState, Pose

_CLEAR_ABOVE, _CLEAR_ASIDE = 0.08, 0.12
"""Metres from a place at which the hand, and what it holds, cannot be taken for what lies there."""
_RADIUS, _ABOVE, _TOP_LAYER = 0.03, 0.02, 0.02
"""Metres: of the column under the hand, of its reach above the fingertips, and of its top that counts."""
_SURROUNDINGS, _OFF_THE_TABLE = 0.2, 0.012
_GRASPED_POINTS = 3


class Senses:
    """Remembers an episode's coloured points, to look a place up as it was before the hand came."""

    def __init__(self, spec: ObservationSpec) -> None:
        self._spec = spec
        self._views: list[tuple[FloatArray, FloatArray, NDArray[np.uint8]]] = []
        """For each observation: the hand's position, and points (N, 3) with their RGB."""

    def add(self, observation: Reading) -> Document:
        """Take the next observation, and return its `fingers` and the `colour` in or under its hand."""
        frame = read_frame(observation, 0, self._spec)
        hand = Pose.of(read_arm(observation, ("gripper_pose",), ())["gripper_pose"]).position
        points, rgb = (
            np.hstack([frame[f"{name}_{key}"].reshape(3, -1) for name in self._spec.cameras]).T
            for key in ("point_cloud", "rgb")
        )
        self._views.append((hand, points, rgb))
        fingers = float(ArmState.of(frame["low_dim_state"]).fingers.mean())
        holds = gripper_state(observation, self._spec) == "holding"
        return {"fingers": round(fingers, 4), "colour": self._colour_at(hand, holds=holds)}

    def background(self) -> list[float] | None:
        """The usual colour around the latest place of the hand, which is the table's."""
        hand, points, rgb = self._views[-1]
        return _chromaticity(rgb[_in_column(points, hand, _SURROUNDINGS)])

    def _colour_at(self, place: FloatArray, *, holds: bool) -> list[float] | None:
        for hand, points, rgb in reversed(self._views):
            x, y, z = hand - place
            if z > _CLEAR_ABOVE or np.hypot(x, y) > _CLEAR_ASIDE:
                return _chromaticity(rgb[(_grasped if holds else _underneath)(points, place)])
        return None


def _underneath(points: FloatArray, place: FloatArray) -> NDArray[np.intp]:
    """The indices of the highest surface under a place."""
    column = np.flatnonzero(_in_column(points, place, _RADIUS))
    heights = points[column, 2]
    return np.asarray(column[heights > heights.max(initial=-np.inf) - _TOP_LAYER])


def _grasped(points: FloatArray, place: FloatArray) -> NDArray[np.intp]:
    """The indices of the points nearest the fingers, without the table's, since the object may be hidden."""
    around = points[_in_column(points, place, _SURROUNDINGS), 2]
    floor = np.quantile(around, 0.25) + _OFF_THE_TABLE if len(around) else np.inf
    column = np.flatnonzero(_in_column(points, place, _RADIUS) & (points[:, 2] > floor))
    return column[np.argsort(np.linalg.norm(points[column] - place, axis=1))[:_GRASPED_POINTS]]


def _in_column(points: FloatArray, place: FloatArray, radius: float) -> NDArray[np.bool_]:
    x, y, z = (points - place).T
    return np.asarray((np.hypot(x, y) < radius) & (z < _ABOVE))


def _chromaticity(rgb: NDArray[Any]) -> list[float] | None:
    """The median shares of red, green and blue, which shade does not change. None for under two pixels."""
    if len(rgb) < 2:
        return None
    lifted = rgb + 4.0  # So that black is grey, and not the colour of its noise.
    return list(np.median(lifted / lifted.sum(axis=1, keepdims=True), axis=0).round(3).tolist())
