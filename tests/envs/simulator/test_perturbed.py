from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import DISTURBANCES, VISUAL_FACTORS
from armkit.envs.simulator.env import MujocoEnv
from armkit.envs.simulator.perturbed import visual
from armkit.envs.simulator.perturbed.env import PerturbedEnv, factors_of
from armkit.envs.tasks import episode_length_of, find_task, task_names
from benchmarks.fairness import fairness

SEEDS = range(6)


def config_of(task):
    return EnvConfig(task=task, camera_resolution=(64, 64))


def perturbed(*condition, task="pick_and_lift"):
    return PerturbedEnv(config_of(task), find_task(task), condition)


def pairs(factor):
    """Each scene's first observation without the factor and with it, and what the clean pixels show."""
    clean, changed = perturbed(), perturbed(factor)
    for seed in SEEDS:
        yield clean.reset(seed=seed), changed.reset(seed=seed), clean.renderers["front"].geoms


def test_with_no_factor_an_episode_is_the_ordinary_one():
    plain, other = MujocoEnv(config_of("pick_and_lift")), perturbed()
    seen = [[env.reset(seed=3)] for env in (plain, other)]
    for action in plain.expert_actions():
        for env, observations in zip((plain, other), seen, strict=True):
            observations.append(env.step(action).observation)
    for expected, actual in zip(*seen, strict=True):
        for key in expected:
            assert_array_equal(actual[key], expected[key], key)


def test_a_scene_does_not_depend_on_those_before_it():
    fresh, used = perturbed(*VISUAL_FACTORS), perturbed(*VISUAL_FACTORS)
    used.reset(seed=1)
    expected, actual = fresh.reset(seed=2), used.reset(seed=2)
    for key in expected:
        assert_array_equal(actual[key], expected[key], key)


def test_light_changes_colours_alone_and_from_dim_to_bright():
    gains = []
    for clean, lit, _ in pairs("light"):
        assert_array_equal(lit["front_depth"], clean["front_depth"])
        gains.append(lit["front_rgb"].mean((1, 2)) / clean["front_rgb"].mean((1, 2)))
    assert np.min(gains) < 0.6 and np.max(gains) > 0.95
    assert np.ptp(gains, axis=1).max() > 0.1


def test_table_changes_the_room_and_leaves_the_objects():
    bodies = perturbed().world.model.geom_bodyid
    for clean, other, geoms in pairs("table"):
        changed, room = (other["front_rgb"] != clean["front_rgb"]).any(0), bodies[geoms] == 0
        assert changed[room].mean() > 0.99 and not changed[~room].any()


def test_depth_has_noise_and_holes_and_more_of_them_at_edges():
    for clean, rough, _ in pairs("depth"):
        holes = rough["front_depth"] == 0
        assert (rough["front_depth"] - clean["front_depth"])[~holes].std() == pytest.approx(0.005, rel=0.1)
        edges = abs(np.diff(clean["front_depth"], axis=1, append=0)) > 0.2
        assert 0.04 < holes[~edges].mean() < 0.12 and holes[:, :-1][edges[:, :-1]].mean() > 0.25
        assert np.isnan(rough["front_point_cloud"][:, holes]).all()


def test_the_camera_is_turned_and_its_calibration_is_5_mm_off():
    for clean, turned, _ in pairs("camera"):
        before, after = (each["front_camera_extrinsics"] for each in (clean, turned))
        turn = after[:3, :3] @ before[:3, :3].T
        assert 10 <= np.degrees(np.arccos(turn[0, 0])) <= 20 and turn[2, 2] == pytest.approx(1)
        true = turn @ (before[:3, 3] - (0.25, 0, 0)) + (0.25, 0, 0)
        assert np.linalg.norm(after[:3, 3] - true) == pytest.approx(0.005)


@pytest.mark.parametrize("task", ["pick_and_lift", "open_drawer"])
def test_clutter_is_two_things_that_are_out_of_the_experts_way(task):
    env = perturbed("clutter", task=task)
    for seed in range(3):
        env.reset(seed=seed)
        assert sum(env.world.position(f"clutter/{name}")[2] > 0 for name in visual._SHAPES) == 2
        assert [env.step(action).success for action in env.expert_actions()][-1]


def test_a_miss_lands_4_to_5_cm_off_once_and_gets_nothing():
    env = perturbed("miss")
    for seed in range(3):
        env.reset(seed=seed)
        hover, grasp, *_ = env.expert_actions()
        env.step(hover)
        assert not env.disturbed
        missed = env.step(grasp)
        assert env.disturbed and not missed.invalid and not env.world.holding("block")
        assert 0.037 < np.linalg.norm(missed.observation["gripper_pose"][:3] - grasp[:3]) < 0.053
        assert [env.step(action).success for action in env.expert_actions()][-1]


def test_a_slip_drops_the_object_from_under_2_cm_and_the_arm_goes_on():
    env, heights = perturbed("slip"), []
    env.reset(seed=0)
    rest = env.world.position("block")[2]
    hover, grasp, lift, _ = env.expert_actions()
    env.step(hover), env.step(grasp)
    env._send_video_frame = lambda: heights.append(env.world.position("block")[2] - rest)
    result = env.step(lift)
    assert env.disturbed and not env.world.holding("block")
    assert 0.005 < max(heights) < 0.02 and abs(heights[-1]) < 0.002
    assert_allclose(result.observation["gripper_pose"][:3], lift[:3], atol=0.005)


@pytest.mark.parametrize("task", task_names())
def test_a_task_has_the_disturbances_that_can_happen_to_its_expert_and_it_recovers_from_them(task):
    lifts_nothing = dict.fromkeys(("push_button", "open_drawer", "press_twice"), ("miss",))
    expected = {"reach_target": (), "push_home": (), **lifts_nothing}.get(task, DISTURBANCES)
    config = replace(config_of(task), episode_length=episode_length_of(find_task(task)))
    assert factors_of(config_of(task), find_task(task)) == [*VISUAL_FACTORS, *expected]
    for mishap in expected:
        assert fairness(config, find_task(task), mishap, scenes=2) == 1


def test_the_check_of_fairness_tells_hidden_objects_and_too_short_episodes(monkeypatch):
    config, task = config_of("pick_and_lift"), find_task("pick_and_lift")
    assert [fairness(config, task, factor, scenes=3) for factor in VISUAL_FACTORS] == [1] * len(
        VISUAL_FACTORS
    )
    monkeypatch.setattr(visual, "_GAIN", (0.01, 0.02))
    assert fairness(config, task, "light", scenes=3) == 0
    assert fairness(EnvConfig(task="pick_and_lift", episode_length=5), task, "miss", scenes=3) == 0
