"""Any gripper: its grasps and releases from a measured width, and the range that its joints move in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import FINGER_TRAVEL

FLAG_THRESHOLD = 0.5
_LEAST_CHANGE = 0.002
"""No gripper's reading changes by less, whether it is in metres, radians, millimetres or counts."""
_LEAST_FRACTION, _LEAST_FRACTION_IF_SHORT = 0.02, 0.08
"""A change must also exceed this fraction of the largest reading: more in a demo too short to show noise."""
_SETTLING = 1 / 3
"""The fraction of the fingers' closing that may come after the grasp, as a soft object gives."""
_LONGEST_FLICKER = 6
_FEWEST_TO_SMOOTH = 16
"""A demo with fewer frames is not smoothed, since one frame of it may be a whole grasp."""
_FLAG_JITTER = 0.02
_OVERSHOOT = 0.005
_LEAST_APPROACH, _MOST_APPROACH = 0.005, 0.15
"""A grasp is placed later than its command only if the hand's travel in between is in this range, in m."""


@dataclass(frozen=True, eq=False)
class GripperTrack:
    """What the gripper did in one demo. Each array has a row for each frame."""

    is_open: NDArray[np.bool_]
    width: FloatArray | None
    """The recorded `gripper_open`, unless it was only ever 0 or 1."""
    joints: FloatArray | None
    unclear_width: float | None = None
    """The reading, if it never changes and is not 0 or 1. Without its unit, it could be open or closed."""

    @classmethod
    def of(
        cls, reading: FloatArray, joints: FloatArray | None = None, threshold: float | None = None
    ) -> "GripperTrack":
        """With no threshold, a width that falls is a grasp, and one that rises a release."""
        width = None if np.isin(reading, (0, 1)).all() else reading
        if joints is not None and joints.shape[1] == 1:
            joints = joints.repeat(2, axis=1)  # One motor moves both fingers.
        if width is None:
            return cls(reading > FLAG_THRESHOLD, None, joints)
        if threshold is not None:
            return cls(width > threshold, width, joints)
        if (is_open := _open_frames(width)) is not None:
            return cls(is_open, width, joints)
        level = float(np.median(width))
        is_flag = min(abs(level), abs(level - 1)) < _FLAG_JITTER
        return cls(np.full(len(width), level > FLAG_THRESHOLD), width, joints, None if is_flag else level)

    def as_grasped(self, positions: FloatArray) -> "GripperTrack":
        """Treat 0 or 1 as a command: drop it unless the fingers follow, and delay a grasp until they do."""
        if self.width is not None or self.joints is None or len(positions) < _FEWEST_TO_SMOOTH:
            return self
        is_open, speed = self.is_open.copy(), np.linalg.norm(np.gradient(positions, axis=0), axis=1)
        edges, travel = [0, *changes_in(is_open), len(is_open)], np.ptp(self.joints, axis=0).sum()
        for start, command, end in zip(edges, edges[1:], edges[2:], strict=False):
            shut = abs(self.joints[command:end] - np.median(self.joints[start:command], axis=0)).sum(axis=1)
            if end - command <= _LONGEST_FLICKER and end < len(is_open) and shut.max() < _SETTLING * travel:
                is_open[command:end] = is_open[command - 1]  # It was taken back before the fingers followed.
            elif not self.is_open[command]:
                is_open[command : command + _grasp_delay(shut, positions[command:], speed[command:])] = True
        return replace(self, is_open=is_open)

    @property
    def moves(self) -> bool:
        return bool(np.diff(self.is_open).any())

    def observed(self) -> dict[str, FloatArray]:
        """The gripper's keys of an observation. Fingers that were not measured are a Panda's."""
        fingers = FINGER_TRAVEL * self.is_open[:, None].repeat(2, 1) if self.joints is None else self.joints
        return {"gripper_open": self.is_open.astype(np.float32), "gripper_joint_positions": fingers}


def changes_in(values: NDArray[Any]) -> NDArray[np.intp]:
    """The frames that differ from the one before."""
    return np.flatnonzero(np.diff(values)) + 1


def _grasp_delay(shut: FloatArray, positions: FloatArray, speed: FloatArray) -> int:
    """Frames from an early command to close until the hand is slowest while its fingers shut."""
    begun = int((shut > _SETTLING * shut.max()).argmax())
    if shut.max() < _LEAST_CHANGE or begun < 2:
        return 0
    delay = begun + int(speed[begun : max(begun, _grasp(-shut[: shut.argmax() + 1])) + 1].argmin())
    return delay if _LEAST_APPROACH < np.linalg.norm(positions[delay] - positions[0]) < _MOST_APPROACH else 0


