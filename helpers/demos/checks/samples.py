"""What the checks are run on: a few downscaled frames of one camera, and the planes and changes in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, back_project, resize_rgb
from armkit.helpers.demos.gripper import changes_in
from armkit.helpers.demos.reading import Demo
from armkit.helpers.rotations import pose_matrix, step_angles, step_lengths
from armkit.helpers.spaces import Pose
from armkit.helpers.view import View

MOST_TILT = 7.0
"""Degrees by which a table may be off level."""
_MOST_PLANES, _MOST_POINTS, _TRIALS = 4, 400, 64
_LEAST_SHARE, TABLE_SHARE = 0.04, 0.2
"""The fraction of an image that any plane must fill, and that a tilted one must fill to be the table."""
_BY_THE_HAND, _ABOVE_THE_FLOOR = 0.6, 1.25
"""Metres within which a hand comes to the surface that it works on, and to a floor that it works over."""
_MOST_FRAMES = 10
_LONGEST_SIDE = 80
_METRES_PER_RADIAN = 0.1
"""How much a rotation adds to the length of a path."""
_MOST_PIXELS = 4000
_BARE_SHARE = 0.97
_SHORTEST_PATH = 0.1
_STILL_METRES, _STILL_RADIANS = 0.065, 0.15


def spread_frames(poses: FloatArray, frames: NDArray[np.intp], keypoints: Sequence[int]) -> NDArray[np.intp]:
    """Some of `frames`, with the first and last, evenly spaced by distance, so that a wait gets none."""
    if len(frames) <= _MOST_FRAMES:
        return frames
    steps = step_lengths(poses[frames]) + _METRES_PER_RADIAN * step_angles(poses[frames])
    along = np.r_[0, steps.cumsum()]
    marks = np.linspace(0, along[-1], _MOST_FRAMES)
    chosen = along.searchsorted(marks[:-1])
    # At a keypoint the arm is slow and near things, so each keypoint replaces the nearest chosen frame.
    for row in np.flatnonzero(np.isin(frames, keypoints)):
        if 0 < (mark := abs(marks - along[row]).argmin()) < len(chosen):
            chosen[mark] = row
    return np.unique([*frames[chosen], frames[-1]])


def transformed(matrices: FloatArray, points: FloatArray) -> FloatArray:
    """Each point (N, 3) by its own transform (N, 4, 4)."""
    return np.einsum("nij,nj->ni", matrices[:, :3, :3], points) + matrices[:, :3, 3]


def depth_tolerance(depth: FloatArray) -> FloatArray:
    """Metres by which two readings of one surface may differ, since a sensor's error grows with distance."""
    return 0.02 + 0.025 * depth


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


def _find_planes(depth: FloatArray) -> list[Plane]:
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


@dataclass(frozen=True)
class ChangedPixels:
    """Pixels of a `source` image whose surface is gone in a `target` image, so something has moved."""

    source: NDArray[np.intp]
    target: NDArray[np.intp]
    rays: FloatArray
    """Column, row and 1, each times the depth."""


