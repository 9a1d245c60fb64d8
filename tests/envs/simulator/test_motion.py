import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armkit.envs.simulator.motion import Kinematics, plan, turn_between
from armkit.envs.simulator.scene import HOME, JOINT_SPEED_LIMITS
from armkit.envs.simulator.world import ARM, CONTROL_PERIOD, World
from armkit.envs.task import PLACEMENT_HIGH, PLACEMENT_LOW, pointing_down
from armkit.helpers.demos.reading import load_demos

MODEL = World("").model
KINEMATICS = Kinematics(MODEL)
LOW, HIGH = MODEL.jnt_range[ARM].T


def error(joints, pose):
    """Metres and radians from the tool to a pose with an xyzw quaternion."""
    position, quat_wxyz = KINEMATICS.forward(joints)
    turn = turn_between(quat_wxyz, np.array(pose[[6, 3, 4, 5]], float))
    return np.linalg.norm(position - pose[:3]), np.linalg.norm(turn)


@pytest.mark.parametrize("folder", ["upstream/reach_target", "peract/open_drawer"])
def test_real_joint_angles_give_the_real_gripper_pose(check_data, folder):
    demos = load_demos(check_data / "rlbench" / folder)
    frames = [zip(d.arm["joint_positions"], d.arm["gripper_pose"], strict=True) for d in demos]
    metres, radians = np.array([error(*frame) for demo in frames for frame in demo]).T
    assert len(metres) > 50
    assert metres.mean() < 0.003
    assert metres.max() < 0.006
    assert radians.max() < 0.02


@settings(max_examples=60)
@given(
    x=st.floats(PLACEMENT_LOW[0], PLACEMENT_HIGH[0]),
    y=st.floats(PLACEMENT_LOW[1], PLACEMENT_HIGH[1]),
    z=st.floats(0.76, 1.15),
    yaw=st.floats(-np.pi / 2, np.pi / 2),
)
def test_the_tool_goes_straight_to_any_downward_pose_over_the_objects(x, y, z, yaw):
    pose = pointing_down((x, y, z), yaw=yaw)[:7]
    path = plan(KINEMATICS, HOME, pose, speed=1.0)
    assert max(error(path[-1], pose)) < 3e-4
    positions = np.array([KINEMATICS.forward(joints)[0] for joints in path])
    line = pose[:3] - KINEMATICS.forward(HOME)[0]
    off_line = np.cross(positions - pose[:3], line / np.linalg.norm(line))
    assert np.linalg.norm(off_line, axis=1).max() < 0.01


def test_poses_that_the_arm_can_take_are_found_within_its_limits():
    rng, found = np.random.default_rng(0), 0
    for joints in rng.uniform(LOW + 0.2, HIGH - 0.2, (200, 7)):
        position, quat_wxyz = KINEMATICS.forward(joints)
        pose = np.hstack([position, quat_wxyz[[1, 2, 3, 0]]])
        if (path := plan(KINEMATICS, HOME, pose, speed=1.0)) is None:
            continue
        found += 1
        assert max(error(path[-1], pose)) < 3e-4
        assert np.all((path >= LOW) & (path <= HIGH))
        speeds = np.abs(np.diff(path, axis=0, prepend=HOME[None])) / CONTROL_PERIOD
        assert np.all(speeds <= JOINT_SPEED_LIMITS + 1e-9)
    assert found >= 196


def test_both_signs_of_a_quaternion_are_one_orientation():
    pose = pointing_down((0.3, 0.1, 0.9), yaw=0.5)[:7]
    flipped = pose * [1, 1, 1, -1, -1, -1, -1]
    assert_allclose(plan(KINEMATICS, HOME, flipped, speed=1.0), plan(KINEMATICS, HOME, pose, speed=1.0))
