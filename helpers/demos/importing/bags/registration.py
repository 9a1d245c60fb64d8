"""Depth from one sensor, as a colour camera beside it would have measured it."""

import math
from functools import lru_cache

import cv2
import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.intrinsics import Intrinsics
from armkit.helpers.errors import ArmkitError

_HIDDEN = 1.03
"""A point is seen through a gap in a nearer surface if it is this many times as far as those around it."""


class Registration:
    def __init__(
        self, topic: str, depth: Intrinsics, colour: Intrinsics, depth_to_colour: FloatArray
    ) -> None:
        self._topic, self._depth = topic, depth
        self._projection = colour.matrix @ depth_to_colour[:3]
        magnification = abs(colour.matrix[0, 0] / depth.matrix[0, 0])
        self._kernel = np.ones((2 * math.ceil(magnification / 2) + 1,) * 2, np.uint8)

    def __call__(self, depth: FloatArray, shape: tuple[int, ...]) -> FloatArray:
        """Metres in an undistorted colour image of this shape. What the sensor did not see is a hole."""
        if depth.shape[::-1] != self._depth.size:
            raise ArmkitError(
                "{} is {}x{}, and its CameraInfo is for {}x{}. Record the two together.".format(
                    self._topic, *depth.shape[::-1], *self._depth.size or (0, 0)
                )
            )
        points = _rays(self) * depth.ravel()
        points += self._projection[:, 3:].astype(np.float32)
        columns, rows, inverse = points
        inverse[(depth.ravel() == 0) | (inverse < 1e-3)] = np.inf
        np.reciprocal(inverse, out=inverse)
        # Points outside the image land on a border of one pixel, which is then cut off.
        for pixels, side in zip((rows, columns), shape, strict=True):
            pixels *= inverse
            pixels += 1.5
            pixels.clip(0, side + 1, out=pixels)
        canvas = np.zeros((shape[0] + 2, shape[1] + 2), np.float32)
        places = rows.astype(np.int32) * canvas.shape[1] + columns.astype(np.int32)
        np.maximum.at(canvas.ravel(), places, inverse)
        nearest = canvas[1:-1, 1:-1]
        # Closing fills the gaps between enlarged points, and leaves the outlines of surfaces where they are.
        closed = cv2.morphologyEx(nearest, cv2.MORPH_CLOSE, self._kernel)
        np.copyto(nearest, closed, where=closed > _HIDDEN * nearest)
        nearest[nearest == 0] = np.inf
        return np.reciprocal(nearest)

    def rays(self) -> FloatArray:
        """(3, pixels): a metre along each depth pixel's ray, in homogeneous colour pixels."""
        matrix, lens, (width, height) = self._depth.matrix, self._depth.lens, self._depth.size or (0, 0)
        pixels = np.stack(np.meshgrid(np.arange(float(width)), np.arange(float(height))), -1).reshape(-1, 2)
        if lens:
            undistort = cv2.fisheye.undistortPoints if lens.model == "equidistant" else cv2.undistortPoints
            pixels = undistort(pixels[:, None], matrix, np.array(lens.coefficients), P=matrix)[:, 0]
        rays = self._projection[:, :3] @ np.linalg.inv(matrix) @ np.c_[pixels, np.ones(len(pixels))].T
        return rays.astype(np.float32)


@lru_cache(maxsize=4)
def _rays(registration: Registration) -> FloatArray:
    """Cached here, since each bag's `Registration` is kept until the import ends."""
    return registration.rays()
