import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from armkit.helpers.demos.keypoints import KeypointConfig, keypoint_discovery, with_rule
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from tests.helpers.demos.synthetic import arm_states, write_episode


def frames(motion, gripper=None, speed=0.5):
    """One letter a frame: the arm moves (>) or rests (.), and the gripper is open (o) or closed (x)."""
    return [
        {"joint_velocities": np.array([0.01, -speed * (move == ">")]), "gripper_open": float(grip == "o")}
        for move, grip in zip(motion, gripper or "o" * len(motion), strict=True)
    ]


@pytest.mark.parametrize(
    ("motion", "gripper", "expected"),
    [
        pytest.param(">>>>>>>>", None, [7], id="the last frame"),
        pytest.param(">>>>>>>>", "ooxxxooo", [2, 5, 7], id="gripper changes"),
        pytest.param(">>>.>>>>", None, [3, 7], id="a stop"),
        pytest.param(">......>>", None, [1, 6, 8], id="four frames between stops"),
        pytest.param(".....>>>>", None, [8], id="frame 0 is a stop but no keypoint"),
        pytest.param(">>>>>>..", None, [7], id="no stop in the last two frames"),
        pytest.param(">>>...>>>>", "ooooxxxxxx", [4, 9], id="no stop beside a gripper change"),
        pytest.param(">>>>>>.>>>", "ooooxxxxxx", [4, 6, 9], id="a stop two frames after one"),
        pytest.param(">>>>>>>>", "ooooooxx", [7], id="the earlier of an adjacent last pair goes"),
        pytest.param(">.>>>>>>", "oooooxxx", [1, 5, 7], id="frame 1 does not look at the end"),
        pytest.param(">>", None, [1], id="the shortest demo"),
    ],
)
def test_rules(motion, gripper, expected):
    assert keypoint_discovery(frames(motion, gripper)) == expected


@given(st.lists(st.tuples(st.sampled_from(">."), st.sampled_from("ox")), min_size=2, max_size=40))
def test_keypoints_ascend_end_on_the_last_frame_and_miss_no_gripper_change(letters):
    motion, gripper = zip(*letters, strict=True)
    keypoints = keypoint_discovery(frames(motion, gripper))
    assert keypoints == sorted(set(keypoints) - {0})
    assert keypoints[-1] == len(letters) - 1
    assert {i for i in range(1, len(letters) - 2) if gripper[i] != gripper[i - 1]} <= set(keypoints)


def test_gripper_jitter_is_no_change():
    demo = frames(">" * 10)
    for frame in demo[::2]:
        frame["gripper_open"] = 0.999
    assert keypoint_discovery(demo) == [9]


def test_a_slow_arm_gets_a_warning_and_a_lower_threshold_fixes_it(caplog):
    demo = frames(">" * 20, speed=0.05)
    assert keypoint_discovery(demo, KeypointConfig(stop_speed=0.02)) == [19]
    assert not caplog.records
    assert keypoint_discovery(demo) == [5, 10, 15, 19]
    assert "20 of its 20 frames" in caplog.text
    assert "rlbench.keypoints.stop_speed" in caplog.text


@pytest.mark.parametrize("given_keyframes", [[0, 6, 2], np.array([2, 6])])
def test_given_keyframes_win(tmp_path, given_keyframes):
    (demo,) = load_demos(write_episode(tmp_path, misc={"keypoint_idxs": given_keyframes}))
    assert keypoint_discovery(demo) == [2, 6]


@pytest.mark.parametrize("at_first", [[], [0]])
def test_keyframes_that_a_recorder_gathers_as_it_goes_are_all_found(tmp_path, at_first):
    states = arm_states()
    states[0]["misc"], states[-1]["misc"] = {"keypoint_idxs": at_first}, {"keypoint_idxs": [*at_first, 2, 6]}
    (demo,) = load_demos(write_episode(tmp_path, states=states))
    assert keypoint_discovery(demo) == [2, 6]


