import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from armkit.helpers.camera import Camera
from armkit.helpers.demos.checks.mistakes import ROS_AXES
from armkit.helpers.demos.importing.bags.registration import Registration
from armkit.helpers.demos.importing.bags.series import Series
from armkit.helpers.demos.importing.intrinsics import Intrinsics
from armkit.helpers.demos.importing.sources import open_source
from tests.helpers.demos.importing import bag_files as ros
from tests.helpers.demos.importing import gantry
from tests.helpers.demos.importing.bag_files import COLOUR, DEPTH, PERIOD, messages, write_bag
from tests.helpers.demos.importing.recordings import (
    CAMERA,
    assert_same,
    calibrate,
    observations,
    on_the_wrist,
    with_hole,
)
from tests.helpers.demos.importing.test_command import contents
from tests.helpers.demos.synthetic import table_depth

FRAMES = with_hole(observations(20))
SENT = messages(FRAMES)


@pytest.fixture
def bag(tmp_path):
    return lambda sent, name="take1", storage="mcap": write_bag(tmp_path / "bags" / name, sent, storage)


def without(topic, since=0, until=99, sent=SENT):
    return [each for each in sent if not (each.topic == topic and since <= each.time <= until)]


@pytest.mark.parametrize(
    ("storage", "colour", "depth"),
    [
        ("ros1", "rgb8", "16UC1"),
        ("ros1", "bgr8; jpeg compressed bgr8", "32FC1; compressedDepth"),
        ("sqlite3", "bgr8", "32FC1"),
        ("mcap", "rgb8; png compressed bgr8", "16UC1; compressedDepth png"),
    ],
)
def test_each_storage_and_encoding_gives_the_frames_and_stays_unchanged(
    commands, bag, storage, colour, depth
):
    path = bag(messages(FRAMES, colour=colour, depth=depth), storage=storage)
    before = contents(path.parent)
    (demo,) = commands.imported(path)
    assert_same(demo, FRAMES, colour=2 * ("jpeg" in colour))
    assert contents(path.parent) == before and "tool0 (--tool-link) in base" in commands.said


def test_a_folder_of_bags_with_sentences_trains_a_policy(commands, bag, train_on):
    (bag(messages(observations(14)), "take10") / "description.txt").write_text("wipe the left")
    folder = bag(SENT, "take9", "ros1").parent
    (folder / "take9.txt").write_text("wipe the right")
    demos = commands.imported(folder)
    assert [(len(demo), demo.descriptions) for demo in demos] == [
        (20, ("wipe the right",)),
        (14, ("wipe the left",)),
    ]
    assert commands.run("import", folder, "--append", commands.out) == 0 and "Nothing is new" in commands.said
    assert np.isfinite(train_on(commands.out)).all()


def test_poses_are_interpolated_to_each_image_and_images_without_one_are_dropped(commands, bag):
    def pose(time):
        return np.r_[
            0.2 + 0.1 * time, 0, 0.8, Rotation.from_rotvec([0, 0, 2.5 + time]).as_quat(canonical=True)
        ]

    tf = [ros.transform(time, "base", "tool0", pose(time)) for time in np.arange(0.03, 2, 0.07)]
    (demo,) = commands.imported(bag([*without("/tf"), *tf]))
    expected = np.array([pose(PERIOD * frame) for frame in range(1, 20)])
    assert_allclose(demo.positions, expected[:, :3], atol=1e-6)
    assert_allclose(abs((demo.poses * expected)[:, 3:].sum(axis=1)), 1, atol=1e-9)
    assert demo[0]["front_rgb"][0, 0, 0] == 1


def test_the_slower_image_topic_sets_the_frames(commands, bag):
    sent = [each for each in SENT if each.topic != COLOUR or round(each.time / PERIOD) % 2 == 0]
    assert_same(commands.imported(bag(sent))[0], FRAMES[::2])


def test_a_wrist_camera_and_a_second_namespace(commands, bag):
    frames, mount = on_the_wrist(20)
    wrist = ros.camera_messages(
        frames, topics=("/wrist/rgb/image_raw", "/wrist/depth/image_raw"), optical="eye"
    )
    (demo,) = commands.imported(bag([*SENT, *wrist, ros.transform(0, "tool0", "eye", mount, "/tf_static")]))
    assert_same(demo, frames, name="wrist")
    assert_same(demo, FRAMES, name="camera")


def test_depth_from_another_sensor_is_registered(commands, bag):
    beside = np.eye(4)
    beside[:3] = np.c_[Rotation.from_rotvec([0.02, -0.03, 0.01]).as_matrix(), [0.05, 0, 0]]
    sensor = Camera(np.array([[50.0, 0, 32], [0, 50, 24], [0, 0, 1]]), CAMERA.extrinsics @ beside)
    depth, topic = table_depth(sensor, (64, 48)), "/camera/depth/image_rect_raw"
    sent = [*without(DEPTH), ros.camera_info(0, topic, "sensor", sensor.intrinsics, depth.shape)]
    sent += [ros.image(PERIOD * frame, topic, "sensor", depth, "16UC1") for frame in range(20)]
    assert "has no transform between the two" in commands.refusal(bag(sent, "lacking"))
    sent.append(ros.transform(0, "optical", "sensor", beside, "/tf_static"))
    heights = commands.imported(bag(sent))[0][0]["front_point_cloud"][2]
    assert np.isfinite(heights).all() and abs(heights.mean() - 0.75) < 0.003 and "registered" in commands.said
    # Where depth is also recorded aligned, that is taken.
    both = bag([*sent, *(each for each in SENT if each.topic == DEPTH)], "both")
    assert_same(commands.imported(both)[0], FRAMES)


