import json
import pickle
import pickletools
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from armkit.helpers.demos.layout import DemoOrigin
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.demos.selection import demo_origin
from armkit.helpers.demos.writing import write_episode
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import camera_elements
from tests.helpers.demos.synthetic import FAR, NEAR, arm_states, look_at, rlbench_depth

ORIGIN = DemoOrigin("mujoco", "push", 3, 2**62 + 1)


@pytest.fixture
def frames():
    random = np.random.default_rng(0)
    return [
        state
        | camera_elements(
            "front",
            random.integers(256, size=(6, 8, 3), dtype=np.uint8),
            random.uniform(0.1, 4, (6, 8)),
            look_at((1, 0.1 * i, 1.5), size=(8, 6)),
        )
        for i, state in enumerate(arm_states(4))
    ]


def write(path, frames):
    write_episode(path, frames, clip_planes={"front": (NEAR, FAR)}, origin=ORIGIN, descriptions=("push it",))
    return path


def test_what_is_written_reads_back(tmp_path, frames):
    write(tmp_path / "renamed/variation2/episodes/episode0", frames)
    (demo,) = load_demos(tmp_path, task="push")
    assert (demo.task, demo.variation, demo.origin, demo_origin(tmp_path)) == ("push", 2, ORIGIN, ORIGIN)
    for read, written in zip(demo, frames, strict=True):
        assert read.keys() == written.keys()
        for key in written:
            assert_allclose(read[key], written[key], atol=1e-6)


def test_the_files_are_in_rlbench_s_format(tmp_path, frames):
    modules = set(sys.modules)
    path = write(tmp_path / "episode0", frames)
    assert not any(name.startswith("rlbench") for name in set(sys.modules) - modules)
    opcodes = pickletools.genops((path / "low_dim_obs.pkl").read_bytes())
    assert {argument for opcode, argument, _ in opcodes if "GLOBAL" in opcode.name} == {
        "rlbench.demo Demo",
        "rlbench.backend.observation Observation",
        "numpy.core.multiarray _reconstruct",
        "numpy ndarray",
        "numpy dtype",
    }
    assert pickle.loads((path / "variation_descriptions.pkl").read_bytes()) == ["push it"]
    assert_array_equal(Image.open(path / "front_rgb/3.png"), frames[3]["front_rgb"].transpose(1, 2, 0))
    assert_array_equal(
        Image.open(path / "front_depth/3.png"), rlbench_depth(frames[3]["front_depth"].astype(float))
    )


def test_depth_that_cannot_be_stored_becomes_a_hole(tmp_path, frames):
    frames[0]["front_depth"][0, :6] = [0, np.nan, np.inf, NEAR / 2, FAR + 1, FAR]
    (demo,) = load_demos(write(tmp_path / "episode0", frames))
    assert_allclose(demo[0]["front_depth"][0, :6], [0, 0, 0, 0, 0, FAR])


def test_an_episode_is_never_overwritten(tmp_path, frames):
    path = write(tmp_path / "episode0", frames)
    with pytest.raises(ArmkitError, match="already exists"):
        write(path, frames[:2])
    assert len(load_demos(path)[0]) == 4


def test_a_failed_write_leaves_nothing(tmp_path, frames):
    del frames[-1]["gripper_pose"]
    with pytest.raises(ArmkitError, match="needs 'gripper_pose'"):
        write(tmp_path / "episode0", frames)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 2}, "Upgrade armkit"), ({"seed": "one"}, "is damaged")]
)
def test_an_unreadable_origin_is_refused(tmp_path, frames, change, message):
    file = write(tmp_path / "episode0", frames) / "armkit.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(ArmkitError, match=message):
        demo_origin(tmp_path)