def test_what_is_no_demo_is_explained(tmp_path):
    with pytest.raises(ArmkitError, match=r"demos\[0\]"):
        keypoint_discovery(load_demos(write_episode(tmp_path)))
    with pytest.raises(ArmkitError, match="gripper_open"):
        keypoint_discovery([{"joint_velocities": np.ones(7)}] * 3)
    with pytest.raises(ArmkitError, match="gripper_pose"):
        keypoint_discovery([{"gripper_open": 1.0}] * 3)


@pytest.mark.parametrize("velocities", [None, np.zeros(7)])
def test_without_velocities_stops_come_from_the_gripper_s_motion(tmp_path, velocities):
    states = [state | {"joint_velocities": velocities, "gripper_open": 1.0} for state in arm_states(20)]
    states[7]["gripper_pose"] = states[6]["gripper_pose"] * [1, 1, 1, -1, -1, -1, -1]
    states[14]["gripper_pose"] = np.r_[states[13]["gripper_pose"][:3], 0, 1, 0, 0]  # turns on the spot
    (demo,) = load_demos(write_episode(tmp_path, states=states))
    assert keypoint_discovery(demo, KeypointConfig(rule="stops")) == [7, 19]


def test_bad_input_is_refused():
    with pytest.raises(ArmkitError, match=r"rlbench\.keypoints\.stop_speed"):
        KeypointConfig(stop_speed=float("nan"))
    with pytest.raises(ArmkitError, match="at least 2 frames"):
        keypoint_discovery(frames(">"))


CORNERS = np.array([(0.2, 0, 1.1), (0.1, -0.2, 0.9), (0.1, -0.2, 0.78), (0.3, 0.2, 0.8), (0.3, 0.2, 1.05)])
DOWN = Rotation.from_quat([0, 1, 0, 0])


def moving(corners=CORNERS, per_leg=20, yaws=None):
    """Poses that never stop, with a corner at each multiple of `per_leg`."""
    at, legs = np.arange((len(corners) - 1) * per_leg + 1) / per_leg, range(len(corners))
    yaw = np.interp(at, legs, np.zeros(len(corners)) if yaws is None else yaws)
    turns = Rotation.from_rotvec(yaw[:, None] * [0, 0, 1]) * DOWN
    return np.c_[np.transpose([np.interp(at, legs, axis) for axis in np.transpose(corners)]), turns.as_quat()]


def recorded(poses, opening=None, **columns):
    columns |= {"gripper_pose": poses, "gripper_open": np.ones(len(poses)) if opening is None else opening}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("speed", [None, 0.5])
def test_an_arm_that_never_stops_has_its_corners_and_grasps_as_keypoints(speed):
    columns = {"joint_velocities": np.full((81, 7), speed)} if speed else {}
    assert keypoint_discovery(recorded(moving(), np.arange(81) < 50, **columns)) == [20, 40, 50, 60, 80]


def test_a_turn_has_corners_too_and_a_quaternion_s_sign_is_none():
    line = np.linspace(CORNERS[0], CORNERS[1], 4)
    poses = moving(line, yaws=[0, 0, 1.5, 1.5])
    poses[::3, 3:] *= -1
    assert keypoint_discovery(recorded(poses)) == [20, 40, 60]
    assert keypoint_discovery(recorded(moving(line, yaws=[0, 0.8, 1.6, 2.4]))) == [60]
    assert len(keypoint_discovery(recorded(moving(line[[0, 0]], 100, yaws=[0, 2 * np.pi - 0.01])))) > 1


@given(
    st.dictionaries(st.integers(0, 80), st.integers(3, 400), max_size=4),
    st.sampled_from([0, 0.001, 0.002]),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_waiting_and_trembling_add_nothing(waits, tremor, has_velocities, seed):
    frames = np.repeat(range(81), [1 + waits.get(frame, 0) for frame in range(81)])
    poses = moving()[frames]
    poses[:, :3] += np.random.default_rng(seed).normal(0, tremor, (len(frames), 3))
    speeds = (
        {"joint_velocities": np.where(np.diff(frames, prepend=0), 0.5, 0.003)[:, None]}
        if has_velocities
        else {}
    )
    keypoints = keypoint_discovery(recorded(poses, (frames < 40) | (frames == 80), **speeds))
    assert_allclose(poses[keypoints, :3], CORNERS[1:], atol=0.02)


@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.03]))
def test_straight_moves_between_keypoints_stay_near_any_path(seed, tolerance):
    positions = np.random.default_rng(seed).normal(0, 0.002, (150, 3)).cumsum(axis=0).cumsum(axis=0)
    demo = recorded(np.c_[positions, np.tile(DOWN.as_quat(), (150, 1))])
    keypoints = keypoint_discovery(demo, KeypointConfig(rule="path", path_distance=tolerance))
    for start, end in itertools.pairwise([0, *keypoints]):
        line = np.linspace(positions[start], positions[end], 500)
        assert KDTree(line).query(positions[start : end + 1])[0].max() < 1.6 * tolerance


