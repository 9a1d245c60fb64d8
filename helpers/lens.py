"""Undoing a lens's distortion, in the same way for demos and for the policy that learns from them."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError, unknown_choice

COEFFICIENT_COUNTS = {"plumb_bob": (4, 5, 8, 12, 14), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
"""By ROS's names for OpenCV's models. `equidistant` is its fisheye model."""


@dataclass(frozen=True)
class Lens:
    """The same at every image size. `Lens(**dataclasses.asdict(lens))` restores it, also through JSON."""

    model: str
    coefficients: tuple[float, ...]
    """In OpenCV's order."""

    def __post_init__(self) -> None:
        if self.model not in COEFFICIENT_COUNTS:
            raise unknown_choice("distortion_model", self.model, COEFFICIENT_COUNTS)
        coefficients, counts = tuple(map(float, self.coefficients)), COEFFICIENT_COUNTS[self.model]
        if len(coefficients) not in counts or not all(map(math.isfinite, coefficients)):
            raise ArmkitError(
                f"the distortion coefficients of {self.model} must be {' or '.join(map(str, counts))} "
                f"numbers, not {list(coefficients)}."
            )
        object.__setattr__(self, "coefficients", coefficients)

    def as_array(self) -> FloatArray:
        """For an observation, which holds only arrays: the model's number, then the coefficients."""
        return np.array([list(COEFFICIENT_COUNTS).index(self.model), *self.coefficients])

    @classmethod
    def of_array(cls, array: FloatArray) -> "Lens":
        return cls(list(COEFFICIENT_COUNTS)[int(array[0])], tuple(array[1:]))

    def undistort(
        self, rgb: NDArray[Any], depth: NDArray[Any], intrinsics: FloatArray
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Colour (H, W, 3) and depth (H, W) as a pinhole camera with these intrinsics would see them.

        Depth is taken from the nearest pixel, since a blend at an edge would be a point on neither surface.
        What the lens did not see is black, and a hole.
        """
        import cv2

        columns, rows = _source_pixels(self, tuple(np.ravel(intrinsics).tolist()), depth.shape)
        return (
            cv2.remap(rgb, columns, rows, cv2.INTER_LINEAR),
            cv2.remap(depth, columns, rows, cv2.INTER_NEAREST),
        )


@functools.lru_cache(maxsize=8)
def _source_pixels(lens: Lens, intrinsics: tuple[float, ...], shape: tuple[int, int]) -> tuple[Any, Any]:
    """For each undistorted pixel, its column and its row in the raw image."""
    import cv2

    matrix = np.reshape(intrinsics, (3, 3)).astype(np.float64)
    make = cv2.fisheye.initUndistortRectifyMap if lens.model == "equidistant" else cv2.initUndistortRectifyMap
    return make(matrix, np.array(lens.coefficients), np.eye(3), matrix, shape[::-1], cv2.CV_32FC1)
