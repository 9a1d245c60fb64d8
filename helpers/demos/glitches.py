"""Poses that no arm could have reached in the time: a bad row of a log, or a gap in it.

A demo has no timestamps, so each step is compared with how far the hand goes in its other steps. An arm takes
time to speed up, so a fast move has several long steps in one direction, and grows out of ordinary ones.
"""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.rotations import normalised, step_lengths
from armkit.helpers.spaces import Pose

_LEAST_METRES, _LEAST_RADIANS = 0.05, 0.4
"""No shorter step is a jump, however slow the rest."""
_TIMES_USUAL = 5
_RUN_UP = 0.25
"""A long step is part of a fast move if the step before or after covers this fraction of it."""
_ABRUPT_MOVE, _ABRUPT_RETURN = 0.25, 0.15
"""The most metres per frame in a real move that starts and stops abruptly: one way, and out and back."""
_LONE_METRES = 0.125
"""A frame with a jump on both sides must be this near to the frame across a glitch, to be trusted."""
_TOP_SPEED = 3.0
"""Metres a second."""
_CANCELS = 0.4
"""Two jumps are the start and end of an offset if their sum is under this fraction of the shorter."""
_FEWEST_STEPS = 6
"""With fewer ordinary steps, the frames may be key poses, between which any time may have passed."""
_LONGEST_GLITCH = 10
"""In frames. A longer stretch between two jumps is a glitch only if it is erratic, still, or an offset."""


@dataclass(frozen=True)
class Jumps:
    glitches: tuple[range, ...] = ()
    """The frames of each stretch whose poses cannot be true."""
    gaps: tuple[int, ...] = ()
    """Frames that the hand jumps to and goes on from, as after rows that were lost."""

    @classmethod
    def of(cls, poses: FloatArray, given: Sequence[int] = ()) -> "Jumps":
        """For poses (N, 7). A frame that is `given` as a keypoint is trusted, and is in no glitch."""
        tracks = _tracks(poses)
        lengths = np.linalg.norm(np.diff(tracks, axis=1), axis=2)
        moving = lengths.max(axis=0) > 1e-3
        if lengths.max() < 1 or moving.sum() < _FEWEST_STEPS:
            return cls()
        usual = np.quantile(lengths[:, moving], 0.6, axis=1, keepdims=True)
        long = lengths > np.maximum(_TIMES_USUAL * usual, 1)
        ordinary = moving & ~long.any(axis=0)
        # Key poses with a wait at each have many short steps too, but those lead nowhere.
        travel = np.diff(tracks, axis=1)[:, ordinary].cumsum(axis=1)
        if ordinary.sum() < _FEWEST_STEPS or np.linalg.norm(np.ptp(travel, axis=1), axis=1).max() < 1:
            return cls()
        gaps = (np.flatnonzero(np.any(list(map(_impossible, tracks, long)), axis=0)) + 1).tolist()
        glitches = [rows for rows in _detours(tracks, gaps) if not set(rows) & set(given)]
        explained = {frame for rows in glitches for frame in range(rows.start, rows.stop + 1)}
        return cls(tuple(glitches), tuple(frame for frame in gaps if frame not in explained))

    def valid_frames(self, count: int) -> NDArray[np.intp]:
        """Of a demo with `count` frames, those that are in no glitch."""
        return np.delete(np.arange(count), [frame for rows in self.glitches for frame in rows])


def too_fast(poses: FloatArray, seconds: FloatArray) -> tuple[int, int] | None:
    """The frames before and after the first step that is too fast for its timestamps, glitches aside."""
    frames = Jumps.of(poses).valid_frames(len(poses))
    metres = step_lengths(poses[frames])
    intervals, moving = np.diff(seconds[frames]), metres > 1e-3
    if moving.sum() < 2 * _FEWEST_STEPS or (usual := np.median(intervals)) <= 0:
        return None
    # Rows that arrive in a burst are stamped closer together than they were measured.
    speeds = metres / np.maximum(intervals, usual)
    # Where the usual speed is already high, the times are made up, or in another unit.
    most = max(_TOP_SPEED, _TIMES_USUAL * np.median(speeds[moving]))
    fast = np.flatnonzero((metres > _LEAST_METRES) & (speeds > most))
    return (int(frames[fast[0]]), int(frames[fast[0] + 1])) if fast.size else None


def _tracks(poses: FloatArray) -> FloatArray:
    """Positions and rotations (2, N, 16), scaled so that the shortest jump has length 1."""
    quats = normalised(Pose.of(poses).quat_xyzw)
    # The outer product is the same for q and -q, and a turn by a changes it by sqrt(2) sin(a / 2).
    turns = (quats[:, :, None] * quats[:, None]).reshape(-1, 16) / (np.sqrt(2) * np.sin(_LEAST_RADIANS / 2))
    return np.stack([np.pad(Pose.of(poses).position / _LEAST_METRES, ((0, 0), (0, 13))), turns])


