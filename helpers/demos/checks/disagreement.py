"""Whether two cameras put the surfaces that both see in the same place, as correct calibrations do."""

import itertools

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.checks.samples import Samples
from armkit.helpers.demos.problems import Cause, Problem

_SLACK = 0.017
_MOST_MISPLACED = {0.5: 0.3, 0.2: 0.12}
"""The fraction of points that may be misplaced, by radius around the gripper in metres. The second is for a
shift along the table, which shows only on objects."""
_FEWEST_MISPLACED, _MOST_FRAMES = 15, 6
_FAR_APART = 0.12
"""Metres that two calibrations, each a few centimetres off, do not explain."""


def disagreement(*cameras: Samples) -> Problem | None:
    """A point that one camera sees may be hidden from the other, but the other cannot see through it."""
    for seeing, checking in itertools.permutations(cameras):
        first, second = seeing.name, checking.name
        _, *rows = np.intersect1d(seeing.images.frames, checking.images.frames, return_indices=True)
        both = np.transpose(rows)[:: -(len(rows[0]) // _MOST_FRAMES + 1)]
        frames = [compare(seeing, row, checking, other) for row, other in both]
        reach, apart = np.concatenate([np.empty((2, 0)), *frames], axis=1)
        for radius, most in _MOST_MISPLACED.items():
            shared = apart[reach < radius]
            if np.count_nonzero(shared) >= _FEWEST_MISPLACED and (share := (shared > 0).mean()) > most:
                metres = np.median(shared[shared > 0])
                evidence = (
                    f"The {first} and {second} cameras disagree: of the surfaces that {first} sees within "
                    f"{radius:g} m of the gripper, {second} sees through {share:.0%}, and puts the nearest "
                    f"{100 * metres:.0f} cm away."
                )
                return Problem(Cause.disagreement, evidence, "likely" if metres > _FAR_APART else "possible")
    return None


def compare(seeing: Samples, row: int, checking: Samples, other: int) -> FloatArray:
    """For the points that two images should share (2, N): metres from the gripper, and of error."""
    from scipy.spatial import KDTree  # Slow to import, and one camera needs none.

    points = seeing.clouds[row]
    reach = np.linalg.norm(points - seeing.positions[row], axis=1)
    points, reach = (values[reach < max(_MOST_MISPLACED)] for values in (points, reach))
    own, around = checking.look_up(np.full(len(points), other), points)
    # A sensor's error grows with distance, and every calibration is a little off.
    slack = _SLACK + 0.008 * own
    shared = (around > 0).all(axis=0) & (around.max(axis=0) > own - slack)
    apart = np.zeros(len(points))
    if (through := shared & (around.min(axis=0) > own + slack)).any():
        # Beside an edge, a small error is enough to see past a point.
        apart[through] = KDTree(checking.clouds[other]).query(points[through])[0]
    return np.stack([reach, np.where(apart > slack, apart, 0)])[:, shared]
