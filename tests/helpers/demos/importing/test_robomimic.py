import json

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from tests.helpers.demos.importing import gantry
from tests.helpers.demos.importing.recordings import (
    assert_same,
    calibrate,
    observations,
    on_the_wrist,
    with_hole,
)
from tests.helpers.demos.importing.robomimic_files import write_robomimic

FRAMES = with_hole(observations())
MODEL = """<mujoco><body name="robot0_right_hand" quat="0 1 0 0"><body quat="0.7071068 0 0 -0.7071068">
<site name="gripper0_grip_site"/></body></body></mujoco>"""


@pytest.fixture
def path(tmp_path):
    return write_robomimic(tmp_path / "image.hdf5", [FRAMES])


def test_a_split_is_imported_in_order_and_trains_a_policy(commands, path, train_on):
    write_robomimic(path, [with_hole(observations(12 + index)) for index in range(11)], compression="gzip")
    with h5py.File(path, "a") as file:
        file["mask/train"] = np.array(["demo_10", "demo_0", "demo_2"], "S")
        file["data/demo_0"].attrs["ep_meta"] = json.dumps({"lang": "wipe it"})
    before = path.read_bytes()
    assert "Available: train" in commands.refusal(path, "--split valid")
    demos = commands.imported(path, "--split train")
    assert [len(demo) for demo in demos] == [12, 14, 22] and demos[0].descriptions == ("wipe it",)
    assert_same(demos[0], FRAMES, name="agentview")
    assert path.read_bytes() == before and np.isfinite(train_on(commands.out, "agentview")).all()


def test_a_camera_in_the_hand_follows_it(commands, path):
    frames, _ = on_the_wrist()
    write_robomimic(path, [frames], "robot0_eye_in_hand")
    assert_same(commands.imported(path)[0], frames, name="robot0_eye_in_hand")


@pytest.mark.parametrize("has_site", [True, False])
def test_robosuites_grip_site_pixel_centres_and_gripper_commands(commands, path, has_site):
    frames, _ = on_the_wrist()
    write_robomimic(path, [frames], name := "robot0_eye_in_hand")
    with h5py.File(path, "a") as file:
        demo, first = file["data/demo_0"], frames[0]
        sites = Rotation.from_quat(demo["obs/robot0_eef_quat"][()]) * Rotation.from_euler(
            "z", -90, degrees=True
        )
        site = np.r_[np.c_[sites[0].as_matrix(), first["gripper_pose"][:3]], [[0, 0, 0, 1]]]
        stored = {
            "intrinsics": first["front_camera_intrinsics"],
            "extrinsics": first["front_camera_extrinsics"] @ np.linalg.inv(site),
        }
        demo.attrs.update(model_file=MODEL, camera_info=json.dumps({name: stored}, default=np.ndarray.tolist))
        demo["actions"] = np.c_[np.zeros((12, 6)), [-1] * 5 + [1] * 7, np.zeros(12), -np.ones(12)]
        demo["obs/robot0_gripper_qpos"][0] = 0.01, -0.01
        if has_site:
            demo["obs/robot0_eef_quat_site"] = sites.as_quat()
    (demo,) = commands.imported(path)
    assert demo.gripper.is_open.tolist() == [True] * 6 + [False] * 6
    assert_allclose(demo.calibration(name, 9).extrinsics, frames[9]["front_camera_extrinsics"], atol=1e-6)
    assert demo.calibration(name, 9).intrinsics[:2, 2].tolist() == [19.5, 14.5]


def test_joint_angles_and_a_calibration_file_stand_in(commands, path, tmp_path):
    with h5py.File(path, "a") as file:
        demo = file["data/demo_0"]
        del demo["obs/robot0_eef_pos"], demo.attrs["camera_info"]
        demo["obs/robot0_joint_pos"] = [gantry.joints_for(frame["gripper_pose"]) for frame in FRAMES]
    assert "give --urdf" in commands.refusal(path)
    flags = gantry.urdf_flags(tmp_path)
    assert "has no intrinsics or extrinsics" in commands.refusal(path, flags)
    calibrate(tmp_path, name="agentview")
    (demo,) = commands.imported(path, f"{flags} --calibration {tmp_path}/calibration.json")
    assert_same(demo, FRAMES, name="agentview")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("data/demo_0/obs/agentview_depth", None, "no depth, only agentview_image"),
        ("data/demo_0/obs", None, "with --depth"),
        ("data", None, "no data/demo_0"),
        ("data/demo_0/obs/agentview_depth", np.ones((5, 30, 40)), "agentview_depth is (5, 30, 40)"),
        ("data/demo_0/obs/robot0_eef_pos", np.full((12, 3), np.nan), "robot0_eef_pos[0] is nan"),
        ("data/demo_0/obs/robot1_eef_pos", np.ones((12, 3)), "two arms"),
    ],
)
def test_a_fault_is_named(commands, path, key, value, cause):
    with h5py.File(path, "a") as file:
        file.pop(key, None)
        if value is not None:
            file[key] = value
    assert cause in commands.refusal(path)


def test_a_file_that_is_cut_off_is_named(commands, path):
    path.write_bytes(path.read_bytes()[:20000])
    assert "image.hdf5: the file is cut off" in commands.refusal(path)
