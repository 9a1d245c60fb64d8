import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from armkit.helpers.demos.keypoints import KeypointConfig, keypoint_discovery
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
    assert keypoint_discovery(load_demos(write_episode(tmp_path, states=states))[0]) == [7, 19]


def test_bad_input_is_refused():
    with pytest.raises(ArmkitError, match=r"rlbench\.keypoints\.stop_speed"):
        KeypointConfig(stop_speed=float("nan"))
    with pytest.raises(ArmkitError, match="at least 2 frames"):
        keypoint_discovery(frames(">"))
