import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from armkit.helpers.camera import Camera, back_project, project
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.problems import check_scene_bounds
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from tests.helpers.demos.synthetic import (
    TABLE_Z,
    arm_states,
    calibration,
    look_at,
    rlbench_depth,
    rlbench_pickle,
    table_depth,
    write_episode,
)

BOUNDS = (-0.3, -0.5, 0.6, 0.7, 0.5, 1.6)


def test_a_frame_is_an_observation_and_an_action(tmp_path):
    (demo,) = load_demos(write_episode(tmp_path, size=(32, 24)))
    frame, stored = demo[-3], arm_states()[5]
    assert (len(demo), demo.resolution, frame["front_rgb"].shape) == (8, (32, 24), (3, 24, 32))
    assert frame["front_rgb"][:, 0, 0].tolist() == [200, 100, 5]
    for key, value in stored.items():
        assert_array_equal(frame[key], value)
    assert_allclose(demo.action(5), [*stored["gripper_pose"][:3], 0, -0.8, 0, 0.6, 0], atol=1e-7)
    with pytest.raises(IndexError):
        demo[8]


def test_changing_an_observation_does_not_change_the_demo(tmp_path):
    (demo,) = load_demos(write_episode(tmp_path))
    for value in demo[0].values():
        value[...] = 0
    assert all(value.any() for key, value in demo[0].items() if key != "joint_positions")


def test_only_the_frames_asked_for_are_decoded(tmp_path):
    (write_episode(tmp_path) / "front_rgb/3.png").write_bytes(b"never looked at")
    (demo,) = load_demos(tmp_path)
    assert keypoint_discovery(demo) == [4, 7]
    assert demo[4]["front_rgb"][2, 0, 0] == 4
    with pytest.raises(ArmkitError, match=r"3\.png is damaged"):
        demo[3]


@pytest.mark.parametrize("resolution", [(128, 128), (64, 64), (100, 75), (160, 200)])
def test_the_table_stays_in_place_at_any_size(tmp_path, resolution):
    (demo,) = load_demos(write_episode(tmp_path, size=(128, 128)), resolution=resolution)
    height = demo[0]["front_point_cloud"][2]
    assert (height.shape, demo.resolution) == (resolution[::-1], resolution)
    assert_allclose(height, TABLE_Z, atol=1e-5)


def test_a_marker_keeps_its_place_when_a_large_off_centre_camera_is_shrunk(tmp_path):
    size, marker = (1920, 1200), np.array([0.35, 0.12, TABLE_Z])
    camera = look_at(size=size, focal=1400, centre=(1010.3, 540.7))
    depth = table_depth(camera, size)
    rgb = np.zeros((1200, 1920, 3), np.uint8)
    rgb[np.linalg.norm(back_project(depth, camera) - marker, axis=-1) < 0.03] = 255
    write_episode(
        tmp_path, states=arm_states(2), cameras={"zed": camera}, rgb=rgb, depth=rlbench_depth(depth)
    )
    frame = load_demos(tmp_path, resolution=(128, 128))[0][0]
    seen = frame["zed_point_cloud"][:, frame["zed_rgb"][0] > 0].mean(axis=1)
    footprint = 1.3 / 1400 * 1920 / 128
    assert np.linalg.norm(seen - marker) < footprint / 4


def test_each_frame_of_a_moving_camera_has_its_own_calibration(tmp_path):
    views = [look_at((0.8, 0.05 * i, 1.5 - 0.05 * i)) for i in range(8)]
    (demo,) = load_demos(write_episode(tmp_path, cameras={"wrist": views}), resolution=(20, 12))
    for i, frame in enumerate(demo):
        cloud = frame["wrist_point_cloud"].transpose(1, 2, 0)
        assert_allclose(cloud[..., 2], TABLE_Z, atol=1e-5)
        assert_allclose(
            project(cloud, demo.calibration("wrist", i)).transpose(2, 0, 1), np.indices((12, 20)), atol=1e-3
        )


@pytest.mark.parametrize("resolution", [None, (16, 12), (21, 17)])
def test_a_kinect_in_millimetres_with_holes(tmp_path, resolution):
    camera = Camera(np.array([[30.0, 0, 15.2], [0, 31, 12.4], [0, 0, 1]]), np.eye(4))
    millimetres = np.random.default_rng(0).choice([1000, 0, 65535], (24, 32), p=[0.8, 0.18, 0.02])
    write_episode(tmp_path, cameras={"kinect": camera}, size=(32, 24), depth=millimetres.astype(np.uint16))
    with pytest.raises(ArmkitError, match=r"unit is unknown.*rlbench\.depth_scale"):
        load_demos(tmp_path)[0][0]
    frame = load_demos(tmp_path, depth_scale=1000, resolution=resolution)[0][0]
    holes = frame["kinect_depth"] == 0
    rows, columns = (
        np.rint(np.arange(new) * old / new).astype(int)
        for new, old in zip(holes.shape, (24, 32), strict=True)
    )
    assert_array_equal(holes, millimetres[np.ix_(rows, columns)] != 1000)
    assert np.isnan(frame["kinect_point_cloud"][:, holes]).all()
    assert_allclose(frame["kinect_point_cloud"][2, ~holes], 1.0, atol=1e-6)


