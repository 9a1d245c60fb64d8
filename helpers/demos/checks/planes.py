"""The large planes in a depth image, and whether a calibration makes one of them a level table."""

from dataclasses import dataclass

import numpy as np

from armkit.helpers.camera import Camera, FloatArray

MOST_TILT = 7.0
"""Degrees by which a table may be off level."""
_MOST_PLANES, _MOST_POINTS, _TRIALS = 4, 400, 64
_LEAST_SHARE, TABLE_SHARE = 0.04, 0.2
"""The fraction of an image that any plane must fill, and that a tilted one must fill to be the table."""
_BY_THE_HAND, _ABOVE_THE_FLOOR = 0.6, 1.25
"""Metres within which a hand comes to the surface that it works on, and to a floor that it works over."""


@dataclass(frozen=True)
class Plane:
    """A plane in pixel coordinates, so that it does not depend on the calibration."""

    weights: FloatArray
    """The inverse depth at a pixel is the dot product of these with (column, row, 1)."""
    share: float

    def placed(self, camera: Camera, positions: FloatArray) -> tuple[float, FloatArray]:
        """The tilt in degrees of the side that the camera sees, and the heights of `positions` above it."""
        away = camera.extrinsics[:3, :3] @ camera.intrinsics.T @ self.weights
        length = np.linalg.norm(away)
        heights = (1 - (positions - camera.extrinsics[:3, 3]) @ away) / length
        return float(np.degrees(np.arccos(np.clip(-away[2] / length, -1, 1)))), heights


def find_planes(depth: FloatArray) -> list[Plane]:
    """The largest first, by RANSAC. An image with the same depth everywhere is blank, and has none."""
    random = np.random.default_rng(0)
    rows, columns = random.permutation(np.argwhere(depth > 0))[:_MOST_POINTS].T
    pixels, metres = np.c_[columns, rows, np.ones(len(rows))], depth[rows, columns]
    if not len(metres) or np.ptp(metres) < 0.001:
        return []
    least, planes = max(_LEAST_SHARE * len(rows), 12), list[Plane]()
    while len(planes) < _MOST_PLANES and len(metres) >= least:
        rays, tolerance = pixels * metres[:, None], 0.005 + 0.01 * metres
        first, second, third = rays[random.integers(len(rays), size=(3, _TRIALS))]
        normals = np.cross(second - first, third - first)
        offsets = (normals * first).sum(axis=1, keepdims=True)
        near = abs(normals @ rays.T - offsets) * metres < tolerance * abs(offsets)
        on = near[near.sum(axis=1).argmax()]
        if on.sum() < least:
            break
        for _ in range(2):
            weights = np.linalg.lstsq(pixels[on], 1 / metres[on], rcond=None)[0]
            on = abs(rays @ weights - 1) * metres < tolerance
        planes.append(Plane(weights, on.sum() / len(rows)))
        pixels, metres = pixels[~on], metres[~on]
    return planes


def table_tilt(planes: list[Plane], camera: Camera, positions: FloatArray) -> float | None:
    """Degrees off level of the surface that a hand at `positions` works over, if the camera sees one."""
    tilts = []
    for plane in planes:
        tilt, heights = plane.placed(camera, positions)
        if tilt <= MOST_TILT and abs(heights).min() < _ABOVE_THE_FLOOR:
            return tilt
        if plane.share >= TABLE_SHARE and abs(heights).min() < _BY_THE_HAND:
            tilts.append((abs(heights).min(), tilt))
    return min(tilts)[1] if tilts else None
