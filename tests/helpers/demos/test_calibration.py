"""On demos that the embedded simulator records with all five cameras, then stored again with one mistake."""

import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import armkit
from armkit.helpers.demos.inspection import format_table
from tests.envs.experts import generate_demos
from tests.helpers.demos.synthetic import inspect


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    root = generate_demos("open_drawer", 1, tmp_path_factory.mktemp("demos"), resolution=(48, 48), seed=7)
    (demo,) = armkit.load_demos(root)
    return [demo[frame] for frame in [0, *armkit.keypoint_discovery(demo)]]


def write(root, frames, **changes):
    changed = [frame | {key: change(frame[key]) for key, change in changes.items()} for frame in frames]
    return armkit.write_demo(root, changed, task="pull")


def problems(path, *overrides):
    return inspect(path, *overrides)["tasks"]["pull"]["problems"]


def shifted(*shift):
    return lambda extrinsics: extrinsics + np.pad(np.c_[list(shift)], ((0, 1), (3, 0)))


def test_nothing_fires_on_a_right_recording_even_with_a_real_sensor_s_faults(tmp_path, frames):
    random = np.random.default_rng(0)

    def sensor(depth):
        lost = (random.random(depth.shape) < 0.2) | (depth < 0.28) | (depth > 2)
        return np.where(lost, 0, depth * random.normal(1.005, 0.004, depth.shape))

    write(tmp_path, frames)
    faults = {key: sensor for key in frames[0] if key.endswith("_depth")}
    write(tmp_path, frames, **faults, front_camera_extrinsics=shifted(0.004, -0.004, 0.004))
    assert problems(tmp_path) == []


def test_a_pose_of_the_flange_behind_a_wrist_camera_is_no_mistake(tmp_path, frames):
    def flange(pose):
        return np.r_[pose[:3] - Rotation.from_quat(pose[3:]).apply([0, 0, 0.22]), pose[3:]]

    assert problems(write(tmp_path, frames, gripper_pose=flange)) == []


def test_nothing_fires_on_rlbench_s_demos(check_data):
    for folder in ("rlbench-drawers/open_drawer/all_variations/episodes/episode5", "rlbench/upstream"):
        assert [task["problems"] for task in inspect(check_data / folder)["tasks"].values()] == [[]]


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("front_camera_extrinsics", np.linalg.inv, "front camera's pose .* inverted.* world-to-camera"),
        ("wrist_camera_extrinsics", np.linalg.inv, "wrist camera's pose .* world-to-camera"),
        ("overhead_camera_extrinsics", lambda pose: pose * [1, -1, -1, 1], "overhead .* OpenGL"),
        ("front_depth", lambda depth: depth / 10, r"far behind .* too small.* rlbench\.depth_scale"),
        ("front_depth", lambda depth: depth * 4, r"far in front of .* 4 times too large"),
        (
            "gripper_pose",
            lambda pose: pose * [1e3, 1e3, 1e3, 1, 1, 1, 1],
            r"[\d,]+ m from the front .* in metres",
        ),
    ],
)
def test_a_mistake_is_named_with_its_evidence(tmp_path, frames, key, change, message):
    found = problems(write(tmp_path, frames, **{key: change}))
    assert re.search(message, found[0]["message"]) and found[0]["stops_training"]
    assert len(found) == 1 or key == "gripper_pose"


def test_a_wrong_depth_scale_is_told_the_right_one(tmp_path, frames):
    (found,) = problems(write(tmp_path, frames), "rlbench.depth_scale={front:4000}")
    assert "about 1000 would fit, not 4000" in found["message"]


@pytest.mark.parametrize("shift", [(0, 0, 0.04), (0, 0, -0.04), (0, 0.08, 0)])
def test_cameras_that_disagree_are_named(tmp_path, frames, shift):
    path = write(tmp_path, frames, front_camera_extrinsics=shifted(*shift))
    (found,) = problems(path, "rlbench.cameras=[front,left_shoulder]")
    assert re.search(r"(front|left_shoulder) cameras disagree.* \d+%.* \d+ cm .*extrinsics", found["message"])
    assert not found["stops_training"]


def test_one_wrong_episode_among_right_ones_is_refused_by_name(tmp_path, frames):
    paths = [
        write(tmp_path, frames, front_camera_extrinsics=change)
        for change in (np.array, np.linalg.inv, np.array)
    ]
    (found,) = problems(tmp_path, "rlbench.cameras=front")
    assert found["episodes"] == [str(paths[1])] and found["stops_training"]


def test_the_suggested_settings_fit_and_narrower_ones_are_named(tmp_path, frames):
    document = inspect(write(tmp_path, frames))
    suggested = format_table(document).partition("Suggested: ")[2].replace("'", "").split()
    assert len(suggested) == 2 and problems(tmp_path, *suggested) == []
    found = problems(tmp_path, "rlbench.scene_bounds=[-1,-1,1,1,1,2]", "rlbench.episode_length=2")
    assert "3 keypoints, but rlbench.episode_length is 2" in found[0]["message"]
    assert re.search(r"keypoint at frame 1, \[.*z 1.00 to 2.00.*rlbench\.scene_bounds", found[1]["message"])


def test_too_short_an_episode_is_told_of_the_longest_demo(tmp_path, frames):
    for count in (3, 4, 3):
        write(tmp_path, frames[:count])
    (found,) = problems(tmp_path, "rlbench.episode_length=1", "rlbench.cameras=front")
    assert "episode1 and 2 more: A demo has 3 keypoints" in found["message"]
