import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from armkit.helpers.camera import Camera, back_project, resize_depth, resize_intrinsics, resize_rgb
from tests.helpers.demos.synthetic import TABLE_Z, look_at, table_depth

shapes = st.tuples(st.integers(1, 100), st.integers(1, 100))


@given(shapes, st.sampled_from([(1.35, 0, 1.58), (0.9, 0.7, 1.4)]))
def test_a_plane_stays_in_place_at_any_size(shape, position):
    camera = look_at(position, size=(48, 36))
    resized = Camera(resize_intrinsics(camera.intrinsics, (36, 48), shape), camera.extrinsics)
    cloud = back_project(resize_depth(table_depth(camera, (48, 36)), shape), resized)
    assert cloud.shape == (*shape, 3)
    assert_allclose(cloud[..., 2], TABLE_Z, atol=1e-9)


@given(shapes, st.integers(0, 1000))
def test_edges_and_holes_are_never_blended_and_colour_follows_depth(shape, seed):
    surface = np.random.default_rng(seed).integers(3, size=(12, 16)).repeat(2, 0).repeat(3, 1)
    depths = np.array([0.0, 1.0, 1.02])
    colour = resize_rgb(np.dstack([surface] * 3).astype(np.uint8), shape)
    assert_allclose(resize_depth(depths[surface], shape), depths[colour[..., 0]], atol=1e-12)


def test_a_whole_factor_picks_pixels_unchanged():
    depth = np.random.default_rng(0).uniform(1, 2, (12, 12))
    assert_array_equal(resize_depth(depth, (6, 4)), depth[::2, ::3])
