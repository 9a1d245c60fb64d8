"""Whether colour and depth are aligned: at an edge in the depth, the colour must change too."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.view import FLIPS, View

_ZOOMS = (0.55, 0.59, 0.63, 0.67, 0.71, 0.75, 0.8, 0.85, 1.0, 1.18, 1.25, 1.33, 1.41, 1.5, 1.6, 1.7, 1.8)
_SHIFTS = (-8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8)
"""In pixels of the views."""
_FEWEST_EDGES, _MOST_EDGES = 60, 300
_GOOD_EDGE_MATCH = 0.55


def colour_flip(views: Sequence[View]) -> str | None:
    """How the colour is flipped or rotated relative to the depth, if most of the views agree on that."""
    (turn, count), *_ = Counter(view.colour_flip() for view in views).most_common()
    return turn if 2 * count > len(views) else None


def flip_by_motion(first: View, last: View, moved: NDArray[np.bool_]) -> str | None:
    """The same for a fixed camera, from where the depth has `moved`. This works in a symmetric scene too."""
    change = abs(first.rgb - last.rgb).sum(axis=0)
    if moved.sum() < _FEWEST_EDGES:
        return None
    changed = change > max(3 * np.median(change), 0.1 * change.max())

    def overlap(colour: NDArray[np.bool_]) -> float:
        return float((colour & moved).sum() / (colour | moved).sum())

    fits = {
        name: overlap(undo(changed)) for name, undo in FLIPS.items() if undo(changed).shape == moved.shape
    }
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] > max(0.5, overlap(changed) + 0.2) else None


def colour_offset(views: Sequence[View]) -> tuple[float, float] | None:
    """The zoom, and the shift as a fraction of the width, that put the depth's edges on the colour's."""
    found = [
        (index, axis, *pixel)
        for index, view in enumerate(views)
        for axis, edge in enumerate(view.edges)
        for pixel in np.argwhere(edge)
    ]
    if len(found) < _FEWEST_EDGES:
        return None
    index, axis, *pixels = np.array(found[:: len(found) // _MOST_EDGES + 1]).T
    rgb = np.array([view.rgb for view in views])
    steps = np.stack(
        [abs(np.diff(rgb, axis=each, append=rgb.take([-1], each))).sum(axis=1) for each in (3, 2)]
    )
    changes, shape = steps > 1.5 * steps.mean(axis=(0, 2, 3), keepdims=True), rgb.shape[2:]

    def fits(zoom: float, shifts: Sequence[int]) -> FloatArray:
        """For each shift down and to the right: the fraction of visible edges where colour changes."""
        rows, columns = (
            np.rint((own - side / 2) * zoom + side / 2).astype(int) + np.array(shifts)[:, None]
            for own, side in zip(pixels, shape, strict=True)
        )
        rows, columns = rows[:, None], columns[None]
        inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
        met = inside & changes[axis, index, rows.clip(0, shape[0] - 1), columns.clip(0, shape[1] - 1)]
        return met.sum(axis=-1) / np.maximum(inside.sum(axis=-1), max(len(index) / 2, _FEWEST_EDGES))

    # A sensor's edges are a pixel or so out.
    if (recorded := fits(1.0, (-1, 0, 1)).max()) > _GOOD_EDGE_MATCH:
        return None
    every = np.array([fits(zoom, _SHIFTS) for zoom in _ZOOMS])
    zoom, down, right = list(itertools.product(_ZOOMS, _SHIFTS, _SHIFTS))[every.argmax()]
    is_better = every.max() > max(_GOOD_EDGE_MATCH, recorded + 0.2)
    is_far = zoom != 1 or np.hypot(down, right) > 2.5
    return (zoom, float(np.hypot(down, right) / shape[1])) if is_better and is_far else None