@dataclass(frozen=True, eq=False)
class DepthImages:
    """One camera's depth images, and what can be computed from them without a calibration."""

    frames: NDArray[np.intp]
    depth: FloatArray
    """(N, H, W) in metres, 0 in a hole."""
    gripper_changes: NDArray[np.intp]
    """The frames of the demo in which the gripper closes or opens."""

    @cached_property
    def foreground(self) -> NDArray[np.bool_]:
        """For a fixed camera: a mask of the pixels that are nearer than they are in some other frame."""
        return (self.depth > 0) & (self.depth.max(axis=0) - self.depth > depth_tolerance(self.depth))

    @cached_property
    def changes(self) -> NDArray[np.bool_]:
        """(N, N, H, W): where two images show different surfaces."""
        depth = np.where(self.depth > 0, self.depth, np.nan).astype(np.float32)
        farther = depth[:, None] > depth + depth_tolerance(depth)
        return farther | farther.swapaxes(0, 1)

    @cached_property
    def planes(self) -> dict[int, list[Plane]]:
        """The planes in the first, middle and last image."""
        return {index: _find_planes(self.depth[index]) for index in first_middle_last(len(self.frames))}

    @cached_property
    def changed_scene(self) -> ChangedPixels:
        """For a moving camera. What moves with it, such as the fingers, does not change and is left out."""
        return self._changed_pixels(self.depth > 0)

    @cached_property
    def changed_foreground(self) -> ChangedPixels:
        return self._changed_pixels(self.foreground)

    def _changed_pixels(self, among: NDArray[np.bool_]) -> ChangedPixels:
        # Across a grasp or a release, an object is neither part of the scene nor of the hand.
        before, until = (self.gripper_changes.searchsorted(self.frames, side) for side in ("left", "right"))
        pairs = np.triu(until[:, None] == before, k=1) | np.eye(len(self.frames), k=1, dtype=bool)
        sources, targets = np.nonzero(pairs | pairs.T)
        chosen = among[sources] & self.changes[sources, targets]
        found = np.flatnonzero(chosen)
        if len(found) > _MOST_PIXELS:
            found = found[np.linspace(0, len(found) - 1, _MOST_PIXELS).astype(int)]
        pair, row, column = np.unravel_index(found, chosen.shape)
        rays = np.c_[column, row, np.ones(len(row))] * self.depth[sources[pair], row, column, None]
        return ChangedPixels(sources[pair], targets[pair], rays)