def test_registering_fills_enlarged_surfaces_and_keeps_shadows_as_holes():
    def intrinsics(focal, width, height):
        return Intrinsics(
            matrix=np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]]), size=(width, height)
        )

    depth, beside = np.full((60, 80), 2.0), np.eye(4)
    depth[20:40, 30:50], beside[0, 3] = 0.5, 0.05
    seen = Registration("depth", intrinsics(60, 80, 60), intrinsics(120, 120, 100), beside)(depth, (100, 120))
    assert_allclose(seen[30:69, 52:91], 0.5, rtol=1e-6)
    assert_allclose(seen[:28, 1:-1], 2, rtol=1e-6)
    assert not seen[34:64, 43:51].any() and set(np.unique(seen.round(4))) == {0, 0.5, 2}


def test_joint_angles_and_a_calibration_file_stand_in_for_tf(commands, bag, tmp_path):
    angles = [
        ros.joints(
            PERIOD * index,
            dict(zip(gantry.JOINTS, gantry.joints_for(frame["gripper_pose"]), strict=True)),
            "/arm",
        )
        for index, frame in enumerate(FRAMES)
    ]
    path, flags = bag([*without("/tf_static", sent=without("/tf")), *angles]), gantry.urdf_flags(tmp_path)
    assert "give --urdf" in commands.refusal(path)
    assert "no transform from floor to optical" in commands.refusal(path, flags)
    calibrate(tmp_path)
    assert_same(commands.imported(path, f"{flags} --calibration {tmp_path}/calibration.json")[0], FRAMES)


def test_a_calibration_file_may_replace_only_the_extrinsics(commands, bag, tmp_path):
    (tmp_path / "better.json").write_text(f'{{"extrinsics": {CAMERA.extrinsics.tolist()}}}')
    path = bag([*without("/tf_static"), ros.transform(0, "base", "optical", np.eye(4), "/tf_static")])
    assert_same(commands.imported(path, f"--calibration {tmp_path}/better.json")[0], FRAMES)
    (tmp_path / "better.json").rename(path.parent / "calibration.json")
    assert_same(commands.imported(path)[0], FRAMES)


def test_choices_are_listed_with_their_flags(commands, bag):
    other = [each._replace(topic="/camera/color/marked") for each in SENT if each.topic == COLOUR]
    path = bag([*SENT, *other, ros.transform(0, "tool0", "tcp", np.eye(4), "/tf_static")])
    assert f"--camera front {COLOUR} {DEPTH}" in commands.refusal(path)
    flags = f"--camera side {COLOUR} {DEPTH}"
    assert "tcp, tool0. Name the one" in commands.refusal(path, flags)
    assert "Did you mean 'tcp'" in commands.refusal(path, f"{flags} --tool-link tpc")
    assert_same(commands.imported(path, f"{flags} --tool-link tcp")[0], FRAMES, name="side")