def test_a_depth_scale_overrides_the_clip_planes_of_24_bit_depth(tmp_path):
    write_episode(tmp_path, depth=np.full((32, 32, 3), (1, 134, 160), np.uint8))
    assert_allclose(load_demos(tmp_path, depth_scale=100_000)[0][0]["front_depth"], 1.0)


def test_the_loose_types_of_real_robot_recorders(tmp_path):
    truth = arm_states()
    states = []
    for i, state in enumerate(truth):
        matrix = np.eye(4)
        matrix[:3, 3] = state["gripper_pose"][:3]
        matrix[:3, :3] = Rotation.from_quat(state["gripper_pose"][3:]).as_matrix()
        misc = {key: np.asarray(value).tolist() for key, value in calibration("front", look_at()).items()}
        states.append(
            {
                "gripper_pose": [0, 0, 0, 0, 0, 0, 1],
                "gripper_matrix": np.asfortranarray(matrix),
                "gripper_open": [bool, np.bool_, lambda x: np.array([x], ">f4")][i % 3](
                    state["gripper_open"]
                ),
                "joint_positions": [0.1] * 6,
                "misc": misc if i == 0 else None,
            }
        )
    (write_episode(tmp_path) / "low_dim_obs.pkl").write_bytes(rlbench_pickle(states))
    (demo,) = load_demos(tmp_path)
    for i, frame in enumerate(demo):
        expected = [*truth[i]["gripper_pose"][:3], 0, -0.8, 0, 0.6, truth[i]["gripper_open"]]
        assert_allclose(demo.action(i), expected, atol=1e-6)
        assert_allclose(frame["gripper_joint_positions"], truth[i]["gripper_joint_positions"])
        assert_allclose(frame["front_point_cloud"][2], TABLE_Z, atol=1e-5)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("core", ["numpy.core", "numpy._core"])
def test_pickles_of_either_numpy_and_any_protocol(tmp_path, protocol, core):
    extras = {"task_low_dim_state": np.zeros(0), "gripper_open": np.float32(1)}
    states = [state | extras for state in arm_states()]
    file = write_episode(
        tmp_path, states=states, protocol=protocol, random_seed=np.random.RandomState(0).get_state()
    )
    file /= "low_dim_obs.pkl"
    data = file.read_bytes()
    if protocol >= 4:
        data = data[:2] + data[11:]  # A frame is optional, and its length is about to be wrong.
    for module in (".multiarray", ".numeric"):
        new = (core + module).encode()
        for old in (f"numpy.core{module}".encode(), f"numpy._core{module}".encode()):
            data = data.replace(bytes([len(old)]) + old, bytes([len(new)]) + new)
            data = data.replace(pickle.GLOBAL + old, pickle.GLOBAL + new)
    assert core.encode() in data
    file.write_bytes(data)
    frame = load_demos(tmp_path)[0][3]
    assert_array_equal(frame["gripper_pose"], states[3]["gripper_pose"])
    assert frame["gripper_open"] == 1
    assert_allclose(frame["front_point_cloud"][2], TABLE_Z, atol=1e-5)


def test_a_cloud_in_millimetres_is_shown_beside_the_bounds(tmp_path):
    write_episode(tmp_path, depth=np.rint(1000 * table_depth(look_at(), (32, 32))).astype(np.uint16))
    check_scene_bounds(load_demos(tmp_path, depth_scale=1000)[0], BOUNDS)
    with pytest.raises(ArmkitError, match=r"cloud: .* z -8\d\d\.\d+ to .*\n.*bounds: .* z 0\.60 to 1\.60"):
        check_scene_bounds(load_demos(tmp_path, depth_scale=1)[0], BOUNDS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": np.zeros((32, 32, 3), np.uint8)}, "all holes"),
        (
            {"states": [s | {"gripper_pose": np.array([300, 0, 800, 0, 1, 0, 0])} for s in arm_states()]},
            "never",
        ),
    ],
)
def test_a_blind_camera_or_a_gripper_outside_the_bounds_is_refused(tmp_path, options, message):
    with pytest.raises(ArmkitError, match=message):
        check_scene_bounds(load_demos(write_episode(tmp_path, **options))[0], BOUNDS)