def test_a_long_demo_has_no_keypoints_where_it_was_cut_into_spans():
    assert keypoint_discovery(recorded(moving(per_leg=900))) == pytest.approx([900, 1800, 2700, 3600], abs=3)


def test_key_poses_are_all_kept_also_on_a_line_and_any_demo_s_on_request():
    assert keypoint_discovery(recorded(moving(CORNERS[:2], 2))) == [1, 2]
    assert keypoint_discovery(recorded(moving(CORNERS / 5, 1))) == [1, 2, 3, 4]
    assert keypoint_discovery(recorded(moving()), KeypointConfig(rule="all")) == list(range(1, 81))


def test_a_planner_is_known_by_its_braking_and_keeps_one_keypoint_for_each_curved_move():
    share = (1 - np.cos(np.linspace(0, np.pi, 31)[1:, None])) / 2
    legs = [a + share * (b - a) + 0.05 * np.sin(np.pi * share) for a, b in itertools.pairwise(CORNERS[:3])]
    demo = recorded(np.c_[np.vstack([CORNERS[0], *legs]), np.tile(DOWN.as_quat(), (61, 1))])
    assert keypoint_discovery(demo) == keypoint_discovery(demo, KeypointConfig(rule="stops"))
    assert len(keypoint_discovery(demo)) < len(keypoint_discovery(demo, KeypointConfig(rule="path")))


def test_rlbench_s_own_demos_keep_their_stops_even_where_they_wait(tmp_path):
    frames = np.r_[range(30), [29] * 12, range(30, 81)]
    speeds = np.where(np.diff(frames, prepend=0), 0.5, 0)[:, None]
    states = recorded(moving()[frames], joint_velocities=speeds)
    ours = write_episode(tmp_path / "episode0", states=states, size=(4, 4))
    theirs = write_episode(
        tmp_path / "episode1", states=states, size=(4, 4), random_seed=np.random.RandomState(0).get_state()
    )
    assert [keypoint_discovery(*load_demos(path)) for path in (ours, theirs)] == [
        [20, 52, 72, 92],
        [30, 35, 40, 92],
    ]
    assert with_rule(KeypointConfig(), load_demos(theirs)).rule == "stops"
    assert with_rule(KeypointConfig(), load_demos(tmp_path)).rule == "path"


def test_saying_what_a_stop_is_chooses_that_rule():
    assert keypoint_discovery(recorded(moving()), KeypointConfig(stop_distance=0.002)) == [80]
    with pytest.raises(ArmkitError, match="Did you mean 'path'"):
        KeypointConfig(rule="paths")


@pytest.mark.parametrize("wait", [0, 3, 9])
def test_a_slow_camera_s_frames_are_not_taken_for_key_poses(wait):
    frames = np.r_[[0] * wait, range(17), [16] * wait].astype(int)
    assert frames[keypoint_discovery(recorded(moving(per_leg=4)[frames]))].tolist() == [4, 8, 12, 16]


def test_rlbench_s_motion_gives_its_keypoints_also_with_no_camera(check_data):
    for demo in load_demos(check_data / "rlbench-drawers"):
        arm = recorded(
            demo.arm["gripper_pose"], demo.arm["gripper_open"], joint_velocities=demo.arm["joint_velocities"]
        )
        assert keypoint_discovery(arm) == keypoint_discovery(list(demo)) == keypoint_discovery(demo)
