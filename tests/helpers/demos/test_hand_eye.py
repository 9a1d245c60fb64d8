import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import armkit
from armkit.envs.config import EnvConfig
from armkit.envs.recording import record_demos
from armkit.helpers.demos.hand_eye.copying import copy_episode
from armkit.helpers.demos.trajectory import read_trajectory
from tests.helpers.demos.importing.recordings import observations, save
from tests.helpers.demos.importing.test_command import contents
from tests.helpers.demos.miscalibrated import cloud_error, knocked, write_copy
from tests.helpers.demos.synthetic import arm_states, inspect, write_episode


@pytest.fixture(scope="module")
def demos(wine_demos):
    return armkit.load_demos(wine_demos, cameras=["front"])


def extrinsics_of(demo):
    return demo.calibration("front", 0).extrinsics


def offsets(path):
    (task,) = inspect(path)["tasks"].values()
    return [problem["message"] for problem in task["problems"] if problem["cause"] == "offset"]


def test_five_centimetres_and_degrees_are_corrected_in_a_copy_despite_noise_and_lag(
    commands, demos, tmp_path
):
    source = write_copy(demos, tmp_path / "wrong", knocked(extrinsics_of(demos[0]), seed=1), lag=1)
    armkit.write_demo(source, observations(), task="stack_wine")
    before = contents(source)
    copies = armkit.load_demos(out := commands.result("calibrate", source, "--json"))
    row, unseen = json.loads(commands.printed.out)["cameras"]
    assert unseen["refusal"] and not unseen["in_file"] and not unseen["changed"]
    assert cloud_error(demos[0], extrinsics_of(copies[3])) < 0.005 and contents(source) == before
    assert (
        row["correction_mm"] > 50
        and row["uncertainty_mm"] < 5
        and row["lag_frames"] == pytest.approx(1, abs=0.2)
    )
    assert_array_equal(
        json.loads((out / "calibration.json").read_text())["front"]["extrinsics"], extrinsics_of(copies[0])
    )
    for copy, original in zip(copies, armkit.load_demos(source), strict=True):
        assert copy.descriptions == original.descriptions and (copy.poses == original.poses).all()
        assert_array_equal(copy[9]["front_depth"], original[9]["front_depth"])
    assert np.ptp(np.asarray(Image.open(out / "calibration.png")), axis=2).any()


def test_import_notices_three_centimetres_and_takes_the_corrected_calibration(commands, demos, tmp_path):
    wrong = knocked(extrinsics_of(demos[0]), seed=2, metres=0.03, degrees=0)
    for index, demo in enumerate(demos[:2]):
        frames = [demo[frame] | {"front_camera_extrinsics": wrong} for frame in range(0, len(demo), 2)]
        save(tmp_path / "source", frames, episode=f"take{index}")
    imported = commands.result("import", tmp_path / "source")
    assert "about 3 cm off" in commands.said and "armkit demos calibrate" in commands.said
    assert len(offsets(imported)) == 1
    out = commands.result("calibrate", imported)
    again = commands.imported(tmp_path / "source", f"--calibration {out}/calibration.json")
    assert cloud_error(demos[0], extrinsics_of(again[0])) < 0.005 and "Warning" not in commands.said


def test_a_right_calibration_and_a_wrist_camera_stay_as_they_are(commands, wine_demos):
    out = commands.result("calibrate", wine_demos)
    assert "front, in 4 episodes: right" in commands.said and "wrist: left as it was" in commands.said
    assert all(
        (out / file.relative_to(wine_demos)).read_bytes() == file.read_bytes()
        for file in wine_demos.rglob("*.pkl")
    )
    assert json.loads((out / "calibration.json").read_text())["wrist"]["mounted_on"] == "gripper"
    assert "only a fixed one" in commands.refusal(wine_demos, "rlbench.cameras=[wrist]", "calibrate")


def test_rlbenchs_demos_are_corrected_and_keep_their_scenes_and_keypoints(commands, check_data, tmp_path):
    originals = armkit.load_demos(check_data / "rlbench-drawers")
    for demo in originals:
        folder = tmp_path / "wrong" / demo.path.relative_to(check_data / "rlbench-drawers")
        copy_episode(demo, folder, {"front": knocked(extrinsics_of(demo), seed=3)})
    for copy, demo in zip(
        armkit.load_demos(commands.result("calibrate", tmp_path / "wrong")), originals, strict=True
    ):
        assert cloud_error(demo, extrinsics_of(copy)) < 0.01 and copy.variation == demo.variation
        assert armkit.keypoint_discovery(copy) == armkit.keypoint_discovery(demo)
        assert_array_equal(*(read_trajectory(each.path).random_state()[1] for each in (copy, demo)))
    assert not offsets(check_data / "rlbench/peract")


def test_a_copy_keeps_what_armkit_does_not_read(tmp_path):
    states = [state | {"joint_forces": np.full(7, 2.0), "misc": {"note": "kept"}} for state in arm_states()]
    (demo,) = armkit.load_demos(write_episode(tmp_path / "episode0", states=states))
    copy_episode(demo, tmp_path / "copy", {"front": np.eye(4)})
    last = read_trajectory(tmp_path / "copy").plain()[0][-1]
    assert last["joint_forces"].tolist() == [2] * 7 and last["misc"]["note"] == "kept"
    assert_array_equal(last["misc"]["front_camera_extrinsics"], np.eye(4))


def test_a_hand_that_never_tilts_is_refused_until_one_demo_among_many_tilts(commands, demos, tmp_path):
    record_demos(EnvConfig(task="push_button", demos=2), tmp_path / "data")
    assert "does not settle where it stands" in commands.refusal(tmp_path / "data", verb="calibrate")
    for name in "abcdefghijklmuvwxyz":
        shutil.copytree(tmp_path / "data/push_button", tmp_path / "data" / name)
    shutil.copytree(demos[0].path, tmp_path / "data/stack_wine/variation0/episodes/episode0")
    commands.result("calibrate", tmp_path / "data", "rlbench.cameras=[front]")
    assert "front, in 41 episodes: right" in commands.said


def test_a_camera_that_sees_no_hand_is_refused(commands, tmp_path):
    armkit.write_demo(tmp_path / "data", observations(), task="wipe")
    assert "with the gripper in its view" in commands.refusal(tmp_path / "data", verb="calibrate")


def test_a_camera_that_was_moved_between_demos_is_refused(commands, demos, tmp_path):
    """The poses of one demo are shifted, which to a camera is the same."""
    for demo in demos[:3]:
        shutil.copytree(demo.path, tmp_path / "data/stack_wine/variation0/episodes" / demo.path.name)
    frames = (
        frame | {"gripper_pose": frame["gripper_pose"] + np.r_[0.03, 0.03, 0.02, 0, 0, 0, 0]}
        for frame in demos[3]
    )
    armkit.write_demo(tmp_path / "data", frames, task="stack_wine")
    assert "another place in episode3" in commands.refusal(
        tmp_path / "data", "rlbench.cameras=[front]", "calibrate"
    )
