import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from armkit.agents.common import rotations

vectors = st.tuples(*[st.floats(-3.2, 3.2)] * 3)


def batched(array):
    return torch.tensor(np.array(array))[None].float()


@given(vectors)
@example((0.0, np.pi, 0.0))
def test_conversions_agree_with_scipy(vector):
    matrix = batched(Rotation.from_rotvec(vector).as_matrix())
    from_vector = rotations.rotation_vector_to_quaternion(batched(vector))
    from_matrix = rotations.matrix_to_quaternion(matrix)
    assert from_matrix[0, 3] >= 0
    for quaternion in (from_vector, from_matrix):
        torch.testing.assert_close(rotations.quaternion_to_matrix(quaternion), matrix)
    rough_axes = torch.cat([2 * matrix[:, :, 2], matrix[:, :, 0] + 0.3 * matrix[:, :, 2]], 1)
    torch.testing.assert_close(rotations.axes_to_matrix(rough_axes), matrix)


@given(vectors, vectors)
def test_products_and_angles_agree_with_scipy(first, second):
    a, b = Rotation.from_rotvec(first), Rotation.from_rotvec(second)
    quaternions = batched(a.as_quat()), batched(b.as_quat())
    product = rotations.quaternion_to_matrix(rotations.multiply(*quaternions))
    torch.testing.assert_close(product, batched((a * b).as_matrix()))
    assert rotations.angle_between(*quaternions).item() == pytest.approx((a.inv() * b).magnitude(), abs=1e-4)
    by_matrices = rotations.angle_between_matrices(batched(a.as_matrix()), batched(b.as_matrix()))
    assert by_matrices.item() == pytest.approx(min((a.inv() * b).magnitude(), 3.126), abs=1e-3)
