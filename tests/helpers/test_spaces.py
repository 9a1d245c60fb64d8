import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec, low_dim_state
from armkit.helpers.spaces import Action, ArmState, Pose, by_arm, pose_in, xyz_in

ACTION = [0.1, 0.2, 0.3, 0.5, -0.5, 0.1, 0.7, 1.0]


@pytest.mark.parametrize("kind", [list, tuple, np.array, torch.tensor])
def test_an_action_is_position_then_quaternion_then_gripper(kind):
    action = Action.of(kind(ACTION))
    assert [part.tolist() for part in action] == [
        pytest.approx(each) for each in (ACTION[:3], ACTION[3:7], [1])
    ]
    assert action.opens and len(pose_in(kind(ACTION))) == 7
    assert Pose.of(kind(ACTION)).quat_xyzw.tolist() == action.quat_xyzw.tolist()
    assert xyz_in(ACTION) == [0.1, 0.2, 0.3]


@given(
    st.sampled_from([(Pose, 7), (Action, 8), (ArmState, 4), (ArmState, 11)]),
    st.lists(st.integers(1, 3), max_size=3),
)
def test_the_parts_are_views_that_join_into_the_vector(layout, leading):
    kind, size = layout
    vector = np.arange(np.prod([*leading, size]), dtype=float).reshape(*leading, size)
    assert_array_equal(np.concatenate(kind.of(vector), -1), vector)
    assert_array_equal(torch.cat(kind.of(torch.from_numpy(vector)), -1), vector)
    for part in kind.of(vector):
        part[...] = -1
    assert (vector == -1).all()


@pytest.mark.parametrize("include_pose", [False, True])
def test_an_arm_state_names_what_the_observation_held(include_pose):
    observation = {
        "gripper_open": np.array(0.0),
        "gripper_pose": np.array(ACTION[:7]),
        "gripper_joint_positions": np.array([0.01, 0.02]),
    }
    vector = low_dim_state(observation, 9, ObservationSpec(include_pose=include_pose))
    arm = ArmState.of(vector)
    assert len(vector) == ArmState.size(include_pose) and not arm.is_open and arm.time == -1
    assert arm.fingers == pytest.approx([0.01, 0.02])
    assert [*arm.position, *arm.quat_xyzw] == pytest.approx(ACTION[:7] if include_pose else [])


def test_two_arms_are_an_axis_of_every_part():
    right, left = ACTION, [0.4, 0.5, 0.6, 0, 1, 0, 0, 0]
    both = Action.of(by_arm(np.array([right + left] * 5), arms=2))
    assert both.position.shape == (5, 2, 3) and both.position[0].tolist() == [right[:3], left[:3]]
    with pytest.raises(ArmkitError, match="8 numbers, not 16"):
        Action.of(right + left)
    assert both.opens[0].tolist() == [True, False]
    assert np.concatenate(both, -1).reshape(5, 16)[0].tolist() == right + left


def test_mujocos_order_has_w_first_and_converts_back():
    pose = Pose.of(ACTION)
    assert pose.quat_wxyz.tolist() == [0.7, 0.5, -0.5, 0.1]
    assert_array_equal(Pose.from_wxyz(pose.position, pose.quat_wxyz).quat_xyzw, pose.quat_xyzw)