@dataclass(frozen=True, eq=False)
class Samples:
    """A camera's images, with the calibration and hand pose recorded for each, a row per image."""

    name: str
    images: DepthImages
    intrinsics: FloatArray
    extrinsics: FloatArray
    poses: FloatArray

    @classmethod
    def of(cls, demo: Demo, name: str, frames: NDArray[np.intp]) -> "Samples":
        """A frame that is all holes is left out."""
        recording = demo.recordings[name]
        height, width = recording.stored_shape
        shrink = math.ceil(max(height, width) / _LONGEST_SIDE)
        shape = max(height // shrink, 1), max(width // shrink, 1)
        cameras = [recording.calibration(frame, shape) for frame in frames]
        depth = np.array([recording.depth(frame, shape) for frame in frames])
        every = cls(
            name,
            DepthImages(frames, depth, changes_in(demo.gripper.is_open)),
            np.array([camera.intrinsics for camera in cameras]),
            np.array([camera.extrinsics for camera in cameras]),
            demo.poses[frames],
        )
        return every.part(np.array([image.any() for image in depth]))

    def part(self, rows: NDArray[np.bool_] | slice) -> "Samples":
        images = DepthImages(self.images.frames[rows], self.images.depth[rows], self.images.gripper_changes)
        return Samples(self.name, images, self.intrinsics[rows], self.extrinsics[rows], self.poses[rows])

    def with_poses(self, poses: FloatArray) -> "Samples":
        """With other poses of the hand, which a camera on the arm follows."""
        if self.is_fixed:
            return replace(self, poses=poses)
        moves = pose_matrix(poses) @ np.linalg.inv(self.hand_to_world)
        return replace(self, poses=poses, extrinsics=moves @ self.extrinsics)

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def positions(self) -> FloatArray:
        return Pose.of(self.poses).position

    @property
    def hand_travels(self) -> bool:
        return bool(np.ptp(self.positions, axis=0).max() >= _SHORTEST_PATH)

    def camera(self, index: int) -> Camera:
        return Camera(self.intrinsics[index], self.extrinsics[index])

    def view(self, index: int, rgb: NDArray[np.uint8] | None = None) -> View:
        """Without `rgb` its colour is black, which will do for checks of depth alone."""
        depth = self.images.depth[index]
        rgb = np.zeros((*depth.shape, 3), np.uint8) if rgb is None else resize_rgb(rgb, depth.shape)
        return View.of(rgb, depth, self.camera(index), depth.shape)

    @cached_property
    def clouds(self) -> list[FloatArray]:
        """Each image's measured points (M, 3), in the world."""
        depths = enumerate(self.images.depth)
        return [back_project(depth, self.camera(index))[depth > 0] for index, depth in depths]

    @cached_property
    def is_fixed(self) -> bool:
        spread = np.ptp(self.extrinsics[:, :3], axis=0)
        return bool(spread[:, 3].max() < _STILL_METRES and spread[:, :3].max() < _STILL_RADIANS)

    @cached_property
    def tilts(self) -> dict[int, float]:
        """The table's tilt in degrees, for each image in which a table was found."""
        found = {index: self._table_tilt(index) for index in self.images.planes}
        return {index: tilt for index, tilt in found.items() if tilt is not None}

    def _table_tilt(self, index: int) -> float | None:
        """Degrees off level of the surface that the hand works over, if this image shows one."""
        tilts = []
        for plane in self.images.planes[index]:
            tilt, heights = plane.placed(self.camera(index), self.positions)
            if tilt <= MOST_TILT and abs(heights).min() < _ABOVE_THE_FLOOR:
                return tilt
            if plane.share >= TABLE_SHARE and abs(heights).min() < _BY_THE_HAND:
                tilts.append((abs(heights).min(), tilt))
        return min(tilts)[1] if tilts else None

    def clearances(self, least_share: float = 0) -> list[float]:
        """Metres from each level surface up to the hand's lowest position."""
        placed = [
            plane.placed(self.camera(index), self.positions)
            for index, planes in self.images.planes.items()
            for plane in planes
            if plane.share >= least_share
        ]
        return [float(heights.min()) for tilt, heights in placed if tilt <= MOST_TILT]

    @cached_property
    def is_bare(self) -> bool:
        """Whether it sees only a few flat surfaces that never change, which leaves nothing to check."""
        if self.images.changes.any():
            return False
        return not self.view(0).has_edges or sum(plane.share for plane in self.images.planes[0]) > _BARE_SHARE

    @property
    def is_level(self) -> bool:
        return any(tilt <= MOST_TILT for tilt in self.tilts.values())

    @property
    def is_tilted(self) -> bool:
        """No image shows a level table, and some show one that is not."""
        return bool(self.tilts) and not self.is_level

    @cached_property
    def hand_to_world(self) -> FloatArray:
        return pose_matrix(self.poses)

    @cached_property
    def to_world(self) -> FloatArray:
        """The transforms from `ChangedPixels.rays` to world points."""
        matrices = self.extrinsics.copy()
        matrices[:, :3, :3] = matrices[:, :3, :3] @ np.linalg.inv(self.intrinsics)
        return matrices

    @cached_property
    def to_rays(self) -> FloatArray:
        return np.linalg.inv(self.to_world)

    def look_up(self, index: NDArray[np.intp], points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each point's depth (N,) in image `index`, and the depths seen around it (4, N), 0 out of view."""
        rays = transformed(self.to_rays[index], points)
        own = rays[:, 2]
        corner = np.floor(rays[:, 1::-1] / np.maximum(own, 1e-6)[:, None])
        inside = (own > 0) & ((corner >= 0) & (corner < np.subtract(self.images.depth.shape[1:], 1))).all(1)
        row, column = corner[inside].astype(int).T
        seen = np.zeros((4, len(points)))
        seen[:, inside] = [
            self.images.depth[index[inside], row + down, column + right] for down, right in np.ndindex(2, 2)
        ]
        return own, seen

    def background(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For a fixed camera: each point's depth, and the farthest depth ever seen at its pixel, or 0."""
        own, seen = self.look_up(np.arange(len(self)).repeat(len(points)), np.tile(points, (len(self), 1)))
        return own[: len(points)], seen.reshape(-1, len(points)).max(axis=0)


def first_middle_last(count: int) -> list[int]:
    return sorted({0, count // 2, count - 1})
