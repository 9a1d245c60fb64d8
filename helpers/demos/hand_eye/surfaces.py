"""The moving surfaces near the hand, as one fixed camera saw them in frames with widely different poses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from armkit.helpers.camera import Camera, FloatArray, pixel_rays, project, to_camera_frame
from armkit.helpers.demos.checks.samples import depth_tolerance, first_middle_last
from armkit.helpers.demos.reading import Demo
from armkit.helpers.rotations import pose_matrix
from armkit.helpers.threads import in_order

_REACH = 0.4
"""Metres from the hand's position within which points are kept: its size, and the calibration's error."""
_SPACING = 0.005
"""Metres between points at the hand. Finer images are thinned to about this."""
_NEIGHBOURS = 12
_FEWEST_POINTS = 40
_MOST_TURNS = 100
_LEVER = 0.5
"""Metres that a radian counts for when frames are chosen. Only turns show where the camera stands."""


@dataclass(frozen=True, eq=False)
class Surface:
    """What one frame shows of the hand and the arm. Points and normals are in the camera's frame."""

    demo: int
    hand: FloatArray
    """(4, 4), hand to world."""
    velocity: FloatArray
    """(6,), the hand's turn and shift in a frame's time, as a twist in the world."""
    points: FloatArray
    normals: FloatArray
    spacing: float
    """Metres between neighbouring points that face the camera."""

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points)


def hand_surfaces(demos: Sequence[Demo], camera: str, count: int) -> list[Surface]:
    """From at most `count` frames. The hand is looked for where the demos' own calibration puts it."""
    candidates = [(index, int(frame)) for index, demo in enumerate(demos) for frame in _in_view(demo, camera)]
    if not candidates:
        return []
    poses = np.array([demos[index].poses[frame] for index, frame in candidates])
    chosen = sorted(candidates[row] for row in _spread(poses, count))
    jobs = (
        partial(_surfaces, demo, index, camera, frames)
        for index, demo in enumerate(demos)
        if (frames := [frame for each, frame in chosen if each == index])
    )
    return [surface for surfaces in in_order(jobs) for surface in surfaces]


def pixel_width(demo: Demo, camera: str) -> float:
    """The metres that a pixel covers at the hand's usual distance."""
    view = demo.calibration(camera, 0)
    distance = np.median(np.linalg.norm(to_camera_frame(demo.positions, view), axis=1))
    return float(distance / abs(view.intrinsics[0, 0]))


def turning(demo: Demo, camera: str) -> float:
    """How far the hand turns in the camera's view, in radians, about an axis other than its main one."""
    poses = demo.poses[_in_view(demo, camera)]
    if len(poses) < 3:
        return 0.0
    turns = _turns(poses[:: len(poses) // _MOST_TURNS + 1])
    return float(np.linalg.svd(turns, compute_uv=False)[1] / np.sqrt(len(turns)))


def _in_view(demo: Demo, camera: str) -> NDArray[np.intp]:
    view, frames = demo.calibration(camera, 0), demo.valid_frames
    frames = frames[to_camera_frame(demo.positions[frames], view)[:, 2] > 0.05]
    shares = project(demo.positions[frames], view) / demo.recordings[camera].image_shape
    return frames[(abs(shares - 0.5) < 0.55).all(axis=1)]


def _spread(poses: FloatArray, count: int) -> set[int]:
    """Rows, each as far as can be from those that were chosen before it."""
    matrices = pose_matrix(poses)
    features = np.c_[matrices[:, :3, 3], _LEVER / np.sqrt(2) * matrices[:, :3, :3].reshape(-1, 9)]
    distances, rows = np.full(len(poses), np.inf), set()
    for _ in range(count):
        rows.add(row := int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(features - features[row], axis=1))
    return rows


def _surfaces(demo: Demo, index: int, camera: str, frames: Sequence[int]) -> list[Surface]:
    recording, view = demo.recordings[camera], demo.calibration(camera, 0)
    pixel = pixel_width(demo, camera)
    step = max(round(_SPACING / pixel), 1)
    spacing = step * pixel
    depths = {
        frame: recording.depth(frame)[::step, ::step].copy()
        for frame in {*frames, *first_middle_last(len(demo))}
    }
    background = np.max(list(depths.values()), axis=0)
    rays = pixel_rays(background.shape, Camera(view.intrinsics / [[step], [step], [1]], np.eye(4)))
    surfaces = []
    for frame in frames:
        depth = depths[frame]
        moves = (depth > 0) & (background - depth > 0.5 * depth_tolerance(depth))
        points = rays[moves] * depth[moves, None]
        points = points[
            np.linalg.norm(points - to_camera_frame(demo.positions[frame], view), axis=1) < _REACH
        ]
        if len(points) >= _FEWEST_POINTS:
            points, normals = _smoothed(points, spacing)
            if len(points) >= _FEWEST_POINTS:
                hand = pose_matrix(demo.poses[frame])
                surfaces.append(Surface(index, hand, _velocity(demo, frame), points, normals, spacing))
    return surfaces


def _smoothed(points: FloatArray, spacing: float) -> tuple[FloatArray, FloatArray]:
    """Each point moved onto the plane of its neighbours, and its normal. Stray points are dropped."""
    distances, neighbours = KDTree(points).query(points, _NEIGHBOURS)
    patches = points[neighbours]
    centres = patches.mean(axis=1)
    patches -= centres[:, None]
    normals = np.linalg.eigh(patches.swapaxes(1, 2) @ patches)[1][..., 0]
    normals *= -np.sign((normals * points).sum(axis=1, keepdims=True))
    points = points - normals * ((points - centres) * normals).sum(axis=1, keepdims=True)
    is_dense = distances[:, -1] < max(4.5 * spacing, 2 * np.median(distances[:, -1]))
    return points[is_dense], normals[is_dense]


def _velocity(demo: Demo, frame: int) -> FloatArray:
    frames = [max(frame - 1, 0), min(frame + 1, len(demo) - 1)]
    positions, turn = demo.positions[frames], _turns(demo.poses[frames])[1]
    shift = positions[1] - positions[0] - np.cross(turn, demo.positions[frame])
    return np.r_[turn, shift] / 2


def _turns(poses: FloatArray) -> FloatArray:
    """Rotation vectors (N, 3) in the world, from the first of the poses to each."""
    rotations = pose_matrix(poses)[:, :3, :3]
    return np.array([cv2.Rodrigues(each)[0].ravel() for each in rotations @ rotations[0].T])
