import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from armkit.helpers.rotations import canonical, pose_matrix, step_angles, step_lengths
from armkit.helpers.spaces import Pose

POSES = np.random.default_rng(0).normal(size=(20, 7))
"""The quaternions have any length, and w has either sign."""
POSITIONS, QUATS = Pose.of(POSES)
ROTATIONS = Rotation.from_quat(QUATS)


def test_a_pose_matrix_agrees_with_scipy_for_one_pose_or_many():
    matrices = pose_matrix(POSES)
    assert_allclose(matrices[:, :3, :3], ROTATIONS.as_matrix(), atol=1e-14)
    assert_array_equal(matrices[:, :3, 3], POSITIONS)
    assert (matrices[:, 3] == [0, 0, 0, 1]).all()
    assert_allclose(pose_matrix(POSES[4]), matrices[4], atol=1e-14)


def test_steps_are_the_distance_and_the_shortest_turn_to_the_next_pose():
    assert_allclose(step_angles(POSES), (ROTATIONS[:-1].inv() * ROTATIONS[1:]).magnitude())
    assert_allclose(step_lengths(np.array([[0, 0, 0, 0, 0, 0, 1], [3, 4, 0, 1, 0, 0, 0]])), [5])


def test_a_quaternion_and_its_negative_have_one_canonical_form():
    assert_array_equal(canonical(QUATS), canonical(-QUATS))
    assert_array_equal(abs(canonical(QUATS)), abs(QUATS))
    assert (canonical(QUATS)[:, -1] >= 0).all()
