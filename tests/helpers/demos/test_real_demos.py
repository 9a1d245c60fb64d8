"""Demos that other people recorded in CoppeliaSim."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armkit.helpers.camera import Camera, back_project, project
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.pickles import read_pickle, to_array
from armkit.helpers.demos.problems import check_scene_bounds
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.demos.selection import demo_origin
from armkit.helpers.errors import ArmkitError
from tests.helpers.demos.synthetic import inspect

EXPECTED = {
    ("upstream", 0): (70, 0, {69: (78.86, 80.80)}),
    ("upstream", 1): (64, 0, {63: (74.53, 73.40)}),
    ("peract", 0): (125, 2, {70: (47.66, 98.60), 85: (47.72, 86.51), 124: (31.68, 117.96)}),
    ("peract", 1): (108, 1, {64: (64.69, 84.87), 77: (64.27, 72.85), 107: (65.21, 105.61)}),
}


@pytest.mark.parametrize(("source", "episode"), EXPECTED)
def test_keypoints_and_pixels_match_the_published_code(check_data, source, episode, caplog):
    frames, variation, pixels = EXPECTED[source, episode]
    demo = load_demos(check_data / "rlbench" / source)[episode]
    assert (len(demo), demo.variation, demo.resolution, demo.origin) == (frames, variation, (128, 128), None)
    assert keypoint_discovery(demo) == list(pixels)
    for frame, pixel in pixels.items():
        assert_allclose(project(demo.action(frame)[:3], demo.calibration("front", 0)), pixel, atol=0.006)
    assert not caplog.records
    check_scene_bounds(demo, (-0.3, -0.5, 0.6, 0.7, 0.5, 1.6))


@pytest.mark.parametrize("source", ["upstream", "peract"])
@pytest.mark.parametrize("resolution", [(128, 128), (64, 64), (100, 75), (200, 200)])
def test_the_table_is_at_its_height_at_any_size(check_data, source, resolution):
    for demo in load_demos(check_data / "rlbench" / source, resolution=resolution):
        observation = demo[0]
        for camera in demo.cameras:
            height = observation[f"{camera}_point_cloud"][2]
            table = height[abs(height - 0.75) < 0.02]
            assert table.size > 0.2 * height.size
            assert_allclose(np.percentile(table, [5, 50, 95]), 0.75, atol=1e-4)


@pytest.mark.parametrize("name", ["front", "left_shoulder", "right_shoulder", "overhead", "wrist"])
def test_back_projection_matches_the_clouds_that_pyrep_stored(check_data, name):
    live = read_pickle(
        check_data / "rlbench/upstream/reach_target/variation0/variation_descriptions.pkl"
    ).state
    intrinsics, extrinsics, near, far = (
        to_array(live["misc"][f"{name}_camera_{key}"]) for key in ("intrinsics", "extrinsics", "near", "far")
    )
    depth = near + to_array(live[f"{name}_depth"]).astype(float) * (far - near)
    cloud = back_project(depth, Camera(intrinsics, extrinsics))
    assert_allclose(cloud, to_array(live[f"{name}_point_cloud"]), atol=5e-6)


def test_the_moving_wrist_camera_projects_its_own_cloud_onto_its_pixels(check_data):
    (demo,) = load_demos(check_data / "rlbench/upstream", cameras=["wrist"], resolution=(64, 64), limit=1)
    for frame in (0, 35, 69):
        pixels = project(
            demo[frame]["wrist_point_cloud"].transpose(1, 2, 0), demo.calibration("wrist", frame)
        )
        assert_allclose(pixels.transpose(2, 0, 1), np.indices((64, 64)), atol=1e-2)


@pytest.mark.parametrize("read", [load_demos, inspect])
@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ("empty-images", r"episode0/front_rgb/0\.png is empty"),
        ("no-calibration", r"stores no camera calibration.*again with RLBench 1\.1 or later"),
    ],
)
def test_unusable_demos_are_refused_with_the_cause(check_data, read, folder, message):
    with pytest.raises(ArmkitError, match=message):
        read(check_data / "rlbench/unusable" / folder)


def test_peract_demos_are_foreign_and_mix_variations(check_data):
    assert demo_origin(check_data / "rlbench/peract") is None
    with pytest.raises(ArmkitError, match="1 of variation 1, 1 of variation 2"):
        load_demos(check_data / "rlbench/peract", variation=None)
