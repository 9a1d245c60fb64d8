"""What comes in from a user's environment, and what goes out to it."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import OrderEnforcing, TimeLimit, TransformObservation
from numpy.testing import assert_allclose

import armkit
from armkit.envs.adapter import AdaptedEnv
from tests.envs import bench
from tests.envs.bench import Bench, GymBench
from tests.runners.toy import overrides

CONFIG = armkit.EnvConfig(scene_bounds=bench.BOUNDS)
WAIT = np.array([0.05, 0.1, 0.3, 0, 1, 0, 0, 1])
NO_FLAGS = [np.nan, "n", "False", "1", "", 0.02, 2, -1, [False], {"task": False}, np.array([True, False])]


def result(**fields):
    return armkit.StepResult(**{"observation": {}, "reward": 0, "terminated": False} | fields)


def gymnasium_result(info, terminated=False, truncated=False):
    env = GymBench()
    env.step = lambda action: ({}, 0.3, terminated, truncated, info)
    return AdaptedEnv(env, CONFIG).step(WAIT)


@pytest.mark.parametrize("kind", [bool, int, float, np.bool_, np.uint8, np.float32, np.array, np.atleast_1d])
@pytest.mark.parametrize("value", [True, False])
def test_a_flag_is_a_boolean_or_exactly_0_or_1(kind, value):
    for name in ("success", "terminated", "truncated", "invalid"):
        assert getattr(result(**{name: kind(value)}), name) is value
    assert gymnasium_result({"success": kind(value)}).success is value


@pytest.mark.parametrize("value", NO_FLAGS, ids=repr)
def test_anything_else_is_refused_by_name(value):
    for name in ("success", "terminated", "truncated", "invalid"):
        with pytest.raises(armkit.ArmkitError, match=f"`{name}`.*True or False"):
            result(**{name: value})
    for key in ("is_success", "success", "invalid_action"):
        with pytest.raises(armkit.ArmkitError, match=f'"{key}".*True or False'):
            gymnasium_result({"is_success": False, key: value})
    for name in ("terminated", "truncated"):
        with pytest.raises(armkit.ArmkitError, match=f"`{name}`.*True or False"):
            gymnasium_result({"is_success": False}, **{name: value})


def test_two_keys_for_success_must_agree():
    assert gymnasium_result({"is_success": True, "success": 1.0}).success
    with pytest.raises(armkit.ArmkitError, match="disagree"):
        gymnasium_result({"is_success": False, "success": True})


@pytest.mark.parametrize("reward", [0, 1, -1, 10, 100.0, -100, True, np.float32(1)])
def test_a_sparse_reward_stands_in_for_success(reward):
    assert result(reward=reward).success == (reward > 0)


@pytest.mark.parametrize("reward", [0.01, -0.3, 1.5, 37, np.nan, np.inf, None, "1"])
def test_any_other_reward_does_not(reward):
    assert result(reward=reward, success=False).success is False
    with pytest.raises(armkit.ArmkitError, match="Give success=True or False"):
        result(reward=reward)


def test_an_invalid_action_is_never_a_success():
    assert result(success=True, invalid=True).success is False
    assert result(reward=100, invalid=True).success is False
    assert gymnasium_result({"is_success": True, "invalid_action": True}).success is False


class Restoring(GymBench):
    def reset_to_demo(self, demo):
        return self.reset(seed=demo)[0]

    def record(self, sink):
        self.sink = sink


def test_wrappers_hide_neither_reset_to_demo_nor_record_and_still_do_their_work():
    inner = Restoring()
    marked = TransformObservation(OrderEnforcing(inner), lambda seen: seen | {"marked": True}, None)
    env = AdaptedEnv(TimeLimit(marked, 2), CONFIG)
    env.record(print)
    for demo in (7, 8):
        assert env.reset_to_demo(demo)["marked"]
        assert [env.step(WAIT).truncated for _ in range(2)] == [False, True]
    env.reset(seed=9)
    assert inner.sink is print and inner.bench.scenes == [7, 8, 9]


def limited(**limits):
    """With the (low, high) of the numbers that are named."""
    usual = dict.fromkeys(["x", "y", "z", "qx", "qy", "qz", "qw", "gripper"], (-1, 1))
    env = GymBench()
    env.action_space = gymnasium.spaces.Box(*np.float32(list((usual | limits).values())).T)
    return env


@pytest.mark.parametrize(
    ("limits", "action", "sent", "counted"),
    [
        ({}, WAIT, WAIT, False),
        ({"z": (0.1, 0.2)}, WAIT, [0.05, 0.1, 0.2, 0, 1, 0, 0, 1], True),
        ({}, [0, 0, 0.3, 0, 2, 0, 0, 1.1], [0, 0, 0.3, 0, 1, 0, 0, 1], False),
        ({"qw": (0, 1)}, [0, 0, 0.3, 0, 0.8, 0, -0.6, 1], [0, 0, 0.3, 0, -0.8, 0, 0.6, 1], False),
        ({"qw": (-0.6, 0.6)}, [0, 0, 0.3, 0, 0.6, 0, 0.8, 1], [0, 0, 0.3, 0, 0.8, 0, 0.6, 1], True),
    ],
)
def test_an_action_arrives_as_the_nearest_pose_inside_the_box(limits, action, sent, counted):
    env = AdaptedEnv(inner := limited(**limits), CONFIG)
    env.reset(seed=0)
    assert not env.step(action).invalid
    assert inner.action_space.contains(inner.bench.actions[0]) and env.clipped_last == counted
    assert_allclose(inner.bench.actions[0], sent, atol=1e-4)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"x": (100, 600)}, "no position inside rlbench.scene_bounds"),
        (dict.fromkeys(["qx", "qy", "qz", "qw"], (-0.1, 0.1)), "no unit quaternion"),
        ({"gripper": (0, 0.085)}, "cannot both open"),
    ],
)
def test_a_box_that_holds_no_poses_is_refused_at_the_start(limits, message):
    with pytest.raises(armkit.ArmkitError, match=message):
        AdaptedEnv(limited(**limits), CONFIG)


def test_a_box_is_not_scored_as_the_policys_failure(tmp_path):
    quick = {"training_iterations": 1, "eval_freq": 0, "test_episodes": 0, "train_envs": 0}
    run = armkit.train(
        overrides(bench.record(tmp_path / "demos"), tmp_path, bench.SETTINGS | quick), env=Bench
    )
    too_high = limited(z=(0.2, 1))
    with pytest.raises(armkit.ArmkitError, match="where the demos go"):
        armkit.evaluate(run, too_high, episodes=1)
    assert too_high.bench.actions == []
    fixed_wrist = limited(qx=(0, 0), qy=(1, 1), qz=(0, 0), qw=(0, 0))
    score = armkit.evaluate(run, fixed_wrist, episodes=1)
    assert (score.clipped_action_rate, score.invalid_action_rate) == (1, 0)
    assert all(map(fixed_wrist.action_space.contains, fixed_wrist.bench.actions))
