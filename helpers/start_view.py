"""What a camera usually showed when a demo began, and what a new picture's likeness to it proves.

A picture that is unlike it proves nothing, since the light, the table and the camera's place may all change.
"""

import base64
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray
from armkit.helpers.view import TURNS, View, depth_on_grid, grid_points, on_grid

_CHANNELS = {"in BGR order": lambda image: image[..., ::-1]}
_SAME_DEPTH = 0.03
_MOST_DEPTH_ERROR, _MOST_COLOUR_ERROR = 0.1, 0.1
"""What a pixel's error counts at most: metres, and a share of the usual brightness."""
_STORED = np.dtype("<u2")


@dataclass(frozen=True, kw_only=True)
class StartView:
    shape: tuple[int, int]
    pixels: str
    """RGB and millimetres (4, *shape), deflated and in base 64. Depth is 0 where the demos differ."""
    size: tuple[int, int]
    intrinsics: tuple[float, ...]
    extrinsics: tuple[float, ...]
    """Of one of the demos, by rows, for images of that size."""
    hand: tuple[float, ...]
    """Where the arm then said that its hand was."""

    @classmethod
    def of(cls, views: Sequence[View], hands: Sequence[FloatArray]) -> "StartView":
        depths = np.nan_to_num(np.array([view.depth for view in views]))
        depth = np.median(depths, 0)
        depth[(abs(depths - depth) < _SAME_DEPTH).mean(0) < 0.7] = 0
        rgb = np.median([view.rgb for view in views], 0)
        pixels = np.concatenate([rgb, 1000 * depth[None]]).round().clip(0, 2**16 - 1).astype(_STORED)
        usual = int(np.argmax((abs(depths - depth) < _SAME_DEPTH).sum((1, 2))))
        camera = views[usual].camera
        assert camera is not None
        return cls(
            shape=depth.shape,
            pixels=base64.b64encode(zlib.compress(pixels.tobytes())).decode(),
            size=views[usual].size,
            intrinsics=tuple(camera.intrinsics.ravel().tolist()),
            extrinsics=tuple(camera.extrinsics.ravel().tolist()),
            hand=tuple(hands[usual].tolist()),
        )

    @cached_property
    def view(self) -> View:
        data = np.frombuffer(zlib.decompress(base64.b64decode(self.pixels)), _STORED)
        pixels = data.reshape(4, *self.shape).astype(np.float32)
        depth = depth_on_grid(pixels[3] / 1000, self.shape)
        camera = Camera(np.reshape(self.intrinsics, (3, 3)), np.reshape(self.extrinsics, (4, 4)))
        return View(pixels[:3], grid_points(depth, camera, self.size), depth, camera, self.size)

    def turn_of_colour(self, rgb: NDArray[np.uint8]) -> str | None:
        """What was done to an image (H, W, 3), if it is the usual one only once that is undone."""
        usual = self.view.rgb
        level = max(float(usual.mean()), 1)

        def error(image: NDArray[Any]) -> float:
            grid = on_grid(image, self.shape, self.size)
            errors = abs(grid * (level / max(float(grid.mean()), 0.1)) - usual).sum(0)
            return float(np.minimum(errors / (3 * level * _MOST_COLOUR_ERROR), 1).mean())

        return _far_better(rgb, {**TURNS, **_CHANNELS}, error)

    def turn_of_depth(self, depth: NDArray[Any]) -> str | None:
        usual = np.asarray(self.view.depth)

        def error(image: NDArray[Any]) -> float:
            errors = abs(depth_on_grid(image, self.shape, self.size) - usual)
            errors = errors[~np.isnan(errors)]
            return float(np.minimum(errors / _MOST_DEPTH_ERROR, 1).mean()) if errors.size else 1.0

        return _far_better(depth, TURNS, error)

    def shift_of_scene(self, view: View) -> float | None:
        """If the camera has not moved, the metres by which its calibration now moves what it sees."""
        if self._has_not_moved(view):
            return _median_distance(view.points, self.view.points, self.view.measured & self._near_hand(1.0))
        return None

    def zoom_of(self, view: View) -> float:
        """If the camera has not moved, its focal length over the demos', for images of one size. Else 1."""
        if view.camera is None:
            return 1.0
        zoom = abs(view.camera.intrinsics[0, 0] / view.size[1] * self.size[1] / self.intrinsics[0])
        return float(zoom) if abs(zoom - 1) > 0.05 and self._has_not_moved(view, share=0.95) else 1.0

    def _has_not_moved(self, view: View, share: float = 0.8) -> bool:
        return all(self._is_unchanged(view, pixels, share) for pixels in (self.view.measured, self._upright))

    def hand_in(self, view: View) -> FloatArray | None:
        """Where the hand is, if it is still seen in the pixels where the demos' began."""
        pixels, own = (self._upright & self._near_hand(metres) for metres in (0.45, 0.1))
        if not (self._is_unchanged(view, pixels, 0.9) and self._is_unchanged(view, own, 0.9, fewest=3)):
            return None
        pixels = pixels & view.measured
        return self.hand + (view.points - self.view.points)[:, pixels].mean(1)

    def _near_hand(self, metres: float) -> NDArray[np.bool_]:
        return self._from_hand < metres

    @cached_property
    def _from_hand(self) -> NDArray[np.float32]:
        return self.view.distances(np.array(self.hand))

    @cached_property
    def _upright(self) -> NDArray[np.bool_]:
        """The pixels off any level surface: those look the same to a camera that has slid along them."""
        pixels = self.view.measured.copy()
        for level in self.view.levels((-np.inf,) * 3 + (np.inf,) * 3):
            pixels &= abs(self.view.points[2] - level.height) > 2 * _SAME_DEPTH
        return pixels

    def _is_unchanged(self, view: View, pixels: NDArray[np.bool_], share: float, fewest: int = 12) -> bool:
        if view.depth is None:
            # A cloud that was only moved as a whole keeps each point's distance from its middle.
            common = view.measured & self.view.measured
            if not common.any():
                return False
            now, then = (each.distances(each.points[:, common].mean(1)) for each in (view, self.view))
        else:
            now, then = view.depth, np.asarray(self.view.depth)
        errors = abs(now - then)[pixels & view.measured]
        return len(errors) >= fewest and bool((errors < _SAME_DEPTH).mean() >= share)


def _far_better(
    image: NDArray[Any],
    changes: Mapping[str, Callable[[NDArray[Any]], NDArray[Any]]],
    error: Callable[[NDArray[Any]], float],
) -> str | None:
    if (given := error(image)) < 0.03:
        return None
    errors = {name: error(undo(image)) for name, undo in changes.items()}
    best = min(errors, key=errors.__getitem__)
    if errors[best] >= 0.5 * given:
        return None
    # The mirror image of a symmetric scene is also what a camera sees that has been knocked aside.
    shifts = (
        np.roll(image, round(step * image.shape[axis] / 64), axis) for axis in (0, 1) for step in range(-8, 9)
    )
    return best if errors[best] < 0.7 * min(map(error, shifts)) else None


def _median_distance(one: NDArray[Any], other: NDArray[Any], pixels: NDArray[np.bool_]) -> float | None:
    distances = np.sqrt(np.square(one - other).sum(0))[pixels]
    distances = np.sort(distances[~np.isnan(distances)])
    return float(distances[len(distances) // 2]) if distances.size else None
