import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec, camera_elements, low_dim_state
from tests.helpers.demos.synthetic import TABLE_Z, look_at, table_depth

ARM = {
    "gripper_open": np.array(1.0),
    "gripper_pose": np.array([0.1, 0.2, 0.3, 0, 1, 0, 0]),
    "gripper_joint_positions": np.array([0.0402, -0.001]),
}


def test_camera_elements_are_channel_first_with_holes_marked():
    camera = look_at(size=(6, 4))
    rgb = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
    depth = table_depth(camera, (6, 4))
    depth[1, 2] = 0
    elements = camera_elements("side", rgb, depth, camera)
    assert_array_equal(elements["side_rgb"][:, 3, 5], rgb[3, 5])
    cloud = elements["side_point_cloud"]
    assert (cloud.shape, cloud.dtype, elements["side_depth"].dtype) == ((3, 4, 6), np.float32, np.float32)
    assert np.isnan(cloud[:, 1, 2]).all()
    assert_allclose(cloud[2][depth > 0], TABLE_Z, atol=1e-6)
    assert_array_equal(elements["side_camera_intrinsics"], camera.intrinsics)
    assert_array_equal(elements["side_camera_extrinsics"], camera.extrinsics)


def test_resolutions_are_width_first_and_shapes_height_first():
    assert ObservationSpec(resolution=(64, 48)).image_shape == (48, 64)


@pytest.mark.parametrize(
    ("include_pose", "expected"),
    [(False, [1, 0.04, 0, 1]), (True, [1, 0.1, 0.2, 0.3, 0, 1, 0, 0, 0.04, 0, 1])],
)
def test_proprioception_is_in_the_published_order_with_clipped_fingers(include_pose, expected):
    spec = ObservationSpec(include_pose=include_pose)
    state = low_dim_state(ARM, 0, spec)
    assert (state.shape, state.dtype) == ((spec.low_dim_size,), np.float32)
    assert_allclose(state, expected, atol=1e-7)


def test_time_falls_from_one_to_minus_one_over_an_episode():
    times = [low_dim_state(ARM, step, ObservationSpec(episode_length=5))[-1] for step in range(5)]
    assert times == [1, 0.5, 0, -0.5, -1]
    assert low_dim_state(ARM, 0, ObservationSpec(episode_length=1))[-1] == 1


def test_a_spec_takes_cameras_and_resolution_as_load_demos_does():
    assert ObservationSpec(cameras="front", resolution=[128, 128]) == ObservationSpec()
    assert hash(ObservationSpec(cameras=["front"])) == hash(ObservationSpec())


@pytest.mark.parametrize(
    "settings",
    [{"resolution": 64}, {"resolution": (64, 0)}, {"resolution": (64, 64, 3)}, {"episode_length": 0}],
)
def test_a_bad_spec_is_refused(settings):
    with pytest.raises(ArmkitError, match=next(iter(settings))):
        ObservationSpec(**settings)
