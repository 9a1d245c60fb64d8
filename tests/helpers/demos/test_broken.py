import contextlib
import os
import pickle
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal
from PIL import Image

from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from tests.helpers.demos.synthetic import arm_states, look_at, rlbench_pickle, write_episode

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def read_all(path):
    (demo,) = load_demos(path)
    keypoint_discovery(demo)
    return [frame | {"action": demo.action(i)} for i, frame in enumerate(demo)]


def test_a_missing_frame_is_named_on_loading(tmp_path):
    (write_episode(tmp_path, states=arm_states(20)) / "front_depth/17.png").unlink()
    with pytest.raises(ArmkitError, match=r"front_depth/17\.png is missing"):
        load_demos(tmp_path)


@pytest.mark.parametrize(
    ("name", "limit"), [("front_rgb/2.png", 64), ("low_dim_obs.pkl", 16384), ("variation_number.pkl", 16384)]
)
def test_empty_and_huge_files_are_refused_on_loading(tmp_path, name, limit):
    write_episode(tmp_path, variation=0)
    for size, cause in [(limit * 2**20 + 1, f"is too large.*{limit} MiB"), (0, "is empty")]:
        os.truncate(tmp_path / name, size)
        with pytest.raises(ArmkitError, match=f"{name} {cause}"):
            load_demos(tmp_path)


def test_a_small_file_that_claims_a_huge_image_is_not_decoded(tmp_path):
    file = write_episode(tmp_path) / "front_depth/1.png"
    data = file.read_bytes()
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + data[24:29]
    file.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(ArmkitError, match=r"1\.png is 30000x30000.*4096"):
        read_all(tmp_path)


def test_an_image_of_another_size_is_refused(tmp_path):
    Image.new("RGB", (16, 8)).save(write_episode(tmp_path) / "front_depth/1.png")
    with pytest.raises(ArmkitError, match=r"front_depth/1\.png is 16x8.*32x32"):
        read_all(tmp_path)


@pytest.mark.parametrize("side", [32, 56, 72])
def test_images_resized_after_recording_are_refused(tmp_path, side):
    write_episode(tmp_path, cameras={"front": look_at(size=(64, 64))}, size=(side, side))
    with pytest.raises(ArmkitError, match=f"is {side}x{side}, but was calibrated at 64x64"):
        load_demos(tmp_path)


def test_a_principal_point_half_a_pixel_off_centre_is_no_sign_of_resizing(tmp_path):
    assert load_demos(write_episode(tmp_path, cameras={"front": look_at(centre=(15.5, 15.5))}))


@pytest.mark.parametrize("name", ["low_dim_obs.pkl", "variation_number.pkl"])
@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_runs_no_code(tmp_path, name, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (write_episode(tmp_path) / name).write_bytes(pickle.dumps([MakesAFolder()], protocol))
    with pytest.raises(ArmkitError, match=name):
        load_demos(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x80\x03]r\x00\x00\x00\x01.", "byte 3 makes no sense"),
        (b"\x80\x04\x8e" + (2**40).to_bytes(8, "little") + b".", "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a pickle"),
        (pickle.dumps({"a": 1}), "no list of observations"),
        (pickle.dumps([1, 2]), "other than observations"),
        (rlbench_pickle(arm_states(1)), "holds 1 frames"),
        (rlbench_pickle(arm_states()), r"no camera calibration.*RLBench 1\.1 or later"),
    ],
    ids=["memo index", "length", "text", "dict", "numbers", "one frame", "uncalibrated"],
)
def test_pickles_that_are_no_usable_demo(tmp_path, data, cause):
    (write_episode(tmp_path) / "low_dim_obs.pkl").write_bytes(data)
    with pytest.raises(ArmkitError, match=rf"low_dim_obs\.pkl .*{cause}"):
        load_demos(tmp_path)


@pytest.mark.parametrize(
    "name", ["observation.BimanualObservation", "observation_two_robots.Observation2Robots"]
)
def test_two_arm_demos_are_refused_by_name(tmp_path, name):
    write_episode(tmp_path, observation_class=f"rlbench.backend.{name}")
    with pytest.raises(ArmkitError, match=rf"two-arm demo \({name.split('.')[1]}\)"):
        load_demos(tmp_path)


