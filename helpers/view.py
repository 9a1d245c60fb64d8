"""Measurements of one RGB-D image. They are made on a coarse grid of its pixels, so they are cheap."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, source_pixels, to_camera_frame

GRID = 48
"""The most pixels along a side of the grid."""
CAMERA_SHIFT = 0.1
"""Metres by which a camera may have moved since it was calibrated."""

FLIPS: Mapping[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "turned by half a turn": lambda image: image[::-1, ::-1],
    "upside down": lambda image: image[::-1],
    "mirrored": lambda image: image[:, ::-1],
    "turned clockwise": lambda image: image.swapaxes(0, 1)[::-1],
    "turned anticlockwise": lambda image: image.swapaxes(0, 1)[:, ::-1],
    "transposed": lambda image: image.swapaxes(0, 1),
    "transposed and turned": lambda image: image.swapaxes(0, 1)[::-1, ::-1],
}
"""Every way in which an image (H, W, ...) can be flipped or rotated, and the function that undoes it."""

_LEVEL = np.cos(np.radians(15))
_LAYER = 0.02
"""The bin width in metres of a histogram of heights. A table's points lie in two adjacent bins."""
_LEAST_TABLE = 0.015
"""The least fraction of a view that a table fills."""
_FEWEST_EDGES = 24
_BESIDE_SIGHT = 0.03
"""Metres from a line of sight within which a point blocks it."""
_HAND = 0.09
"""Metres from the point that an arm reports within which its fingers or palm are seen."""


def grid_shape(image_shape: Sequence[int]) -> tuple[int, int]:
    return min(image_shape[0], GRID), min(image_shape[1], GRID)


@lru_cache(maxsize=64)
def _grid_pixels(source: int, size: int, via: int | None = None) -> NDArray[np.intp]:
    if via is None:
        return source_pixels(source, size)[0]
    return _grid_pixels(source, via)[_grid_pixels(via, size)]


def on_grid(image: NDArray[Any], shape: tuple[int, int], via: Sequence[int] = ()) -> NDArray[np.float32]:
    """Subsample (H, W) to (h, w), or (H, W, 3) to (3, h, w), as if it were first resized to `via`."""
    rows, columns = (_grid_pixels(image.shape[axis], shape[axis], *via[axis : axis + 1]) for axis in (0, 1))
    # Taking whole rows first is quicker if they are short and contiguous.
    has_short_rows = abs(image.strides[1]) * image.shape[1] < 1024
    grid = image[rows][:, columns] if has_short_rows else image[rows[:, None], columns]
    return np.ascontiguousarray(grid.transpose(2, 0, 1) if grid.ndim == 3 else grid, np.float32)


def depth_on_grid(
    depth: NDArray[Any], shape: tuple[int, int], via: Sequence[int] = ()
) -> NDArray[np.float32]:
    """`on_grid` for depth, with NaN in its holes."""
    grid = on_grid(depth, shape, via)
    return np.where((grid > 0) & (grid < np.inf), grid, np.float32("nan"))


class Level(NamedTuple):
    """A horizontal surface."""

    height: float
    share: float
    """The fraction of the view that it fills."""


