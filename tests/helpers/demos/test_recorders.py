"""Pickles and folders as other people's recorders leave them."""

import collections
import datetime
import pickle
import shutil
import sys
import tracemalloc
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from armkit import ArmkitError, keypoint_discovery, load_demos
from tests.helpers.demos.importing.recordings import observations
from tests.helpers.demos.synthetic import FAR, NEAR, arm_states, calibration, look_at, write_episode

STATES = [state | {"misc": calibration("front", look_at())} for state in arm_states()]
RECORDER = ModuleType("my_recorder")
exec(
    """
import collections, enum
class Take(list): pass
class Row(dict): pass
class Mode(enum.Enum): TELEOP = 1
class Slotted:
    __slots__ = ("gripper_pose", "gripper_open", "misc")
    def __init__(self, state):
        for name in self.__slots__:
            setattr(self, name, state[name])
Pair = collections.namedtuple("Pair", "pose opening")
""",
    vars(RECORDER),
)
EXTRAS = {"at": datetime.datetime(2025, 1, 1), "mode": RECORDER.Mode.TELEOP, "joint_velocities": np.empty(0)}


def save(path, content, protocol=4):
    path.mkdir(exist_ok=True)
    with mock.patch.dict(sys.modules, my_recorder=RECORDER):
        (path / "low_dim_obs.pkl").write_bytes(pickle.dumps(content, protocol))
    return path


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    "content",
    [
        [state | EXTRAS for state in STATES],
        tuple(map(collections.OrderedDict, STATES)),
        [{key: value for key, value in (state | state["misc"]).items() if key != "misc"} for state in STATES],
        {"tags": ["a"], "steps": collections.deque(map(RECORDER.Row, STATES))},
        SimpleNamespace(frames=[SimpleNamespace(**state) for state in STATES]),
        RECORDER.Take(map(RECORDER.Slotted, STATES)),
        [collections.UserDict(state | state["misc"] | {"misc": {"time": 1.0}}) for state in STATES],
    ],
    ids=range(7),
)
def test_plain_dicts_and_any_class_load_as_inert_data(tmp_path, content, protocol):
    (demo,) = load_demos(save(write_episode(tmp_path), content, protocol))
    assert "my_recorder" not in sys.modules
    assert keypoint_discovery(demo) == [4, 7]
    assert_array_equal(demo[3]["gripper_pose"], STATES[3]["gripper_pose"])


@pytest.mark.parametrize(
    ("content", "found"),
    [
        ({"pose": np.zeros((8, 7)), "width": [1]}, "a dict with pose, width"),
        ([{"tcp": 1, "misc": STATES[0]["misc"]}] * 8, "no gripper_pose: .* with tcp, misc"),
        ([RECORDER.Pair(1, 2)] * 8, "a 'my_recorder.Pair' object"),
        (
            [state | {"gripper_pose": RECORDER.Pair(1, 2)} for state in STATES],
            "gripper_pose in frame 0, but a 'my_",
        ),
    ],
    ids=range(4),
)
def test_a_pickle_that_cannot_be_read_says_what_it_holds_and_another_way_in(tmp_path, content, found):
    with pytest.raises(ArmkitError, match=f"{found}.*armkit.write_demo"):
        load_demos(save(write_episode(tmp_path), content))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_images_inside_a_pickle_stay_on_disk(tmp_path, protocol):
    states = [state | {"raw": np.full((1024, 1024, 3), i, np.uint8)} for i, state in enumerate(STATES)]
    save(write_episode(tmp_path), states, protocol)
    tracemalloc.start()
    (demo,) = load_demos(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(demo) == 8 and peak < 2**20


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("unit", ["metres", "millimetres", "share"])
def test_with_no_folders_the_images_inside_are_used(tmp_path, unit, protocol):
    frames = observations()
    for frame in frames:
        frame["front_rgb"] = frame["front_rgb"].transpose(2, 0, 1).copy().transpose(1, 2, 0)
        depth = frame["front_depth"]
        if unit == "millimetres":
            frame["front_depth"] = np.rint(1000 * depth).astype(np.uint16)
        elif unit == "share":
            frame |= {
                "front_depth": (depth - NEAR) / (FAR - NEAR),
                "front_camera_near": NEAR,
                "front_camera_far": FAR,
            }
    (demo,) = load_demos(
        save(tmp_path, frames, protocol), depth_scale=1000 if unit == "millimetres" else None
    )
    frame = pickle.loads(pickle.dumps(demo))[5]
    assert_allclose(frame["front_point_cloud"][2], 0.75, atol=1e-3)
    assert frame["front_rgb"][:, 0, 0].tolist() == [5, 100, 200]


def test_a_pickle_of_too_many_small_values_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("armkit.helpers.demos.pickles._MOST_BYTES_IN_MEMORY", 2**20)
    save(write_episode(tmp_path), [state | {"image": [0.5] * 20_000} for state in STATES])
    with pytest.raises(ArmkitError, match=r"over 1 MiB besides large arrays.*write_demo"):
        load_demos(tmp_path)


def test_each_camera_may_have_its_own_depth_unit(tmp_path):
    write_episode(
        tmp_path, cameras={"front": look_at(), "side": look_at()}, depth=np.full((32, 32), 2000, np.uint16)
    )
    frame = load_demos(tmp_path, depth_scale={"front": 1000, "side": 4000})[0][0]
    assert (frame["front_depth"].max(), frame["side_depth"].max()) == (2, 0.5)
    with pytest.raises(ArmkitError, match="No camera 'sied'"):
        load_demos(tmp_path, depth_scale={"sied": 1000})


def test_a_folder_with_no_demos_says_what_it_has(tmp_path):
    for split in ("train", "val"):
        write_episode(tmp_path / "data/v2" / split / "push/variation0/episodes/episode0")
    with pytest.raises(ArmkitError, match=r"Name one of: .*v2/train, .*v2/val"):
        load_demos(tmp_path / "data")
    archive = shutil.make_archive(tmp_path / "packed/data", "gztar", tmp_path / "data")
    for path in (archive, tmp_path / "packed"):
        with pytest.raises(ArmkitError, match=r"data\.tar\.gz is an archive: unpack it"):
            load_demos(path)
    (tmp_path / "theirs/push+0").mkdir(parents=True)
    (tmp_path / "theirs/push+0/ep0.dat").write_text("blosc")
    with pytest.raises(ArmkitError, match=r"ep0\.dat is in another tool's format.*write_demo"):
        load_demos(tmp_path / "theirs")
