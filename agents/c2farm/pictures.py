"""Voxel grids for the logs, drawn back to front with OpenCV."""

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from armkit.agents.c2farm.voxels import COLOUR, OCCUPANCY

Image = NDArray[np.uint8]

_SIDE = 320
"""Pixels along each side of one sample's picture."""
_BACKGROUND, _FRAME, _CHOSEN = 32, (90, 90, 90), (0, 255, 255)
_MARKED = 48
"""How many of the best voxels show their Q value."""
_AZIMUTH, _ELEVATION = np.radians([25.0, 25.0])
_RIGHT = np.array([-np.sin(_AZIMUTH), np.cos(_AZIMUTH), 0.0])
_NEAR = np.array([*np.cos(_ELEVATION) * np.array([np.cos(_AZIMUTH), np.sin(_AZIMUTH)]), np.sin(_ELEVATION)])
_SCREEN = np.stack([_RIGHT, np.cross(_RIGHT, _NEAR)], 1)
"""From the world to right and down, for an eye in front of the robot and a little to its left."""
_FACES = np.array(
    [[np.roll([1, a, b], axis) for a, b in ((0, 0), (0, 1), (1, 1), (1, 0))] for axis in range(3)]
)
"""The corners of the three faces of a unit cube that the eye sees."""
_SHADES = (0.8, 0.6, 1.0)


def voxel_strip(voxels: Tensor, q: Tensor, chosen: Tensor) -> Image:
    """Each sample's latest voxels under its best Q values (B, voxels), with its chosen voxel outlined."""
    samples = zip(voxels.cpu().numpy(), q.cpu().numpy(), chosen.tolist(), strict=True)
    return np.hstack([_draw(*sample) for sample in samples])


def _draw(voxels: NDArray[np.float32], q: NDArray[np.float32], chosen: int) -> Image:
    size = len(voxels)
    picture = np.full((_SIDE, _SIDE, 3), _BACKGROUND, np.uint8)
    cells, flat = np.indices((size,) * 3).reshape(3, -1).T, voxels.reshape(size**3, -1)

    def on_screen(points: NDArray[np.floating]) -> NDArray[np.int32]:
        return ((((points / size - 0.5) @ _SCREEN) / 1.5 + 0.5) * _SIDE).round().astype(np.int32)

    # Mirrored through the centre, the near faces are the walls behind the grid.
    cv2.polylines(picture, list(on_screen(size * (1 - _FACES))), True, _FRAME, 1, cv2.LINE_AA)
    occupied = np.flatnonzero(flat[:, OCCUPANCY])
    for voxel in occupied[np.argsort(cells[occupied] @ _NEAR)]:
        colour = (flat[voxel, COLOUR] + 1) * 127.5
        for face, shade in zip(on_screen(cells[voxel] + _FACES), _SHADES, strict=True):
            cv2.fillConvexPoly(picture, face, (shade * colour).tolist())

    best = np.argsort(q)[-_MARKED:]
    heat = (q[best] - q[best[0]]) / max(np.ptp(q[best]), 1e-12)
    colours = cv2.applyColorMap((64 + 191 * heat[:, None]).astype(np.uint8), cv2.COLORMAP_INFERNO)[:, 0, ::-1]
    for centre, warmth, colour in zip(on_screen(cells[best] + 0.5), heat, colours, strict=True):
        cv2.circle(picture, centre.tolist(), round(1 + 3 * warmth), colour.tolist(), cv2.FILLED, cv2.LINE_AA)
    cv2.polylines(picture, list(on_screen(cells[chosen] + _FACES)), True, _CHOSEN, 1, cv2.LINE_AA)
    # A line to the floor shows how deep in the picture the voxel lies.
    plumb = on_screen((cells[chosen] + [0.5, 0.5, 0]) * [[1, 1, 1], [1, 1, 0]])
    cv2.polylines(picture, [plumb], False, _CHOSEN, 1, cv2.LINE_AA)
    cv2.putText(picture, f"Q {q[chosen]:.2f}", (6, 16), cv2.FONT_HERSHEY_PLAIN, 1, _CHOSEN, 1, cv2.LINE_AA)
    return picture