def test_a_gripper_that_closes_upwards_is_never_read_backwards(commands, bag):
    fingers = [
        ros.joints(PERIOD * i, {"finger_joint": 0.7 * (1 - each["gripper_open"])})
        for i, each in enumerate(FRAMES)
    ]
    path = bag([*without("/joint_states"), *fingers])
    starts_closed = [ros.joints(PERIOD * i, {"finger_joint": 0.7 * (i < 9)}) for i in range(20)]
    bag([*without("/joint_states"), *starts_closed], "take2")
    assert "1 of 2 episodes" in commands.refusal(path.parent, "--gripper-joint finger_joint")
    assert "0 to 0.7" in commands.refusal(path) and "--gripper-range" in commands.said
    assert_same(commands.imported(path, "--gripper-range 0.8 0")[0], FRAMES)


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (without("/tf", 0.55, 1.05), "/tf from base to tool0 has a gap from 0.50 to 1.10 s"),
        (without("/tf", 1.25), "/tf from base to tool0 stops at 1.20 s"),
        (without("/joint_states", 1.25), "finger_left in /joint_states stops at 1.20 s"),
        (without(DEPTH, 1.25), f"{DEPTH} stops at 1.20 s"),
        (without(COLOUR, 1.25), f"{COLOUR} stops at 1.20 s"),
        (without(COLOUR, 0.45, 1.25), f"{COLOUR} has a gap"),
        (without(DEPTH, 0, 0.95), f"{DEPTH} only begins at 1.00 s"),
        (without(DEPTH), f"no depth, only {COLOUR} (rgb8)"),
        (without("/tf_static"), "no transform from base to optical"),
        (without("/joint_states"), "--gripper-joint none"),
        ([each for each in SENT if "info" not in each.topic], "no CameraInfo"),
        ([*SENT, ros.transform(0, "mast", "optical", np.eye(4), "/tf_static")], "two parents"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named_and_imports_nothing(commands, bag, sent, cause):
    said = commands.refusal(bag(sent))
    assert cause in said and "take1" in said


def test_a_tf_that_stops_before_the_arm_moves_and_a_bag_without_its_data_are_named(commands, bag):
    bag(SENT)
    path = bag(without("/tf", 0.05), "take2")
    assert "take2: tool0 never moves in base" in commands.refusal(path.parent)
    next(path.glob("*.mcap")).unlink()
    assert "take2: the bag is cut off" in commands.refusal(path.parent)


def test_what_real_stacks_add_does_no_harm(commands, bag):
    """A commanded frame, a confidence map, a latched message, a NaN in a mimic joint, and slow fingers."""
    extra = [ros.transform(PERIOD * i, "base", "ee_target", np.r_[i, 0, 0, 0, 0, 0, 1]) for i in range(20)]
    extra.append(ros.image(0, "/camera/confidence/confidence_map", "optical", np.ones((30, 40)), "32FC1"))
    for time in (-30, *np.arange(0.3, 2.2, 0.3)):
        extra.append(
            ros.joints(time, {"finger": 0.04 * (time < 1), "knuckle": np.nan})._replace(time=max(time, 0))
        )
    (demo,) = commands.imported(bag([*without("/joint_states"), *extra]))
    assert_allclose(demo.positions, [frame["gripper_pose"][:3] for frame in FRAMES[3:]])
    assert demo.gripper.is_open[:7].all() and not demo.gripper.is_open[9:].any()


def test_lost_ends_and_a_later_bags_camera_are_warned_of(commands, bag):
    bag(SENT)
    side = ros.camera_messages(FRAMES, topics=("/side/rgb/image", "/side/depth/image"), optical="side")
    sent = without("/tf", 1.65, sent=without("/joint_states", 0, 0.35))
    commands.imported(bag([*sent, *side], "take2").parent)
    assert "last 0.30 s are left out, since /tf" in commands.said
    assert "first 0.40 s are left out, since finger_left" in commands.said
    assert "/side/depth/image is left out" in commands.said


def test_images_that_are_stamped_in_a_links_axes_are_read_with_a_flag(commands, bag):
    link = ros.transform(0, "base", "optical", CAMERA.extrinsics @ np.linalg.inv(ROS_AXES), "/tf_static")
    assert_same(commands.imported(bag([*without("/tf_static"), link]), "--camera-axes ros")[0], FRAMES)


def test_another_clock_is_named_and_can_be_ignored(commands, bag):
    sent = [
        each._replace(fields=each.fields | {"header": ros.header(each.time - 37, "optical")})
        if "image" in each.topic
        else each
        for each in SENT
    ]
    path = bag(sent)
    assert "37.00 s behind" in commands.refusal(path)
    assert_same(commands.imported(path, "--clock recorder")[0], FRAMES)


@pytest.mark.parametrize("storage", ["ros1", "sqlite3", "mcap"])
def test_a_bag_that_is_cut_off_stops_the_whole_import(commands, bag, storage):
    bag(SENT)
    path = bag(messages(observations(14)), "take2", storage)
    file = path if path.is_file() else next(path.glob("take2*"))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    said = commands.refusal(path.parent)
    assert "take2" in said and "cut off" in said and "reindex" in said


@pytest.mark.parametrize("flag", ["--position-unit mm", "--split train", "--match order"])
def test_another_sources_flag_is_refused(commands, bag, flag):
    assert "would not be used" in commands.refusal(bag(SENT), flag) and flag.split()[0] in commands.said


def test_a_missing_reader_names_its_install(commands, bag, monkeypatch):
    path = bag(SENT)
    monkeypatch.setitem(sys.modules, "rosbags", None)
    assert "pip install 'armkit[ros]'" in commands.refusal(path)


def test_a_long_bag_is_read_in_the_memory_of_a_short_one(bag):
    large = {"front_rgb": np.zeros((120, 160, 3), np.uint8), "front_depth": np.ones((120, 160))}
    large["front_camera_intrinsics"] = np.array([[100.0, 0, 80], [0, 100, 60], [0, 0, 1]])
    peaks = []
    for count in (30, 300):
        frames = [FRAMES[index % 2] | large for index in range(count)]
        source = open_source(path := bag(messages(frames), f"long{count}"), {})
        tracemalloc.start()
        assert sum(1 for _ in source.open(path).observations()) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 30 * large["front_depth"].nbytes


@given(st.integers(0, 1000), st.integers(2, 5000))
def test_dropping_samples_changes_no_interpolated_value(seed, count):
    random = np.random.default_rng(seed)
    times, values, wanted = random.random(count), random.random(count), np.sort(random.random(7))
    series = Series("joint", 1, wanted)
    for time, value in zip(times.tolist(), values.tolist(), strict=True):
        series.add(time, time, (value,))
    assert_allclose(series.number_at(wanted), np.interp(wanted, np.sort(times), values[times.argsort()]))
    assert len(series.times) <= 16
