"""Quaternions (..., 4) in xyzw order and poses (..., 7). SciPy is slow to import, so it is avoided."""

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.spaces import Pose


def normalised(quat_xyzw: FloatArray) -> FloatArray:
    return quat_xyzw / np.linalg.norm(quat_xyzw, axis=-1, keepdims=True)


def canonical(quat_xyzw: FloatArray) -> FloatArray:
    """Of q and -q, which are the same rotation, the one with w >= 0."""
    return np.where(quat_xyzw[..., -1:] < 0, -quat_xyzw, quat_xyzw)


def angle_between(first_xyzw: FloatArray, second_xyzw: FloatArray) -> FloatArray:
    """Radians (...,) of the shortest turn from one to the other. They need not have unit length."""
    first, second = (normalised(quat.astype(np.float64)) for quat in (first_xyzw, second_xyzw))
    return 2 * np.arccos(np.abs((first * second).sum(axis=-1)).clip(max=1))


def pose_matrix(pose: FloatArray) -> FloatArray:
    """Poses, or actions, as transforms (..., 4, 4). The quaternions need not have unit length."""
    position, quat_xyzw = Pose.of(pose)
    unit = normalised(quat_xyzw)
    cross = np.cross(np.eye(3), unit[..., None, :-1])
    matrix = np.tile(np.eye(4), (*position.shape[:-1], 1, 1))
    matrix[..., :3, :3] += 2 * (unit[..., -1, None, None] * cross + cross @ cross)
    matrix[..., :3, 3] = position
    return matrix


def matrix_pose(matrices: FloatArray) -> FloatArray:
    """Transforms (N, 4, 4) as poses (N, 7)."""
    from scipy.spatial.transform import Rotation

    quats = Rotation.from_matrix(matrices[:, :3, :3]).as_quat()
    return np.concatenate(Pose(position=matrices[:, :3, 3], quat_xyzw=quats), -1)


def step_lengths(poses: FloatArray) -> FloatArray:
    """Metres (N - 1,) from each of the poses (N, 7) to the next."""
    return np.linalg.norm(np.diff(Pose.of(poses).position, axis=0), axis=1)


def step_angles(poses: FloatArray) -> FloatArray:
    """Radians (N - 1,) from each of the poses (N, 7) to the next."""
    quats = Pose.of(poses).quat_xyzw
    return angle_between(quats[:-1], quats[1:])
