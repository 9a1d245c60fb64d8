"""Poses that no arm could have reached in the time: a bad row of a log, or a gap in it.

A demo keeps no clock, so the measure of time is how far the hand goes in its other frames. An arm also takes
time to speed up, so a fast move has several long steps in one direction, and a jump has one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray

_LEAST_METRES, _LEAST_RADIANS = 0.05, 0.4
"""No shorter step is a jump, however slow the rest."""
_TIMES_USUAL = 5
_RUN_UP = 0.25
"""The share of a long step that the one before or after must repeat, for it to be part of a fast move."""
_FEWEST_STEPS = 6
"""Of ordinary motion. With fewer, the frames may be key poses, between which any time may have passed."""
_LONGEST_GLITCH = 10
"""Frames. A longer stretch between two jumps is a glitch only if its pose never changes."""


@dataclass(frozen=True)
class Jumps:
    glitches: tuple[range, ...] = ()
    """The frames of each stretch whose poses cannot be true."""
    gaps: tuple[int, ...] = ()
    """Frames that the hand jumps to and goes on from, as after rows that were lost."""

    @classmethod
    def of(cls, poses: FloatArray, given: Sequence[int] = ()) -> "Jumps":
        """For poses (N, 7). A frame that is `given` as a keypoint is taken at its word."""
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
        gaps = (np.flatnonzero((long & ~_has_run_up(tracks)).any(axis=0)) + 1).tolist()
        glitches = [rows for rows in _detours(tracks, gaps) if not set(rows) & set(given)]
        explained = {frame for rows in glitches for frame in range(rows.start, rows.stop + 1)}
        return cls(tuple(glitches), tuple(frame for frame in gaps if frame not in explained))

    def sound(self, frames: int) -> NDArray[np.intp]:
        """Those of so many frames that are in no glitch."""
        return np.delete(np.arange(frames), [frame for rows in self.glitches for frame in rows])


def _tracks(poses: FloatArray) -> FloatArray:
    """Positions and rotations (2, N, 16), scaled so that the shortest jump has length 1."""
    quats = poses[:, 3:] / np.linalg.norm(poses[:, 3:], axis=1, keepdims=True)
    # The outer product is the same for q and -q, and a turn by a changes it by sqrt(2) sin(a / 2).
    turns = (quats[:, :, None] * quats[:, None]).reshape(-1, 16) / (np.sqrt(2) * np.sin(_LEAST_RADIANS / 2))
    return np.stack([np.pad(poses[:, :3] / _LEAST_METRES, ((0, 0), (0, 13))), turns])


def _has_run_up(tracks: FloatArray) -> NDArray[np.bool_]:
    steps = np.diff(tracks, axis=1)
    shared = np.pad((steps[:, 1:] * steps[:, :-1]).sum(axis=2), ((0, 0), (1, 1)))
    return np.maximum(shared[:, 1:], shared[:, :-1]) > _RUN_UP * (steps**2).sum(axis=2)


def _detours(tracks: FloatArray, jumps: Sequence[int]) -> list[range]:
    """Stretches that begin and end with a jump, or with the recording, and that the path does without."""
    frames = tracks.shape[1]

    def apart(first: int, second: int) -> float:
        return float(np.linalg.norm(tracks[:, first] - tracks[:, second]))

    def is_brief(rows: range) -> bool:
        return 2 * len(rows) < frames and (len(rows) <= _LONGEST_GLITCH or apart(rows[0], rows[-1]) == 0)

    found: list[range] = []
    loose = []
    for start in jumps:
        if found and start <= found[-1].stop:
            continue
        for rows in (range(start, stop) for stop in jumps if stop > start):
            legs = apart(start - 1, start), apart(rows[-1], rows.stop)
            if is_brief(rows) and apart(start - 1, rows.stop) < 0.8 * min(legs):
                found.append(rows)
                break
        else:
            loose.append(start)
    # At either end nothing shows that the hand came back, so the shorter side of the jump is in doubt.
    heads = [range(jump) for jump in loose if is_brief(range(jump))]
    tails = [range(jump, frames) for jump in loose if is_brief(range(jump, frames))]
    return [*heads[-1:], *found, *tails[:1]]