def _impossible(track: FloatArray, long: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which of a track's long steps are no part of a fast move."""
    steps = np.diff(track, axis=0)
    squares = (steps**2).sum(axis=1)
    shared = np.pad((steps[1:] * steps[:-1]).sum(axis=1), 1)
    by_last, by_next = shared[:-1] > _RUN_UP * squares, shared[1:] > _RUN_UP * squares
    # Only a step that is itself possible is a run-up to another.
    abrupt = long.copy()
    for step in np.flatnonzero(long & by_last):
        abrupt[step] &= abrupt[step - 1]
    for step in np.flatnonzero(long & by_next)[::-1]:
        abrupt[step] &= abrupt[step + 1]
    # In a slow log, the run-up to a modest move may fall between two frames.
    for start, stop in np.flatnonzero(np.diff(np.pad(abrupt, 1))).reshape(-1, 2):
        most = _ABRUPT_RETURN if (shared[start + 1 : stop] < 0).any() else _ABRUPT_MOVE
        if (by_last | by_next)[start:stop].all() and squares[start:stop].max() < (most / _LEAST_METRES) ** 2:
            abrupt[start:stop] = False
    return abrupt


def _detours(tracks: FloatArray, jumps: Sequence[int]) -> list[range]:
    """Stretches between two jumps, or a jump and an end of the demo, without which the path is smooth."""
    frames = tracks.shape[1]
    edges = [0, *jumps, frames]

    def apart(first: int, second: int) -> float:
        return float(np.linalg.norm(tracks[:, first] - tracks[:, second]))

    def bypass(rows: range) -> float:
        return apart(rows.start - 1, rows.stop)

    def is_brief(rows: range) -> bool:
        if 2 * len(rows) >= frames:
            return False
        is_erratic = 2 * (bisect(jumps, rows.stop) - bisect(jumps, rows.start)) > len(rows)
        return len(rows) <= _LONGEST_GLITCH or is_erratic or apart(rows[0], rows[-1]) == 0

    def shorter_jump(rows: range) -> float:
        return min(apart(rows.start - 1, rows.start), apart(rows[-1], rows.stop))

    def is_anchored(rows: range) -> bool:
        """Whether the frames on both sides can be trusted: not if they are fewer, or single and far apart."""
        before = rows.start - edges[bisect(edges, rows.start) - 2]
        after = edges[bisect(edges, rows.stop)] - rows.stop
        is_near = bypass(rows) < min(_LONE_METRES / _LEAST_METRES, 0.5 * shorter_jump(rows))
        return before + after >= len(rows) and (min(before, after) > 1 or is_near)

    def is_spike(rows: range) -> bool:
        return is_brief(rows) and bypass(rows) < 0.8 * shorter_jump(rows)

    def is_plateau(rows: range) -> bool:
        """The jump back undoes the jump out, or the poses between them stay far from the path."""
        if 2 * len(rows) >= frames:
            return False
        out, back = (tracks[:, frame] - tracks[:, frame - 1] for frame in (rows.start, rows.stop))
        is_offset = bool(np.linalg.norm(out + back) < _CANCELS * shorter_jump(rows))
        stays = np.ptp(tracks[:, rows], axis=1).max() < 1 and bypass(rows) < 0.8 * shorter_jump(rows)
        return is_offset or stays

    found: list[range] = []
    loose = list(jumps)
    # Spikes first, since the good frames between two of them look like an offset.
    for is_detour in (is_spike, is_plateau):
        for start in loose.copy():
            if start not in loose:
                continue
            stretches = (range(start, stop) for stop in loose if stop > start)
            if detours := [rows for rows in stretches if is_detour(rows) and is_anchored(rows)]:
                # A bad row may lie on the way back from a worse one.
                nearest = min(map(bypass, detours))
                found.append(rows := next(rows for rows in detours if bypass(rows) < nearest + 1))
                loose = [jump for jump in loose if not start <= jump <= rows.stop]
    # At either end nothing shows that the hand came back, so the shorter side of the jump is in doubt.
    heads = [range(jump) for jump in loose if is_brief(range(jump))]
    tails = [range(jump, frames) for jump in loose if is_brief(range(jump, frames))]
    found += [*heads[-1:], *tails[:1]]
    whole = [rows for rows in found if not any(rows != other and rows.start in other for other in found)]
    return sorted(whole, key=lambda rows: rows.start)
