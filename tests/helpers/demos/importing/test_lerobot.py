import json
import shutil

import numpy as np
import pytest

from tests.helpers.demos.importing import gantry
from tests.helpers.demos.importing.lerobot_files import COLOUR, write_lerobot
from tests.helpers.demos.importing.recordings import assert_same, calibrate, observations, with_hole
from tests.helpers.demos.importing.test_command import contents

EPISODES = [with_hole(observations(count)) for count in (13, 12, 20)]
for _index, _frame in enumerate(frame for frames in EPISODES for frame in frames):
    _frame["front_rgb"][..., 1] = 60 * (_index % 4)  # So that no frame passes for its neighbour.
VIDEO = f"videos/{COLOUR}_depth/chunk-000/file-000.mp4"
TABLE = "data/chunk-000/file-000.parquet"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("lerobot"), EPISODES)


@pytest.fixture
def root(written, tmp_path):
    return shutil.copytree(written, tmp_path / "set")


def edit_info(root, change):
    change(info := json.loads((root / "meta/info.json").read_text()))
    (root / "meta/info.json").write_text(json.dumps(info))


def assert_imported(demos):
    for index, (demo, frames) in enumerate(zip(demos, EPISODES, strict=True)):
        assert_same(demo, frames, colour=3, metres=1.5e-3)
        assert demo.descriptions == (f"wipe spot {index}",)


def test_version_3_with_depth_video_trains_a_policy(commands, root, train_on):
    before = contents(root)
    assert_imported(commands.imported(root))
    assert contents(root) == before and np.isfinite(train_on(commands.out)).all()


def test_version_2_with_joints_and_a_calibration_file_trains_a_policy(commands, tmp_path, train_on):
    def state(frame):
        joints = gantry.joints_for(frame["gripper_pose"])
        return np.r_[joints[:3], np.degrees(joints[3:]), frame["gripper_open"]]

    root = write_lerobot(
        tmp_path / "set", EPISODES, "v2.1", [f"{name}.pos" for name in (*gantry.JOINTS, "gripper")], state
    )
    assert "front has no intrinsics or extrinsics" in commands.refusal(root)
    calibrate(tmp_path)
    said = commands.refusal(root, flags := f"--calibration {tmp_path}/calibration.json")
    assert "only slide_x.pos" in said and "give --urdf" in said
    flags = f"{flags} {gantry.urdf_flags(tmp_path)}"
    assert "Check --angle-unit" in commands.refusal(root, flags)
    assert_imported(commands.imported(root, f"{flags} --angle-unit deg"))
    assert np.isfinite(train_on(commands.out)).all()


def test_columns_without_names_are_given_by_their_place(commands, root):
    edit_info(root, lambda info: info["features"]["observation.state"].pop("names"))
    assert "only observation.state[0]" in commands.refusal(root)
    flags = "--position-columns {} {} {} --rotation-columns {} {} {} --gripper-column {}"
    flags += " --rotation rotvec --angle-unit rad"
    assert_imported(
        commands.imported(root, flags.format(*(f"observation.state[{index}]" for index in range(7))))
    )


def test_tasks_that_follow_each_other_make_one_sentence(commands, tmp_path):
    frames = [frame | {"task": index // 7} for index, frame in enumerate(EPISODES[0])]
    first, _ = commands.imported(write_lerobot(tmp_path / "set", [frames, EPISODES[1]]))
    assert first.descriptions == ("wipe spot 0, then wipe spot 1",)


@pytest.mark.parametrize("name", [VIDEO, TABLE, "meta/info.json", "meta/episodes/chunk-000/file-000.parquet"])
@pytest.mark.parametrize("fault", ["missing", "cut off", "git lfs pull"])
def test_a_bad_file_is_named(commands, root, name, fault):
    data = (root / name).read_bytes()
    (root / name).unlink()
    if fault != "missing":
        (root / name).write_bytes(
            data[: len(data) // 2] if fault == "cut off" else b"version https://git-lfs.github.com"
        )
    said = commands.refusal(root)
    assert (name in said and fault in said) or "lists 0 of 3 episodes" in said


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda info: info["features"].pop(f"{COLOUR}_depth"), f"no depth, only {COLOUR}"),
        (lambda info: info["features"][f"{COLOUR}_depth"].pop("info"), "a picture of depth"),
        (lambda info: info["features"].pop("observation.extrinsics.front"), "front has no extrinsics"),
        (lambda info: info.update(codebase_version="v1.6"), "reads 2 and 3"),
        (lambda info: info.update(data_path="../other.parquet"), "outside it"),
        (lambda info: info.update(total_episodes=10**6), "over 100,000 episodes"),
        (
            lambda info: info["features"]["observation.intrinsics.front"].update(shape=[4]),
            "cut off or damaged",
        ),
        (lambda info: info.update(fps=20), "lacks frame 1"),
    ],
)
def test_a_description_that_cannot_be_used_is_refused(commands, root, change, cause):
    edit_info(root, change)
    assert cause in commands.refusal(root)
