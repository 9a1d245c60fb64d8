"""A few small frames of one camera, spread along the hand's path, on which a whole take is judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, back_project, resize_rgb
from armkit.helpers.demos.camera_recording import CameraRecording
from armkit.helpers.demos.corners import turns_between
from armkit.helpers.demos.gripper import changes_in
from armkit.helpers.demos.reading import Demo
from armkit.helpers.demos.takes.planes import MOST_TILT, Plane, find_planes, table_tilt
from armkit.helpers.view import View

_MOST_FRAMES = 10
_LONGEST_SIDE = 80
_LEVER = 0.1
"""Metres that a turn of one radian counts for, along a path."""
_MOST_SPOTS = 4000
_BARE = 0.97
_STILL_METRES, _STILL_RADIANS = 0.065, 0.15


def spread_frames(poses: FloatArray, frames: NDArray[np.intp], keypoints: Sequence[int]) -> NDArray[np.intp]:
    """Some of `frames`, evenly along the path, so that a wait takes none. The first and last are there."""
    if len(frames) <= _MOST_FRAMES:
        return frames
    steps = np.linalg.norm(np.diff(poses[frames, :3], axis=0), axis=1) + _LEVER * turns_between(poses[frames])
    along = np.r_[0, steps.cumsum()]
    marks = np.linspace(0, along[-1], _MOST_FRAMES)
    chosen = along.searchsorted(marks[:-1])
    # At a keypoint the arm is slow and near things, so one takes the place of the frame that is nearest.
    for row in np.flatnonzero(np.isin(frames, keypoints)):
        if 0 < (mark := abs(marks - along[row]).argmin()) < len(chosen):
            chosen[mark] = row
    return np.unique([*frames[chosen], frames[-1]])


def pose_matrices(poses: FloatArray) -> FloatArray:
    """Positions and quaternions xyzw (N, 7) as transforms (N, 4, 4). SciPy's would be slow to import."""
    quats = poses[:, 3:] / np.linalg.norm(poses[:, 3:], axis=1, keepdims=True)
    cross = np.cross(np.eye(3), quats[:, None, :3])
    matrices = np.tile(np.eye(4), (len(poses), 1, 1))
    matrices[:, :3, :3] += 2 * (quats[:, 3, None, None] * cross + cross @ cross)
    matrices[:, :3, 3] = poses[:, :3]
    return matrices


def transformed(matrices: FloatArray, points: FloatArray) -> FloatArray:
    """Each point (N, 3) by its own transform (N, 4, 4)."""
    return np.einsum("nij,nj->ni", matrices[:, :3, :3], points) + matrices[:, :3, 3]


def slack(depth: FloatArray) -> FloatArray:
    """Metres by which two readings of one surface may differ, since a sensor's error grows with distance."""
    return 0.02 + 0.025 * depth


@dataclass(frozen=True)
class Spots:
    """Pixels whose surface is gone in another frame, which only a motion can explain."""

    source: NDArray[np.intp]
    target: NDArray[np.intp]
    rays: FloatArray
    """Column, row and 1, each times the depth."""


@dataclass(frozen=True, eq=False)
class Pictures:
    """What the camera saw, which holds whatever its calibration is."""

    frames: NDArray[np.intp]
    depth: FloatArray
    """(N, H, W) in metres, 0 in a hole."""
    grips: NDArray[np.intp]
    """The frames of the take in which the gripper closes or opens."""

    @cached_property
    def foreground(self) -> NDArray[np.bool_]:
        """For a fixed camera: what stands before something that another frame shows."""
        return (self.depth > 0) & (self.depth.max(axis=0) - self.depth > slack(self.depth))

    @cached_property
    def changes(self) -> NDArray[np.bool_]:
        """(N, N, H, W): where two pictures show different surfaces."""
        depth = np.where(self.depth > 0, self.depth, np.nan).astype(np.float32)
        farther = depth[:, None] > depth + slack(depth)
        return farther | farther.swapaxes(0, 1)

    @cached_property
    def planes(self) -> dict[int, list[Plane]]:
        """Those of the first, middle and last picture."""
        return {index: find_planes(self.depth[index]) for index in thirds(len(self.frames))}

    @cached_property
    def scene_spots(self) -> Spots:
        """For a camera that moves. They leave out what moves with it, such as the fingers."""
        return self._spots(self.depth > 0)

    @cached_property
    def foreground_spots(self) -> Spots:
        return self._spots(self.foreground)

    def _spots(self, among: NDArray[np.bool_]) -> Spots:
        # Across a grasp or a release, an object is neither part of the scene nor of the hand.
        before, until = (self.grips.searchsorted(self.frames, side) for side in ("left", "right"))
        pairs = np.triu(until[:, None] == before, k=1) | np.eye(len(self.frames), k=1, dtype=bool)
        sources, targets = np.nonzero(pairs | pairs.T)
        chosen = among[sources] & self.changes[sources, targets]
        found = np.flatnonzero(chosen)
        if len(found) > _MOST_SPOTS:
            found = found[np.linspace(0, len(found) - 1, _MOST_SPOTS).astype(int)]
        pair, row, column = np.unravel_index(found, chosen.shape)
        rays = np.c_[column, row, np.ones(len(row))] * self.depth[sources[pair], row, column, None]
        return Spots(sources[pair], targets[pair], rays)


