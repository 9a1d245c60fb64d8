import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import armkit
from armkit.helpers.demos.gripper import GripperTrack, finger_range, open_above
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec, low_dim_state
from tests.helpers.demos.importing.recordings import observations

IS_OPEN = np.repeat([True, False, True], 20)


def changes(reading, **options):
    return (
        np.flatnonzero(np.diff(GripperTrack.of(np.array(reading, float), **options).is_open)) + 1
    ).tolist()


@given(
    st.sampled_from([0.04, 0.085, 0.8, 1, 85, 255]),
    st.floats(0, 0.85),
    st.sampled_from([0, 0.002, 0.01]),
    st.integers(1, 8),
    st.integers(0, 2**32),
)
def test_a_width_in_any_range_gives_the_grasp_and_the_release(opened, held, noise, ramp, seed):
    share = np.interp(range(80), [19, 19 + ramp, 49, 49 + ramp], [1, held, held, 1])
    grasp, release = changes(opened * (share + np.random.default_rng(seed).normal(0, noise, 80)))
    assert 20 <= grasp <= 20 + ramp and 50 <= release <= 50 + ramp


@given(st.sampled_from([0, 0.08, 1, 85]), st.sampled_from([1e-4, 3e-3, 0.02]), st.integers(16, 2000))
def test_jitter_is_no_grasp(level, noise, frames):
    assert changes(level + max(level, 0.01) * np.random.default_rng(frames).normal(0, noise, frames)) == []


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        pytest.param([80, 72, 80, 10, 80], [10, 20, 30, 40], id="a wide object and a thin one"),
        pytest.param([80, 30, 45, 45], [10, 20], id="opens only a little"),
        pytest.param([80, 60, 30, 80], [20, 30], id="narrows before it grasps"),
        pytest.param([2, 80, 40], [10, 20], id="starts closed"),
        pytest.param([80, 85, 30, 60], [20, 30], id="opens wider first"),
        pytest.param([85, 50, 46, 45, 85], [10, 40], id="a soft object gives"),
        pytest.param([4000, 3900, 4000], [10, 20], id="counts with an offset"),
    ],
)
def test_each_fall_and_rise_counts_whatever_its_level(levels, expected):
    assert changes(np.repeat(levels, 10)) == expected


@given(st.integers(2, 5), st.integers(0, 2**32))
def test_a_sensor_that_is_slower_than_the_camera_adds_no_grasps(hold, seed):
    readings = np.repeat([85, 30, 85], 25) + np.random.default_rng(seed).normal(0, 1, 75)
    assert changes(readings.repeat(hold)) == pytest.approx([25 * hold, 50 * hold], abs=hold)


def test_a_closed_gripper_that_flickers_by_one_count_never_opens():
    assert changes(np.tile([0, 0.1], 10).repeat(np.tile([3, 5, 9, 4], 5))) == []


def test_a_width_that_never_changes_is_judged_by_the_other_demos(tmp_path):
    for closed in (0.03, 0.08):
        frames = [
            frame | {"gripper_open": 0.08 if frame["gripper_open"] else closed} for frame in observations()
        ]
        armkit.write_demo(tmp_path, frames, task="wipe")
    demos = armkit.load_demos(tmp_path)
    assert all(frame["gripper_open"] for frame in demos[1])
    assert open_above([demo.gripper for demo in demos]) == pytest.approx(0.055)


@pytest.mark.parametrize(
    ("travel", "shut_by", "options", "grasp"),
    [
        (0.04, 22, {}, 18),
        (0.04, 11, {}, 10),  # The fingers are as quick as the flag.
        (0.002, 22, {}, 10),
        (0.3, 22, {}, 10),  # They are shut in advance, as for a push.
        (0.04, 22, {"gripper_threshold": 0.5}, 10),
    ],
)
def test_a_grasp_that_is_commanded_on_the_way_is_where_the_hand_turns(
    tmp_path, travel, shut_by, options, grasp
):
    frames = observations(40)
    for i, frame in enumerate(frames):
        frame["gripper_pose"][:3] = 0.25, 0, 0.77 + travel * ((i - 18) / 8) ** 2
        frame["gripper_open"] = float(i < 10)
        frame["gripper_joint_positions"] = np.full(2, np.interp(i, [10, shut_by], [0.04, 0.01]))
    armkit.write_demo(tmp_path, frames, task="lift")
    (demo,) = armkit.load_demos(tmp_path, **options)
    assert changes(demo.arm["gripper_open"]) == [grasp]


@pytest.mark.parametrize(("shut", "expected"), [(0.01, [20]), (0.04, [8, 9, 20, 30, 32])])
def test_a_command_that_working_fingers_had_no_time_to_follow_is_no_change(shut, expected):
    flag = np.repeat([1.0, 0, 1, 0, 1, 0], [8, 1, 11, 10, 2, 8])
    track = GripperTrack.of(flag, np.repeat([[0.04], [shut]], 20, axis=0))
    assert changes(track.as_grasped(np.zeros((40, 3))).is_open) == expected


def test_a_glitch_is_no_grasp_unless_each_frame_is_a_step():
    assert changes([0.08] * 15 + [0] + [0.08] * 15) == []
    assert changes([0.08] * 30 + [0.03]) == [30]
    assert changes([0.08, 0.03, 0.08, 0.03]) == [1, 2, 3]


def test_a_threshold_decides_alone_and_a_constant_width_is_unclear_without_one():
    assert changes(np.where(IS_OPEN, 1, 0.62), threshold=0.5) == []
    assert GripperTrack.of(np.full(30, 0.08)).unclear_width == 0.08
    assert GripperTrack.of(np.full(30, 0.999)).unclear_width is None
    told = GripperTrack.of(np.full(30, 0.08), threshold=0.04)
    assert told.is_open.all() and told.unclear_width is None


def test_acting_s_threshold_lies_above_the_widest_grasp():
    tracks = [GripperTrack.of(np.where(IS_OPEN, 80.0, held)) for held in (10, 70)]
    assert open_above(tracks) == 75
    assert open_above([GripperTrack.of(IS_OPEN.astype(float))]) is None


def fingers(closed, opened, reading):
    track = GripperTrack.of(IS_OPEN.astype(float), np.where(IS_OPEN[:, None], opened, closed))
    spec = ObservationSpec(finger_range=finger_range([track]))
    return low_dim_state({"gripper_open": 0.0, "gripper_joint_positions": np.array(reading)}, 0, spec)[1:3]


@pytest.mark.parametrize(
    ("closed", "opened"),
    [
        ([0.8], [0.0]),
        ([0.02, -0.02], [0.04, -0.04]),
        ([1.2, 1.1, 1.2], [0.1, 0.1, 0.2]),
        ([3, 3, 40], [3, 3, 85]),
    ],
    ids=["radians", "mirrored", "three fingers", "only the last moves"],
)
def test_any_gripper_s_opening_reaches_the_policy(closed, opened):
    for share in (-0.5, 0, 0.25, 1):
        reading = np.add(closed, share * np.subtract(opened, closed))
        assert fingers(closed, opened, reading) == pytest.approx([0.04 * share] * 2, abs=1e-6)


def test_a_panda_s_fingers_are_given_as_they_are():
    assert fingers([0.01, 0.01], [0.0402, 0.04], [0.02, 0.0403]) == pytest.approx([0.02, 0.04])


def test_another_gripper_than_the_demos_had_is_refused():
    with pytest.raises(ArmkitError, match=r"has 2 values.* had 3"):
        fingers([1, 1, 1], [0, 0, 0], [0.04, 0.04])
