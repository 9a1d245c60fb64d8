"""A calibration before and after: the gripper's points from many frames, drawn in the hand's frame."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.hand_eye.surfaces import Surface
from armkit.helpers.drawing import INK, join_images, text_line

LEGEND = (
    "Each colour is one frame, in the hand's own axes. Under a right calibration they make one sharp gripper."
)
_SIDE, _HALF_WIDTH = 300, 0.25
"""A view's pixels, and the metres from its centre to its edge."""
_VIEWS = ((1, 2), (0, 2), (0, 1))
_GAP = 8


def before_and_after(
    title: str, surfaces: Sequence[Surface], before: FloatArray, after: FloatArray
) -> NDArray[np.uint8]:
    rows = [text_line(title)]
    for word, extrinsics in (("Before", before), ("After", after)):
        points, colours = _in_the_hand(surfaces, extrinsics)
        tiles = [
            join_images(
                [
                    _view(points[:, axes], colours),
                    text_line("{}: {} across, {} down".format(word, *("xyz"[axis] for axis in axes))),
                ],
                axis=0,
            )
            for axes in _VIEWS
        ]
        rows.append(join_images(tiles, axis=1, gap=_GAP))
    return join_images(rows, axis=0)


def _in_the_hand(surfaces: Sequence[Surface], extrinsics: FloatArray) -> tuple[FloatArray, NDArray[np.uint8]]:
    """Points (N, 3) and their colours, shuffled so that no frame covers the others."""
    transforms = (np.linalg.inv(surface.hand) @ extrinsics for surface in surfaces)
    points = np.concatenate(
        [each.points @ to[:3, :3].T + to[:3, 3] for each, to in zip(surfaces, transforms, strict=True)]
    )
    hues = np.linspace(0, 255, len(surfaces)).astype(np.uint8).repeat([len(each.points) for each in surfaces])
    order = np.random.default_rng(0).permutation(np.flatnonzero(abs(points).max(axis=1) < _HALF_WIDTH))
    return points[order], np.asarray(cv2.applyColorMap(hues[:, None], cv2.COLORMAP_TURBO), np.uint8)[
        order, 0, ::-1
    ]


def _view(points: FloatArray, colours: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The cross is the gripper's pose."""
    tile = np.full((_SIDE, _SIDE, 3), 245, np.uint8)
    columns, rows = ((points / _HALF_WIDTH + 1) * _SIDE / 2).astype(int).clip(0, _SIDE - 1).T
    tile[rows, columns] = colours
    cv2.drawMarker(tile, (_SIDE // 2, _SIDE // 2), INK, cv2.MARKER_CROSS, 14, 1)
    return tile
