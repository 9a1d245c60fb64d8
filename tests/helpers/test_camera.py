import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from armkit.helpers.camera import Camera, back_project, pixel_rays, pixel_target, project, to_camera_frame

SHAPE = (9, 12)
RLBENCH = Camera(np.array([[-100.0, 0, 64], [0, -100, 48], [0, 0, 1]]), np.eye(4))


@st.composite
def rigid_motions(draw):
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(draw(st.tuples(*[st.floats(-3, 3)] * 3))).as_matrix()
    motion[:3, 3] = draw(st.tuples(*[st.floats(-2, 2)] * 3))
    return motion


@st.composite
def cameras(draw):
    fx, fy = (draw(st.floats(10, 2000)) * draw(st.sampled_from([-1, 1])) for _ in range(2))
    cx, cy = draw(st.floats(0, 12)), draw(st.floats(0, 9))
    return Camera(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), draw(rigid_motions()))


depths = st.integers(0, 1000).map(lambda seed: np.random.default_rng(seed).uniform(0.05, 5, SHAPE))


@given(cameras(), depths)
def test_projection_inverts_back_projection(camera, depth):
    cloud = back_project(depth, camera)
    assert_allclose(project(cloud, camera).transpose(2, 0, 1), np.indices(SHAPE), atol=1e-6)
    assert_allclose(to_camera_frame(cloud, camera)[..., 2], depth, atol=1e-9)


@given(cameras(), depths, rigid_motions())
def test_a_cloud_moves_with_its_camera(camera, depth, motion):
    moved = back_project(depth, Camera(camera.intrinsics, motion @ camera.extrinsics))
    assert_allclose(moved, back_project(depth, camera) @ motion[:3, :3].T + motion[:3, 3], atol=1e-9)


@given(cameras())
def test_rays_advance_one_metre_along_the_optical_axis(camera):
    assert_allclose(pixel_rays(SHAPE, camera) @ camera.extrinsics[:3, 2], 1, atol=1e-9)


def test_pixels_are_row_then_column_and_negative_focal_lengths_mirror():
    assert_allclose(project(np.array([0.2, -0.1, 2.0]), RLBENCH), [53, 54])


def test_holes_are_not_points():
    cloud = back_project(np.array([[1.0, 0.0, -1.0, np.nan]]), RLBENCH)
    assert np.isfinite(cloud[0, 0]).all()
    assert np.isnan(cloud[0, 1:]).all()


@given(cameras(), depths, st.integers(0, 8), st.integers(0, 11))
def test_the_target_of_a_seen_point_is_its_pixel(camera, depth, row, column):
    pixel, in_view = pixel_target(back_project(depth, camera)[row, column], camera, SHAPE)
    assert (pixel.tolist(), pixel.dtype, in_view) == ([row, column], np.int32, True)


@given(cameras(), st.tuples(*[st.floats(-10, 10)] * 3))
def test_any_target_lies_in_the_image(camera, position):
    pixel, _ = pixel_target(np.array(position), camera, SHAPE)
    assert 0 <= pixel[0] < SHAPE[0] and 0 <= pixel[1] < SHAPE[1]


@pytest.mark.parametrize(
    ("position", "pixel", "in_view"),
    [
        ((0.004, -0.006, 1), [49, 64], True),
        ((0.644, 0, 1), [48, 0], True),
        ((0.646, 0, 1), [48, 0], False),
        ((-0.66, 0.38, 1), [10, 127], False),
        ((0.1, 0, -1), [48, 0], False),
        ((0, 0, -1), [48, 64], False),
        ((0, 0, 0), [48, 64], False),
    ],
)
def test_targets_are_rounded_and_clamped_on_their_own_side(position, pixel, in_view):
    found, seen = pixel_target(np.array(position), RLBENCH, (96, 128))
    assert (found.tolist(), seen) == (pixel, in_view)