def _open_frames(width: FloatArray) -> NDArray[np.bool_] | None:
    """Whether the gripper is open in each frame, by its width. None if the width never changes."""
    least = _LEAST_FRACTION_IF_SHORT * abs(width).max()
    if len(width) >= _FEWEST_TO_SMOOTH:
        # A running median leaves steps and ramps as they are, so what it removes is noise.
        noise = np.quantile(abs(width - _running_median(width, "reflect")), 0.85)
        # A recording may well end on the first frame of a grasp or release, or begin just before one.
        width = _running_median(width, "edge")
        least = max(_LEAST_FRACTION * abs(width).max(), 0.05 * np.ptp(width), 6 * noise, 5 * _flicker(width))
    least = max(least, _LEAST_CHANGE)
    turns = _turning_points(width, least)
    if not turns:
        return None
    swings = abs(np.diff(width[turns]))
    if len(turns) > 2 and width[turns[0]] < width[turns[1]] and swings[0] < _SETTLING * swings[1]:
        del turns[0]  # It was open, and only opened a little wider.
    is_open = np.full(len(width), width[turns[0]] > width[turns[1]])
    for start, end in pairwise(turns):
        opens, between = width[end] > width[start], width[start : end + 1]
        # A release lets go as soon as the fingers part.
        delay = int((between > between[0] + least).argmax()) if opens else _grasp(between)
        is_open[start + delay :] = opens
    return is_open


def _grasp(falling: FloatArray) -> int:
    """The frame in which closing fingers all but stop. They may narrow earlier, and squeeze later."""
    frame = int((falling < falling[-1] + _SETTLING * (falling[0] - falling[-1])).argmax())
    pace = falling[max(frame - 3, 0)] - falling[frame]
    while frame < len(falling) - 1 and falling[frame] - falling[frame : frame + 4][-1] > pace / 4:
        frame += 1
    return frame


def _running_median(values: FloatArray, ends: Literal["reflect", "edge"]) -> FloatArray:
    return np.median(sliding_window_view(np.pad(values, 2, ends), 5), axis=1)


def _flicker(width: FloatArray) -> float:
    """The noise that outlasts a running median, as that of a sensor which is slower than the camera."""
    starts = changes_in(width)
    steps = width[starts] - width[starts - 1]
    turns_back = steps[:-1] * steps[1:] < 0
    is_small = abs(steps[:-1]) < 0.2 * np.ptp(width)
    soon = turns_back & (np.diff(starts) <= np.where(is_small, 2 * _LONGEST_FLICKER, _LONGEST_FLICKER))
    return (
        float(np.quantile(abs(steps[:-1][soon]), 0.7)) if soon.sum() >= max(4, turns_back.sum() / 3) else 0.0
    )


def _turning_points(values: FloatArray, least: float) -> list[int]:
    """The highs and lows in turn, each more than `least` from the one before."""
    turns: list[int] = []
    low = high = 0
    for frame, value in enumerate(values):
        if not turns:
            low, high = (frame if value < values[low] else low), (frame if value > values[high] else high)
            if values[high] - values[low] > least:
                turns = sorted((low, high))
            continue
        onward = (value - values[turns[-1]]) * np.sign(values[turns[-1]] - values[turns[-2]])
        if onward > 0:
            turns[-1] = frame
        elif onward < -least:
            turns.append(frame)
    return turns


def open_above(tracks: Sequence[GripperTrack]) -> float | None:
    """The threshold for acting, which sees one width at a time: half way from the widest grasp to open."""
    held: list[float] = []
    opened: list[float] = []
    for track in [track for track in tracks if track.moves] or tracks:
        if track.width is not None:
            starts = changes_in(track.is_open)
            for part, is_open in zip(np.split(track.width, starts), track.is_open[[0, *starts]], strict=True):
                (opened if is_open else held).append(float(np.quantile(part, 0.9 if is_open else 0.5)))
    wider = [width for width in opened if held and width > max(held)]
    if wider:
        return (max(held) + min(wider)) / 2
    return FLAG_THRESHOLD if held or opened else None


def finger_range(tracks: Sequence[GripperTrack]) -> tuple[tuple[float, float], ...] | None:
    """As in `ObservationSpec`. A joint that does not follow the grasps gets two equal values."""
    measured = [(track.joints, track.is_open) for track in tracks if track.joints is not None]
    if not measured:
        return ()
    if len({joints.shape[1] for joints, _ in measured}) > 1:
        raise ArmkitError(
            "The demos differ in how many gripper_joint_positions they have. Use one gripper's."
        )
    joints, is_open = (np.concatenate(column) for column in zip(*measured, strict=True))
    if joints.shape[1] == 2 and joints.min() > -_OVERSHOOT and joints.max() < FINGER_TRAVEL + _OVERSHOOT:
        return None
    if len(measured) < len(tracks) or is_open.all() or not is_open.any():
        return ()
    closed, opened = (np.median(joints[is_open == state], axis=0) for state in (False, True))
    follows = abs(opened - closed) > max(_LEAST_CHANGE / 2, 0.1 * abs(opened - closed).max())
    return tuple(zip(np.where(follows, closed, opened).tolist(), opened.tolist(), strict=True))