@dataclass(frozen=True, eq=False)
class View:
    """An RGB-D image on the grid, with NaN in holes. One made from a point cloud has no depth or camera."""

    rgb: NDArray[np.float32]
    """(3, h, w), from 0 to 255."""
    points: NDArray[np.float32]
    """(3, h, w), in the world."""
    depth: NDArray[np.float32] | None = None
    camera: Camera | None = None
    """The calibration of the full image, whose (height, width) is `size`."""
    size: tuple[int, int] = (0, 0)

    @classmethod
    def of(
        cls, rgb: NDArray[np.uint8], depth: NDArray[Any], camera: Camera, shape: tuple[int, int] | None = None
    ) -> "View":
        """From RGB (H, W, 3) and depth (H, W) in metres."""
        shape = shape or grid_shape(depth.shape)
        grid, size = depth_on_grid(depth, shape), (depth.shape[0], depth.shape[1])
        return cls(on_grid(rgb, shape), grid_points(grid, camera, size), grid, camera, size)

    @classmethod
    def of_cloud(cls, rgb: NDArray[np.uint8], cloud: NDArray[Any], shape: tuple[int, int]) -> "View":
        """Both (H, W, 3)."""
        points = on_grid(cloud, shape)
        return cls(on_grid(rgb, shape), np.where(np.isfinite(points).all(0), points, np.float32("nan")))

    @cached_property
    def measured(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.points[0])

    @cached_property
    def colour_is_blank(self) -> bool:
        """Whether it has no edges, only one colour, a gradient or noise. A dark scene still has edges."""
        grey = self.rgb.sum(0) / 3
        side = max(min(grey.shape) // 16, 1)
        rows, columns = (size // side for size in grey.shape)
        if min(rows, columns) < 3:
            return bool(np.ptp(grey) < 1)
        blocks = grey[: rows * side, : columns * side].reshape(rows, side, -1).sum(1)
        blocks = blocks.reshape(rows, columns, side).sum(2) / side**2
        bend = max(abs(np.diff(blocks, 2, axis=axis)).max() for axis in (0, 1))
        # The mixed difference measures noise alone: an edge along a row or a column adds nothing to it.
        noise = abs(np.diff(np.diff(grey, axis=0), axis=1)).mean() / 1.6
        by_chance = 4.5 * np.sqrt(6) * noise / side
        if bend < max(1, 0.1 * np.ptp(blocks)):
            return True
        # A fine pattern passes for noise here, but averages out less. A tiny image has no blocks to tell by.
        return bool(side > 1 and bend < by_chance and blocks.std() < 1.4 * noise / side)

    @cached_property
    def depth_is_flat(self) -> bool:
        """Whether the depth has one value, as a bare table has from straight above."""
        values = (self.points[2] if self.depth is None else self.depth)[self.measured]
        return not values.size or bool(np.ptp(values) < 0.001)

    @property
    def depth_is_noise(self) -> bool:
        """Whether few of its points lie in line with their neighbours, as those of any surface do."""
        if min(self.measured.shape) < 16:
            return False
        ranges = self.points[2] if self.depth is None else self.depth
        bends = abs(np.diff(ranges, 2))
        smooth = bends < 0.03 + 0.04 * abs(ranges[:, 1:-1])
        return bool(np.count_nonzero(smooth) < 0.25 * np.count_nonzero(~np.isnan(bends)))

    @property
    def colour_misses_the_scene(self) -> bool:
        """Whether the colour is uniform but for an overlay, such as a clock, that the depth does not show."""
        grey = self.rgb.sum(0) / 3
        off = abs(grey - upper_median(grey))
        noise = upper_median(abs(np.diff(grey)))
        is_uniform = bool((off < 1 + 3 * noise).mean() > 0.85)
        return is_uniform and self.has_edges and self._edge_match(self.rgb) < 0.2

    @cached_property
    def edges(self) -> list[NDArray[np.bool_]]:
        """Masks of the depth's edges: between neighbours in a row, and between neighbours in a column."""
        return [_depth_edges(self.points, axis) for axis in (2, 1)]

    @property
    def has_edges(self) -> bool:
        return self._edge_count >= _FEWEST_EDGES

    @cached_property
    def _edge_count(self) -> int:
        return int(sum(map(np.count_nonzero, self.edges)))

    def has_moved(self, earlier: "View") -> bool:
        """Whether a good part of the depth has changed. Holes that come and go do not count."""
        now, then = (self.points[2], earlier.points[2])
        if self.depth is not None and earlier.depth is not None:
            now, then = self.depth, earlier.depth
        return bool((abs(now - then) > 0.08).mean() > 0.02)

    def levels(self, bounds: Sequence[float]) -> list[Level]:
        """The horizontal surfaces that it sees from above inside the bounds, the largest first."""
        step = max(min(self.measured.shape) // 16, 1)
        corner = self.points[:, :-step, :-step]
        ax, ay, az = self.points[:, :-step, step:] - corner
        bx, by, bz = self.points[:, step:, :-step] - corner
        # The squared z of each patch's normal, which is the cross product of its two sides.
        up = np.square(ax * by - ay * bx)
        is_level = up > _LEVEL**2 * (up + np.square(ay * bz - az * by) + np.square(az * bx - ax * bz))
        low, high = np.array(bounds, np.float32).reshape(2, 3, 1, 1)
        is_level &= ((corner >= low) & (corner <= high)).all(0)
        heights = corner[2][is_level]
        if self.camera is not None:
            heights = heights[heights < self.camera.extrinsics[2, 3]]
        patches, found = max(int(np.count_nonzero(~np.isnan(up))), 1), []
        while len(heights) >= max(_LEAST_TABLE * patches, 2):
            layers = ((heights - heights.min()) / _LAYER).astype(np.intp)
            counts = np.convolve(np.bincount(layers), (1, 1))
            if counts[best := counts.argmax()] < max(_LEAST_TABLE * patches, 2):
                break
            own = heights[(layers == best) | (layers == best - 1)]
            found.append(Level(upper_median(own), len(own) / patches))
            heights = heights[abs(layers - best + 0.5) > 2]
        return found

    def colour_flip(self) -> str | None:
        """Which of `FLIPS` the colour has, if its edges fall on the depth's only once that is undone."""
        if not self.has_edges:
            return None
        if (given := self._edge_match(self.rgb)) > 0.5:
            return None
        turned = {name: undo(self.rgb.transpose(1, 2, 0)).transpose(2, 0, 1) for name, undo in FLIPS.items()}
        fits = {name: self._edge_match(rgb) for name, rgb in turned.items() if rgb.shape == self.rgb.shape}
        best, by_chance = max(fits, key=fits.__getitem__), 0.15 + 1.5 / np.sqrt(self._edge_count)
        return best if fits[best] > max(given + by_chance, 0.6) else None

    def _edge_match(self, rgb: NDArray[np.float32]) -> float:
        """The fraction of the depth's edges at which the colour changes more than it usually does."""
        changes = [abs(np.diff(rgb, axis=axis)).sum(0) for axis in (2, 1)]
        usual = (changes[0].mean() + changes[1].mean()) / 2
        at_edges = np.concatenate([each[at] for each, at in zip(changes, self.edges, strict=True)])
        return float((at_edges > usual).mean())

    def distances(self, position: FloatArray) -> NDArray[np.float32]:
        """Metres (h, w) from each point to a position."""
        return np.sqrt(np.square(self.points - position.astype(np.float32)[:, None, None]).sum(0))

    def would_show(self, position: FloatArray, above: float = -np.inf, margin: float = CAMERA_SHIFT) -> bool:
        """Whether all within `margin` metres of a position is in the image, measured and not hidden.

        Only what is higher than `above` counts: the near end of a table hides nothing, and what lies as low
        as the table cannot be told from it.
        """
        if self.camera is None or self.depth is None or position[2] < above:
            return False
        own = to_camera_frame(position, self.camera)
        if own[2] < 2 * (margin + _HAND):
            return False
        column, row, _ = self.camera.intrinsics @ (own / own[2])
        scale = np.divide(self.depth.shape, self.size)
        centre = np.array([row, column]) * scale
        per_metre = abs(self.camera.intrinsics[[1, 0], [1, 0]]) * scale / own[2]
        pixels = margin * per_metre
        if (centre < pixels).any() or (centre + pixels > np.subtract(self.depth.shape, 1)).any():
            return False
        reach = (margin + _HAND) * per_metre
        top, left = np.maximum(centre - reach, 0).astype(int)
        bottom, right = (centre + reach).astype(int) + 2
        around = self.depth[top:bottom, left:right]
        in_front = (around < own[2] - margin - _HAND) & (self.points[2, top:bottom, left:right] > above)
        hidden = np.count_nonzero(in_front)
        # A black or shiny hand leaves a hole.
        holes = np.isnan(around)
        middle = holes[tuple(slice(size // 4, size - size // 4) for size in holes.shape)]
        return bool(hidden < 0.1 * around.size and max(holes.mean(), middle.mean()) < 0.5)

    def hides(self, position: FloatArray, above: float) -> bool:
        """Whether something higher than `above` stands on the line of sight to a hand, as its forearm can."""
        if self.camera is None:
            return False
        eye = self.camera.extrinsics[:3, 3]
        length = np.linalg.norm(position - eye)
        offsets = self.points[:, self.points[2] > above].T - eye
        along = offsets @ (position - eye) / length
        aside = np.square(offsets).sum(1) - along**2
        return bool(((along < length - _HAND) & (aside < _BESIDE_SIGHT**2)).any())

    def gap_to(self, position: FloatArray, above: float = -np.inf) -> float:
        """Metres from a hand to the nearest point that is higher than `above`, less the hand's own size."""
        distances = self.distances(position)[self.points[2] > above]
        return max(float(distances.min(initial=np.inf)) - _HAND, 0.0)

    def colour_stays(self, earlier: "View") -> bool:
        """Whether the colour is unchanged but for noise. In a dark room, noise can hide a moving hand."""
        return _stays(abs(self.rgb - earlier.rgb).sum(0), 3)

    def depth_stays(self, earlier: "View") -> bool:
        """Whether the depth is unchanged but for noise."""
        if self.depth is None or earlier.depth is None:
            return _stays(abs(self.points - earlier.points).sum(0), 0.01)
        return _stays(abs(self.depth - earlier.depth), 0.01)


def grid_points(depth: NDArray[np.float32], camera: Camera, size: tuple[int, int]) -> NDArray[np.float32]:
    """World points (3, h, w) from the grid of a depth image that has `size`."""
    rows, columns = map(_grid_pixels, size, depth.shape)
    to_ray = (camera.extrinsics[:3, :3] @ np.linalg.inv(camera.intrinsics)).T[..., None, None]
    by_column, by_row = to_ray[0] * columns, to_ray[1] * rows[:, None] + to_ray[2]
    rays = by_column.astype(np.float32) + by_row.astype(np.float32)
    return rays * depth + camera.extrinsics[:3, 3, None, None].astype(np.float32)


def upper_median(values: NDArray[np.float32]) -> float:
    """The middle value, or the upper of two. `np.median` takes several times as long on so few values."""
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])


def _depth_edges(points: NDArray[np.float32], axis: int) -> NDArray[np.bool_]:
    """Where the gap between two neighbours is much longer than the gaps next to it. A slope is no edge."""
    gaps = np.sqrt(np.square(np.diff(points, axis=axis)).sum(0)).swapaxes(0, axis - 1)
    gaps[gaps == 0] = np.nan  # An image that is smaller than the grid repeats pixels.
    is_step = np.zeros(gaps.shape, bool)
    is_step[1:-1] = gaps[1:-1] > 0.04 + 2 * np.fmin(gaps[:-2], gaps[2:])
    return is_step.swapaxes(0, axis - 1)


def _stays(change: NDArray[np.float32], least: float) -> bool:
    """Whether nothing has changed by more than `least`. In a noisy image, a lone pixel does not count."""
    known = change[~np.isnan(change)]
    if not known.size:
        return False
    noise = upper_median(known)
    if noise > 10 * least:
        return False
    changed = change > max(least, 5 * noise)
    if noise == 0:
        return not changed.any()
    return not ((changed[1:] & changed[:-1]).any() or (changed[:, 1:] & changed[:, :-1]).any())
