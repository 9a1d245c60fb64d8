import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from armkit.envs.backends import create_env
from armkit.envs.config import EnvConfig
from armkit.envs.task import pointing_down
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import SUCCESS_REWARD


def make(task="take_lid_off_saucepan", **settings):
    return create_env(EnvConfig(task=task, camera_resolution=(24, 24), **settings))


def expert_episode(env, seed):
    first = env.reset(seed=seed)
    return [first, *(env.step(action).observation for action in env.task.waypoints(env.world))]


@pytest.mark.parametrize("task", ["reach_target", "take_lid_off_saucepan"])
def test_a_seed_repeats_exactly_whatever_came_before(task):
    expected = expert_episode(make(task), 5)
    used = make(task)
    other = expert_episode(used, 6)
    assert_equal(expert_episode(used, 5), expected)
    assert not np.array_equal(other[0]["front_rgb"], expected[0]["front_rgb"])


def test_a_video_shows_the_motion_and_changes_nothing():
    env, frames = make("reach_target"), []
    expected = expert_episode(env, 0)
    env.record(frames.append)
    assert_equal(expert_episode(env, 0), expected)
    count = len(frames)
    assert count > 10
    assert (frames[0].shape, frames[0].dtype) == ((256, 256, 3), np.uint8)
    assert not np.array_equal(frames[0], frames[-1])
    env.record(None)
    env.reset(seed=0)
    assert len(frames) == count


def test_the_tool_arrives_at_rest_and_then_the_gripper_acts():
    env = make()
    env.reset(seed=0)
    for gripper_open, fingers in ((False, 0.0), (True, 0.04)):
        action = pointing_down((0.35, -0.2, 1.1), yaw=0.7, gripper_open=gripper_open)
        result = env.step(action * [1, 1, 1, 3, 3, 3, 3, 1])
        observation = result.observation
        assert (result.reward, result.terminated, result.invalid) == (0, False, False)
        assert_allclose(observation["gripper_pose"][:3], action[:3], atol=1e-3)
        assert abs(observation["gripper_pose"][3:] @ action[3:7]) > 0.99999
        assert observation["gripper_open"] == gripper_open
        assert_allclose(observation["gripper_joint_positions"], fingers, atol=1e-3)
        assert np.abs(observation["joint_velocities"]).max() < 0.02


@pytest.mark.parametrize(
    "action",
    [
        pytest.param([0.3, 0.55, 1.0, 0, 1, 0, 0, 1], id="outside the workspace"),
        pytest.param([0.3, 0.0, 0.7, 0, 1, 0, 0, 1], id="under the table"),
        pytest.param([0.69, 0.49, 1.55, 0, 1, 0, 0, 1], id="out of reach"),
        pytest.param([np.nan, 0.0, 1.0, 0, 1, 0, 0, 1], id="nan"),
        pytest.param([0.3, 0.0, 1.0, 0, np.inf, 0, 0, 1], id="infinite"),
        pytest.param([0.3, 0.0, 1.0, 0, 1, 0, 0, np.nan], id="nan gripper"),
        pytest.param([0.3, 0.0, 1.0, 0, 0, 0, 0, 1], id="no orientation"),
    ],
)
def test_an_invalid_pose_ends_the_episode_and_moves_nothing(action):
    env = make()
    before = env.reset(seed=0)
    result = env.step(np.array(action))
    assert (result.reward, result.terminated, result.invalid) == (0, True, True)
    assert_equal(result.observation, before)


def test_the_workspace_is_the_configured_one():
    env = make(scene_bounds=(-0.3, -0.1, 0.6, 0.7, 0.1, 1.6))
    env.reset(seed=0)
    assert not env.step(pointing_down((0.3, 0.05, 1.1))).invalid
    assert env.step(pointing_down((0.3, 0.15, 1.1))).invalid


def test_a_move_ends_early_on_success():
    env = make("reach_target")
    start = env.reset(seed=1)["gripper_pose"][:3]
    ball = env.world.position("target")
    result = env.step(pointing_down(ball + 0.15 * (ball - start)))
    assert (result.reward, result.terminated, result.invalid) == (SUCCESS_REWARD, True, False)
    assert np.linalg.norm(result.observation["gripper_pose"][:3] - ball) <= 0.025


def test_an_obstacle_stops_the_arm():
    env = make()
    env.reset(seed=0)
    lid = env.world.position("lid")
    env.step(env.task.waypoints(env.world)[0])
    result = env.step(pointing_down(lid - [0, 0, 0.06]))
    assert result.observation["gripper_pose"][2] > lid[2]
    assert env.world.position("lid")[2] > lid[2] - 0.003


def test_misuse_is_explained():
    env = make()
    with pytest.raises(ArmkitError, match="reset"):
        env.step(pointing_down((0.3, 0, 1)))
    with pytest.raises(ArmkitError, match="0 or more"):
        env.reset(seed=-1)
    env.reset(seed=0)
    with pytest.raises(ArmkitError, match=r"\(8,\), not \(7,\)"):
        env.step(np.zeros(7))
    assert env.step(np.zeros(8)).invalid
    with pytest.raises(ArmkitError, match="reset"):
        env.step(pointing_down((0.3, 0, 1)))


@pytest.mark.parametrize(("command", "is_open"), [(1.1, 1), (-0.1, 0)])
def test_a_gripper_value_out_of_range_acts_as_its_nearest_end(command, is_open):
    env = make()
    pose = env.reset(seed=0)["gripper_pose"]
    assert env.step(np.append(pose, 1 - is_open)).observation["gripper_open"] != is_open
    result = env.step(np.append(pose, command))
    assert (result.invalid, result.observation["gripper_open"]) == (False, is_open)
