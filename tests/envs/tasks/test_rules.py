"""The edges of each task's rule, and what a learner needs of every task."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armkit.envs import task_names
from armkit.envs.backends import create_env
from armkit.envs.config import EnvConfig
from armkit.envs.task import TABLE_HEIGHT, pointing, pointing_down
from armkit.envs.tasks import episode_length_of
from armkit.helpers.demos.keypoints import keypoint_discovery


def start(task, seed=0, side=2):
    env = create_env(EnvConfig(task=task, camera_resolution=(side, side)))
    env.reset(seed=seed)
    return env, env.task.waypoints(env.world)


def moved(action, by=(0, 0, 0), *, gripper_open=None):
    return np.hstack([action[:3] + by, action[3:7], action[7] if gripper_open is None else gripper_open])


def succeeds(env, *actions):
    """Whether the last action is rewarded; those before it must leave the episode running."""
    *earlier, last = [env.step(action) for action in actions]
    assert not any(result.terminated for result in earlier) and not last.invalid
    return last.reward > 0


def swap(world, first, second):
    poses = [(world.position(body), world.yaw(body)) for body in (first, second)]
    for body, (position, yaw) in zip((second, first), poses, strict=True):
        world.place(body, position, yaw=yaw)


@pytest.mark.parametrize("task", task_names())
def test_the_expert_has_a_keypoint_per_waypoint_and_two_actions_to_spare(task):
    env, waypoints = start(task)
    assert (
        len(keypoint_discovery(env.demonstrate(seed=0).frames))
        == len(waypoints)
        <= episode_length_of(env.task) - 2
    )


@pytest.mark.parametrize(
    ("task", "bodies"),
    [
        ("push_button", ["target"]),
        ("pick_up_cup", ["cup"]),
        ("pick_and_lift", ["block", "target"]),
        ("put_rubbish_in_bin", ["rubbish", "bin"]),
        ("stack_wine", ["bottle", "rack"]),
    ],
)
def test_what_matters_shows_in_the_front_view_at_64_pixels(task, bodies):
    env, _ = start(task, side=64)
    for seed in range(15):
        for body in bodies:
            seen = env.reset(seed=seed)["front_rgb"].astype(int)
            env.world.place(body, (0, 0, -5))
            contrast = np.abs(seen - env.observe()["front_rgb"]).max(axis=0)
            assert (contrast > 30).sum() >= 6, (seed, body)


def test_the_cabinet_never_hides_the_blue_handle():
    env, _ = start("open_drawer", side=64)
    for seed in range(30):
        red, _, blue = env.reset(seed=seed)["front_rgb"].astype(int)
        assert (blue - red > 60).sum() >= 6, seed


def test_the_button_counts_only_under_a_finger():
    env, _ = start("push_button")
    env.world.data.joint("target").qpos = 0.015
    env.world.advance()
    assert env.world.joint_position("target") > 0.012
    assert not env.task.success(env.world)


def test_the_button_must_go_down_12_mm():
    env, (hover, press) = start("push_button")
    assert not succeeds(env, hover, moved(press, (0, 0, 0.009)))
    assert 0.008 < env.world.joint_position("target") < 0.012
    assert succeeds(env, press)


def test_pressing_the_other_button_first_spoils_the_episode():
    env, (hover, press) = start("push_button")
    other = env.world.position("distractor") - env.world.position("target")
    assert not succeeds(env, moved(hover, other), moved(press, other), moved(hover, other), hover, press)
    assert env.world.joint_position("target") > 0.012


def test_the_cup_must_rise_10_cm():
    env, (hover, grasp, _) = start("pick_up_cup")
    assert not succeeds(env, hover, grasp, moved(grasp, (0, 0, 0.09)))
    assert succeeds(env, moved(grasp, (0, 0, 0.11)))


def test_a_cup_held_around_its_body_does_not_count():
    env, waypoints = start("pick_up_cup")
    to_axis = (*(env.world.position("cup") - waypoints[0][:3])[:2], 0)
    assert not succeeds(env, *(moved(waypoint, to_axis) for waypoint in waypoints))
    assert env.world.holding("cup") and env.world.position("cup")[2] > TABLE_HEIGHT + 0.1


@pytest.mark.parametrize(
    ("task", "wanted", "other"),
    [
        ("pick_up_cup", "cup", "distractor"),
        ("pick_and_lift", "block", "distractor0"),
        ("put_rubbish_in_bin", "rubbish", "tomato0"),
    ],
)
def test_doing_it_with_a_distractor_does_not_count(task, wanted, other):
    env, waypoints = start(task)
    swap(env.world, wanted, other)
    before = env.world.position(other)
    assert not succeeds(env, *waypoints)
    assert np.linalg.norm(env.world.position(other) - before) > 0.1


def test_the_block_must_be_held_within_25_mm_of_the_ball():
    env, (*pick, at_ball) = start("pick_and_lift")
    assert not succeeds(env, *pick, moved(at_ball, (0, 0, -0.029)))
    assert succeeds(env, moved(at_ball, (0, 0, -0.021)))
    env.reset(seed=0)
    env.world.place("block", env.world.position("target"))
    assert not env.task.success(env.world)


def test_rubbish_counts_only_once_let_go():
    env, (*pick, drop) = start("put_rubbish_in_bin")
    inside = moved(drop, (0, 0, -0.095), gripper_open=False)
    assert not succeeds(env, *pick, moved(drop, gripper_open=False), inside)
    assert env.world.position("rubbish")[2] < TABLE_HEIGHT + 0.075
    assert succeeds(env, moved(inside, gripper_open=True))


def test_rubbish_beside_the_bin_or_falling_into_it_does_not_count():
    env, _ = start("put_rubbish_in_bin")
    world = env.world
    middle = world.position("bin") + np.array([0, 0, 0.024])
    world.place("rubbish", middle + 0.095 * world.rotation("bin")[:, 0])
    assert not env.task.success(world)
    world.place("rubbish", middle + np.array([0, 0, 0.04]))
    world.advance()
    assert not env.task.success(world)
    for _ in range(5):
        world.advance()
    assert env.task.success(world)


def test_the_drawer_must_come_out_15_cm():
    env, (approach, grasp, _) = start("open_drawer")
    outwards = -env.world.rotation("cabinet")[:, 1]
    assert not succeeds(env, approach, grasp, moved(grasp, 0.145 * outwards))
    assert env.world.joint_position("drawer") > 0.135
    assert succeeds(env, moved(grasp, 0.16 * outwards))


def test_the_bottle_counts_only_once_let_go():
    env, (*carry, lay) = start("stack_wine")
    assert not succeeds(env, *carry, moved(lay, gripper_open=False))
    assert succeeds(env, lay)


def test_a_bottle_that_stands_in_the_rack_or_lies_beside_it_does_not_count():
    env, (*pick, above, lay) = start("stack_wine")
    beside = 0.13 * env.world.rotation("rack")[:, 0]
    assert not succeeds(env, *pick, moved(above, beside), moved(lay, beside))
    assert abs(env.world.rotation("bottle")[2, 2]) < 0.2
    env.reset(seed=0)
    env.world.place("bottle", env.world.position("rack") + np.array([0, 0, 0.085]))
    assert not env.task.success(env.world)


def test_pointing_agrees_with_pointing_down_and_needs_a_right_angle():
    action = pointing((1, 2, 3), towards=(0, 0, -2), closing=(-np.sin(0.4), np.cos(0.4), 0))
    assert_allclose(action, pointing_down((1, 2, 3), yaw=0.4), atol=1e-12)
    for closing in ((0, 1, 1), (0, 0, 0)):
        with pytest.raises(ValueError, match="right angles"):
            pointing((0, 0, 0), towards=(0, 0, 1), closing=closing)