def test_a_recorded_camera_without_calibration_is_refused_by_name(tmp_path):
    write_episode(tmp_path, cameras={"side": look_at()})
    write_episode(tmp_path)
    with pytest.raises(ArmkitError, match="no camera calibration for 'side'"):
        load_demos(tmp_path, cameras=["side"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gripper_pose": np.full(7, np.nan)}, "frame 3: gripper_pose is NaN"),
        ({"gripper_pose": np.zeros(7)}, "frame 3: .* unit quaternion"),
        ({"gripper_pose": np.zeros(6)}, r"gripper_pose of shape \(6,\) in frame 3"),
        ({"gripper_pose": None}, "no numbers for gripper_pose in frame 3"),
        ({"gripper_pose": np.zeros(7, object)}, "no numbers for gripper_pose in frame 3"),
        ({"gripper_open": np.inf}, "frame 3: gripper_open"),
        ({"joint_velocities": "fast"}, "no numbers for joint_velocities in frame 3"),
        ({"misc": {"front_camera_intrinsics": np.zeros((3, 3))}}, "frame 3: .* pinhole"),
        ({"misc": {"front_camera_intrinsics": look_at().intrinsics.T}}, "frame 3: .* pinhole"),
        ({"misc": {"front_camera_extrinsics": look_at().extrinsics.T}}, "frame 3: .* rotation"),
        ({"misc": {"front_camera_extrinsics": None}}, "front_camera_extrinsics in frame 3"),
        ({"misc": {"front_camera_far": 0.0}}, "frame 3: front_camera_near"),
    ],
)
def test_a_bad_value_is_named_with_its_frame(tmp_path, change, cause):
    states = arm_states()
    states[3] |= change
    with pytest.raises(ArmkitError, match=rf"low_dim_obs\.pkl .*{cause}"):
        load_demos(write_episode(tmp_path, states=states))


@pytest.mark.parametrize("keyframes", [[2, 8], [-1], [1.5], "3"])
def test_keyframes_that_are_no_frames_are_refused(tmp_path, keyframes):
    with pytest.raises(ArmkitError, match="keypoint_idxs"):
        load_demos(write_episode(tmp_path, misc={"keypoint_idxs": keyframes}))


@pytest.fixture(scope="module", params=[2, 3, 4, 5])
def intact(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("episode")
    write_episode(path, states=arm_states(2), size=(8, 8), protocol=request.param, variation=1)
    return path, read_all(path)


@contextlib.contextmanager
def damaged(file, kind, random):
    data = file.read_bytes()
    at, noise = random.randrange(len(data)), random.randbytes(random.choice([1, 1, 4, 20]))
    middle = {
        "cut": None,
        "flip": bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :],
        "overwrite": noise + data[at + len(noise) :],
        "insert": noise + data[at:],
        "delete": data[at + len(noise) :],
    }[kind]
    file.write_bytes(data[:at] + (middle or b""))
    try:
        yield
    finally:
        file.write_bytes(data)


kinds = st.sampled_from(["cut", "flip", "overwrite", "insert", "delete"])
randoms = st.randoms(use_true_random=True)


@given(st.sampled_from(["front_rgb/0.png", "front_rgb/1.png", "front_depth/1.png"]), kinds, randoms)
def test_a_damaged_image_is_named_or_reads_the_same(intact, name, kind, random):
    path, expected = intact
    with damaged(path / name, kind, random):
        try:
            assert_equal(read_all(path), expected)
        except ArmkitError as error:
            assert name in str(error)


@settings(max_examples=300)
@given(st.sampled_from(["low_dim_obs.pkl"] * 5 + ["variation_number.pkl"]), kinds, randoms)
def test_a_damaged_pickle_is_refused_or_still_a_valid_demo(intact, name, kind, random):
    """A pickle has no checksum, so one plausible number in place of another cannot be noticed."""
    path, expected = intact
    with damaged(path / name, kind, random):
        try:
            frames = read_all(path)
        except ArmkitError as error:
            assert str(path) in str(error)
            return
    assert kind != "cut"
    assert len(frames) == len(expected)
    for frame in frames:
        assert all(np.isfinite(value).all() for value in frame.values())
        assert np.linalg.norm(frame["action"][3:7]) == pytest.approx(1)