@dataclass(frozen=True, eq=False)
class Samples:
    """Pictures, and what the recording says of them. Each array has a row for each picture."""

    pictures: Pictures
    intrinsics: FloatArray
    extrinsics: FloatArray
    poses: FloatArray
    """The hand's."""

    @classmethod
    def of(cls, demo: Demo, name: str, frames: NDArray[np.intp]) -> "Samples":
        """A frame that is all holes is left out."""
        recording = demo.recordings[name]
        shape = small_shape(recording)
        cameras = [recording.calibration(frame, shape) for frame in frames]
        depth = np.array([recording.depth(frame, shape) for frame in frames])
        every = cls(
            Pictures(frames, depth, changes_in(demo.gripper.is_open)),
            np.array([camera.intrinsics for camera in cameras]),
            np.array([camera.extrinsics for camera in cameras]),
            demo.arm["gripper_pose"][frames],
        )
        return every.part(np.array([image.any() for image in depth]))

    def part(self, rows: NDArray[np.bool_] | slice) -> "Samples":
        pictures = Pictures(self.pictures.frames[rows], self.pictures.depth[rows], self.pictures.grips)
        return Samples(pictures, self.intrinsics[rows], self.extrinsics[rows], self.poses[rows])

    def __len__(self) -> int:
        return len(self.poses)

    def camera(self, index: int) -> Camera:
        return Camera(self.intrinsics[index], self.extrinsics[index])

    def view(self, index: int, rgb: NDArray[np.uint8] | None = None) -> View:
        """With no colour, for the measures that need none."""
        depth = self.pictures.depth[index]
        rgb = np.zeros((*depth.shape, 3), np.uint8) if rgb is None else resize_rgb(rgb, depth.shape)
        return View.of(rgb, depth, self.camera(index), depth.shape)

    @cached_property
    def clouds(self) -> list[FloatArray]:
        """Each picture's measured points (M, 3), in the world."""
        depths = enumerate(self.pictures.depth)
        return [back_project(depth, self.camera(index))[depth > 0] for index, depth in depths]

    @cached_property
    def is_fixed(self) -> bool:
        spread = np.ptp(self.extrinsics[:, :3], axis=0)
        return bool(spread[:, 3].max() < _STILL_METRES and spread[:, :3].max() < _STILL_RADIANS)

    @cached_property
    def tilts(self) -> dict[int, float]:
        """The table's, by picture, in those that were searched and show one."""
        found = {
            index: table_tilt(planes, self.camera(index), self.poses[:, :3])
            for index, planes in self.pictures.planes.items()
        }
        return {index: tilt for index, tilt in found.items() if tilt is not None}

    def clearances(self, least_share: float = 0) -> list[float]:
        """Metres from each level surface up to the hand's lowest position."""
        placed = [
            plane.placed(self.camera(index), self.poses[:, :3])
            for index, planes in self.pictures.planes.items()
            for plane in planes
            if plane.share >= least_share
        ]
        return [float(heights.min()) for tilt, heights in placed if tilt <= MOST_TILT]

    @cached_property
    def is_bare(self) -> bool:
        """It shows only a few flat surfaces that never change, so no arm, and nothing to judge images by."""
        if self.pictures.changes.any():
            return False
        return not self.view(0).has_outlines or sum(plane.share for plane in self.pictures.planes[0]) > _BARE

    @property
    def is_level(self) -> bool:
        return any(tilt <= MOST_TILT for tilt in self.tilts.values())

    @property
    def is_tilted(self) -> bool:
        """No picture shows a level table, and some show one that is not."""
        return bool(self.tilts) and not self.is_level

    @cached_property
    def hands(self) -> FloatArray:
        return pose_matrices(self.poses)

    @cached_property
    def to_world(self) -> FloatArray:
        """From the rays of `Spots`."""
        matrices = self.extrinsics.copy()
        matrices[:, :3, :3] = matrices[:, :3, :3] @ np.linalg.inv(self.intrinsics)
        return matrices

    @cached_property
    def to_rays(self) -> FloatArray:
        return np.linalg.inv(self.to_world)

    def look_up(self, index: NDArray[np.intp], points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """World points' depths (N,) in those pictures, and those seen around them (4, N): 0 out of view."""
        rays = transformed(self.to_rays[index], points)
        own = rays[:, 2]
        corner = np.floor(rays[:, 1::-1] / np.maximum(own, 1e-6)[:, None])
        inside = (own > 0) & ((corner >= 0) & (corner < np.subtract(self.pictures.depth.shape[1:], 1))).all(1)
        row, column = corner[inside].astype(int).T
        seen = np.zeros((4, len(points)))
        seen[:, inside] = [
            self.pictures.depth[index[inside], row + down, column + right] for down, right in np.ndindex(2, 2)
        ]
        return own, seen

    def backdrop(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """For a fixed camera: points' depths, and the farthest that is ever seen there, or 0."""
        own, seen = self.look_up(np.arange(len(self)).repeat(len(points)), np.tile(points, (len(self), 1)))
        return own[: len(points)], seen.reshape(-1, len(points)).max(axis=0)


def small_shape(recording: CameraRecording) -> tuple[int, int]:
    height, width = recording.stored_shape
    shrink = -(-max(height, width) // _LONGEST_SIDE)
    return max(height // shrink, 1), max(width // shrink, 1)


def thirds(count: int) -> list[int]:
    return sorted({0, count // 2, count - 1})
