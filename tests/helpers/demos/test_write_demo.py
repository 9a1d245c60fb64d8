import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import armkit
from armkit.helpers.demos.pickles import read_pickle
from tests.helpers.demos.importing.recordings import observations


def write(root, frames=None, **options):
    return armkit.write_demo(root, observations() if frames is None else frames, **{"task": "wipe"} | options)


@pytest.mark.parametrize("name", ["kinect", "/camera/color", "côté [1].a_rgb"])
def test_any_camera_loads_with_no_further_setting(tmp_path, name):
    frames, random = observations(name=name), np.random.default_rng(0)
    for frame in frames:
        frame[f"{name}_rgb"] = random.integers(256, size=(3, 30, 40), dtype=np.uint8)
        frame[f"{name}_depth"][0, :7] = [0, np.nan, np.inf, -1, 1e-4, 0.0123, 60]
        frame |= {
            "webcam_rgb": "ignored",
            "stamp": 3,
            "joint_velocities": [],
            "gripper_joint_positions": [1, 2, 3],
        }
    folder = write(
        str(tmp_path), iter(frames), variation=3, descriptions="wipe it", keypoints=np.array([4, 11])
    )
    (demo,) = armkit.load_demos(tmp_path)
    assert demo.path == folder == tmp_path / "wipe/variation3/episodes/episode0"
    assert (demo.task, demo.variation, demo.cameras) == ("wipe", 3, (name,))
    assert armkit.keypoint_discovery(demo) == [4, 11]
    assert read_pickle(folder / "variation_descriptions.pkl") == ["wipe it"]
    for read, frame in zip(demo, frames, strict=True):
        assert_array_equal(read[f"{name}_depth"][0, :7] == 0, [True] * 4 + [False] * 3)
        assert_allclose(read[f"{name}_depth"].ravel()[5:], frame[f"{name}_depth"].ravel()[5:], atol=5.1e-4)
        for key in read.keys() & frame.keys() - {f"{name}_depth"}:
            assert_array_equal(read[key], frame[key])
    assert_allclose(
        armkit.load_demos(tmp_path, depth_scale=1000)[0][0][f"{name}_depth"], demo[0][f"{name}_depth"]
    )


def test_a_driver_may_reuse_its_arrays(tmp_path):
    def driver():
        frame = observations()[0]
        for _ in range(3):
            frame["gripper_pose"][0] += 0.1
            yield frame

    (demo,) = armkit.load_demos(write(tmp_path, driver()))
    assert [frame["gripper_pose"][0] for frame in demo] == pytest.approx([0.35, 0.45, 0.55])


@pytest.mark.parametrize("index", [0, 5])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("front_depth", None),
        ("front_depth", np.full((30, 40), 900, np.uint16)),
        ("front_rgb", np.zeros((30, 40, 3))),
        ("front_rgb", np.zeros((15, 20, 3), np.uint8)),
        ("front_camera_intrinsics", [[45, 0, 0], [0, 45, 0], [20, 15, 1]]),
        ("front_camera_extrinsics", 2 * np.eye(4)),
        ("gripper_pose", [0.1] * 6),
        ("gripper_pose", [0.1] * 7),
        ("gripper_pose", [np.nan, 0, 0, 0, 0, 0, 1]),
        ("gripper_open", "open"),
        ("gripper_joint_positions", [[1, 2], [3]]),
    ],
)
def test_a_bad_frame_is_named_as_it_comes_and_leaves_no_episode(tmp_path, index, key, value):
    frames = observations()
    frames[index][key] = value
    frames = iter(frames)
    with pytest.raises(armkit.ArmkitError, match=f"^Frame {index}: .*{key}"):
        write(tmp_path, frames)
    assert len(list(frames)) == 11 - index
    assert not list(tmp_path.glob("wipe/*/episodes/*"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"joint_positions": [0.0] * 6}, r"Frame 2: joint_positions has shape \(6,\) here, and is absent"),
        (
            {"front_rgb": np.zeros((4, 5, 3), np.uint8), "front_depth": np.ones((4, 5))},
            "Frame 2: front_depth has",
        ),
        (observations(name="side")[0], "Frame 2: side_depth has"),
    ],
    ids=range(3),
)
def test_frames_must_be_alike(tmp_path, change, message):
    frames = observations()
    frames[2] |= change
    with pytest.raises(armkit.ArmkitError, match=message):
        write(tmp_path, frames)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "../wipe"}, "a name that a folder can have"),
        ({"variation": -1}, "variation"),
        ({"keypoints": [3, 12]}, "from 1 to 11"),
        ({"descriptions": [3]}, "sentences"),
        ({"frames": observations()[:1]}, "at least 2 frames"),
        ({"frames": observations()[0]}, "list or a generator"),
    ],
    ids=range(6),
)
def test_bad_arguments_are_refused(tmp_path, options, message):
    with pytest.raises(armkit.ArmkitError, match=message):
        write(tmp_path, **options)
    assert not list(tmp_path.glob("**/*.pkl"))


@pytest.mark.parametrize("error", [KeyboardInterrupt, KeyError, OSError])
def test_the_recorder_s_own_error_reaches_it_unchanged(tmp_path, error):
    def driver():
        yield from observations()
        raise error("camera unplugged")

    with pytest.raises(error, match="unplugged"):
        write(tmp_path, driver())
    assert not list(tmp_path.glob("wipe/*/episodes/*"))


def test_a_killed_writer_leaves_no_episode_and_takes_no_number(tmp_path, run_python):
    code = """
import os, armkit
from tests.helpers.demos.importing.recordings import observations
def driver():
    yield from observations()
    os.kill(os.getpid(), 9)
armkit.write_demo("data", driver(), task="wipe")
"""
    assert run_python("-c", code).returncode == -signal.SIGKILL
    assert write(tmp_path / "data").name == "episode0"
    assert len(armkit.load_demos(tmp_path / "data")) == 1


def test_writers_at_the_same_moment_get_different_numbers(tmp_path, monkeypatch):
    together = Barrier(4)
    monkeypatch.setattr("armkit.helpers.demos.writing.next_episode_number", lambda _: 0 * together.wait(30))
    with ThreadPoolExecutor(4) as pool:
        folders = list(pool.map(lambda count: write(tmp_path, observations(count)), range(2, 6)))
    assert [len(armkit.load_demos(folder)[0]) for folder in folders] == [2, 3, 4, 5]


def test_a_gap_in_the_numbers_is_not_filled(tmp_path):
    first = write(tmp_path)
    first.rename(first.with_name("episode9"))
    assert write(tmp_path).name == "episode10"


def test_a_long_episode_takes_hardly_more_memory_than_a_short_one(tmp_path):
    frame = observations()[0] | {
        "front_rgb": np.zeros((120, 160, 3), np.uint8),
        "front_depth": np.ones((120, 160)),
    }
    peaks = []
    for count in (2, 20, 200):
        tracemalloc.start()
        write(tmp_path, (frame | {"front_depth": np.ones((120, 160))} for _ in range(count)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # A few frames wait for the threads that store them, and how many depends on timing.
    assert peaks[2] - peaks[1] < 20 * frame["front_depth"].nbytes
