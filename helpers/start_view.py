"""The median of a camera's first images in the demos, and comparing a new image with it.

An image that matches it can reveal a flip or a wrong calibration. One that does not match proves nothing,
since the light, the table and the camera's place may all change.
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
from armkit.helpers.view import FLIPS, View, depth_on_grid, grid_points, on_grid, upper_median

_CHANNELS = {"in BGR order": lambda image: image[..., ::-1]}
_SAME_DEPTH = 0.03
_MOST_DEPTH_ERROR, _MOST_COLOUR_ERROR = 0.1, 0.1
"""The caps on one pixel's error: in metres, and as a fraction of the usual brightness."""
_STORED = np.dtype("<u2")


@dataclass(frozen=True, kw_only=True)
class StartView:
    shape: tuple[int, int]
    pixels: str
    """RGB and millimetres (4, *shape), deflated and in base 64. Depth is 0 where the demos differ."""
    size: tuple[int, int]
    intrinsics: tuple[float, ...]
    extrinsics: tuple[float, ...]
    """The calibration of the most typical demo, row by row, for images of that size."""
    hand: tuple[float, ...]
    """The gripper's position at the start of that demo."""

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

    def colour_flip(self, rgb: NDArray[np.uint8]) -> str | None:
        """The flip or channel swap of an image (H, W, 3) that matches the usual one once that is undone."""
        usual = self.view.rgb
        level = max(float(usual.mean()), 1)

        def error(image: NDArray[Any]) -> float:
            grid = on_grid(image, self.shape, self.size)
            errors = abs(grid * (level / max(float(grid.mean()), 0.1)) - usual).sum(0)
            return float(np.minimum(errors / (3 * level * _MOST_COLOUR_ERROR), 1).mean())

        return _far_better(rgb, {**FLIPS, **_CHANNELS}, error)

    def depth_flip(self, depth: NDArray[Any]) -> str | None:
        usual = np.asarray(self.view.depth)

        def error(image: NDArray[Any]) -> float:
            errors = abs(depth_on_grid(image, self.shape, self.size) - usual)
            errors = errors[~np.isnan(errors)]
            return float(np.minimum(errors / _MOST_DEPTH_ERROR, 1).mean()) if errors.size else 1.0

        return _far_better(depth, FLIPS, error)

    def shift_of_scene(self, view: View) -> float:
        """If the camera has not moved, the metres by which its calibration now moves what it sees. Else 0."""
        if not self._has_not_moved(view):
            return 0.0
        distances = np.sqrt(np.square(view.points - self.view.points).sum(0))[self._from_hand < 1.0]
        distances = distances[~np.isnan(distances)]
        return upper_median(distances) if distances.size else 0.0

    def zoom_of(self, view: View) -> float:
        """If the camera has not moved, its focal length over the demos', for images of one size. Else 1."""
        if view.camera is None:
            return 1.0
        zoom = abs(view.camera.intrinsics[0, 0] / view.size[1] * self.size[1] / self.intrinsics[0])
        return float(zoom) if abs(zoom - 1) > 0.05 and self._has_not_moved(view, share=0.95) else 1.0

    def _has_not_moved(self, view: View, share: float = 0.8) -> bool:
        return all(self._is_unchanged(view, pixels, share) for pixels in (self.view.measured, self._upright))

    def hand_in(self, view: View) -> FloatArray | None:
        """The hand's position by this view, if it shows the hand in the pixels where the demos' began."""
        pixels, own = (self._upright & (self._from_hand < metres) for metres in (0.45, 0.1))
        if not (self._is_unchanged(view, pixels, 0.9) and self._is_unchanged(view, own, 0.9, fewest=3)):
            return None
        pixels = pixels & view.measured
        return self.hand + (view.points - self.view.points)[:, pixels].mean(1)

    @cached_property
    def _from_hand(self) -> NDArray[np.float32]:
        return self.view.distances(np.array(self.hand))

    @cached_property
    def _upright(self) -> NDArray[np.bool_]:
        """The pixels that are not on a level surface, which looks the same as a camera slides along it."""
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
    """The change whose undoing lowers the image's error by far the most, if there is one."""
    if (given := error(image)) < 0.03:
        return None
    errors = {name: error(undo(image)) for name, undo in changes.items()}
    best = min(errors, key=errors.__getitem__)
    if errors[best] >= 0.5 * given:
        return None
    # The mirror image of a symmetric scene is also what a camera sees that has been bumped aside.
    shifts = (
        np.roll(image, round(step * image.shape[axis] / 64), axis) for axis in (0, 1) for step in range(-8, 9)
    )
    return best if errors[best] < 0.7 * min(map(error, shifts)) else None
