"""robosuite itself. `make test-robosuite` runs these, in the environment that has it."""

import json
import os
import subprocess
import sys
from contextlib import closing
from importlib.metadata import distributions

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import armkit
from armkit.cli import main
from armkit.envs.backends import create_env, env_config, find_backend
from armkit.envs.robosuite.experts import EXPERTS
from armkit.envs.task import pointing_down
from armkit.helpers.camera import Camera, back_project, pixel_rays

pytestmark = pytest.mark.skipif(not any(distributions(name="robosuite")), reason="run `make test-robosuite`")
BACKEND = find_backend("robosuite")
CAMERAS = ("agentview", "robot0_eye_in_hand")


def opened(task, size=(8, 8)):
    return closing(
        create_env(env_config(BACKEND, {"task": task, "camera_resolution": size, "cameras": CAMERAS}))
    )


def calibration(observation, name):
    return Camera(observation[f"{name}_camera_intrinsics"], observation[f"{name}_camera_extrinsics"])


def above_the_floor(points, centre_xy, half_width):
    return points[(abs(points[..., :2] - centre_xy) < half_width).all(axis=-1) & (points[..., 2] > 0.1)]


def degrees_between(first, second):
    return np.degrees((Rotation.from_quat(first[3:7]) * Rotation.from_quat(second[3:7]).inv()).magnitude())


def expert_actions(env, task, seed):
    env.reset(seed=seed)
    actions = []
    for action in EXPERTS[task](env.data, env.arm):
        actions.append(action)
        result = env.step(action)
    assert result.success and result.control_steps < 200
    return np.array(actions)


@pytest.mark.parametrize(
    ("task", "height", "bare"),
    [("stack", 0.8, (0.15, 0)), ("can", 0.82, (0.22, -0.25)), ("square", 0.82, (0.05, -0.05))],
)
def test_the_tables_points_are_at_its_height(task, height, bare):
    with opened(task, (128, 96)) as env:
        env.reset(seed=0)
        observation = env.step(pointing_down([bare[0] - 0.15, bare[1], 1.05], yaw=0.3)).observation
    for name in CAMERAS:
        points = back_project(observation[f"{name}_depth"], calibration(observation, name))
        on_table = above_the_floor(points, bare, 0.03)
        assert len(on_table) > 10
        assert_allclose(on_table[:, 2], height, atol=1e-5)


@pytest.mark.parametrize("task", EXPERTS)
def test_each_pixel_shows_what_a_single_ray_hits(task):
    groups = np.array([1, 1, 0, 0, 0, 0], np.uint8)
    with opened(task, (48, 32)) as env:
        observation = env.reset(seed=0)
        for name in CAMERAS:
            camera = calibration(observation, name)
            origin = camera.extrinsics[:3, 3].copy()
            expected = [
                mujoco.mj_ray(env.model, env.data, origin, ray, groups, 1, -1, np.empty(1, np.int32))
                for ray in pixel_rays((32, 48), camera).reshape(-1, 3)
            ]
            assert_allclose(observation[f"{name}_depth"].ravel(), np.maximum(expected, 0), atol=1e-5)


def test_nothing_marks_the_goal_or_gives_the_objects_state():
    with opened("can", (128, 128)) as env:
        observation = env.reset(seed=0)
    assert all(key.startswith((*CAMERAS, "gripper_")) for key in observation)
    points = back_project(observation["agentview_depth"], calibration(observation, "agentview"))
    in_compartment = above_the_floor(points, (0.1975, 0.4025), 0.06)
    assert_allclose(np.unique(in_compartment[:, 2].round(4)), [0.82])


@pytest.mark.parametrize("task", EXPERTS)
def test_a_seed_repeats_its_episode_whatever_came_before(task):
    with opened(task, (32, 32)) as used, opened(task, (32, 32)) as fresh:
        other, again, first = (
            expert_actions(env, task, seed) for env, seed in ((used, 0), (used, 1), (fresh, 1))
        )
    assert np.array_equal(again, first) and not np.allclose(again, other, atol=0.01)


def test_the_servo_arrives_promptly_with_the_fingers_along_y():
    with opened("stack") as env:
        env.reset(seed=0)
        action = pointing_down([0.05, 0.1, 0.95], yaw=0.7)
        result = env.step(action)
        left, right = (env.data.geom(f"gripper0_right_finger{n}_pad_collision").xpos.copy() for n in (1, 2))
    pose = result.observation["gripper_pose"]
    assert np.linalg.norm(pose[:3] - action[:3]) < 0.001 and degrees_between(pose, action) < 0.5
    assert result.control_steps < 32
    assert_allclose((left + right) / 2, pose[:3], atol=0.005)
    assert_allclose(abs(Rotation.from_quat(pose[3:]).inv().apply(left - right)), [0, 0.087, 0], atol=0.002)


def test_the_wrist_turns_the_long_way_round_its_limit():
    with opened("stack") as env:
        env.reset(seed=0)
        for yaw in (1.5, 3.0, -1.2):
            action = pointing_down([0, 0, 1], yaw=yaw)
            assert degrees_between(env.step(action).observation["gripper_pose"], action) < 0.5


def test_the_fingers_tell_a_held_cube_from_none():
    with opened("stack") as env:
        env.reset(seed=0)
        script = EXPERTS["stack"](env.data, env.arm)
        hover, grasp = next(script), next(script)
        fingers = [
            env.step(action).observation["gripper_joint_positions"].mean()
            for action in (np.append(hover[:7], 0), hover, grasp)
        ]
    assert_allclose(fingers, [0, 0.04, 0.02], atol=0.002)


def test_a_blocked_move_ends_and_every_step_counts_towards_the_limit():
    with opened("stack") as env:
        env.reset(seed=0)
        assert env.step(pointing_down([0, 0.25, 0.76])).control_steps < 60
        for side in np.resize([-0.3, 0.3], 15):
            if (result := env.step(pointing_down([0, side, 1]))).truncated:
                break
        assert (result.truncated, result.terminated, result.control_steps) == (True, False, 400)


def test_the_square_expert_takes_the_nearer_grasp_and_more_than_one_alignment():
    with opened("square") as env:
        scripts = [expert_actions(env, "square", seed) for seed in range(5)]
    assert max(degrees_between(actions[1], pointing_down([0, 0, 0])) for actions in scripts) < 95
    assert max(degrees_between(actions[1], actions[-1]) for actions in scripts) < 136
    assert np.ptp([actions[-1, :2] for actions in scripts], axis=0).min() > 0.05


@pytest.mark.parametrize("task", EXPERTS)
def test_a_demos_keypoints_are_its_experts_waypoints(task):
    """In this scene the nut is turned far enough for a lagging wrist to add a corner."""
    with opened(task) as env:
        waypoints, frames = expert_actions(env, task, 3), env.demonstrate(3).frames
        assert len(frames) == env.sim.timestep - 7
    found = [frames[frame]["gripper_pose"][:3] for frame in armkit.keypoint_discovery(frames)]
    assert_allclose(found, waypoints[:, :3], atol=0.005)


def test_opening_it_prints_nothing_and_chooses_no_opengl_for_workers():
    script = "import os; from armkit.envs.robosuite.backend import BACKEND as b; b.diagnose(); "
    environment = {key: value for key, value in os.environ.items() if key != "MUJOCO_GL"}
    command = [sys.executable, "-c", script + "print(os.environ.get('MUJOCO_GL'))"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("None\n", "")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("rlbench.task=lift", "no task 'lift'"),
        ("rlbench.cameras=[front]", "no camera 'front'"),
        ("rlbench.variation=1", "variation"),
    ],
)
def test_what_cannot_run_is_named(setting, message, capsys):
    assert main(["train", "--dry-run", "rlbench.backend=robosuite", setting]) == 2
    assert message in capsys.readouterr().err


def test_from_demos_to_a_video_with_workers(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    generate = "demos generate --backend robosuite --task PickPlaceCan --episodes 2 --resolution 32 32"
    assert main([*generate.split(), "--out", "demos"]) == 0
    capsys.readouterr()
    assert main(["demos", "replay", "demos", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tasks"]["can"]["successes"] == 2
    own = "rlbench.task=can rlbench.demo_path=demos rlbench.episode_length=8 framework.workers=process"
    run = armkit.train([*tiny, *own.split(), "framework.test_episodes=1", "framework.videos=1"])
    assert run.parts[-3:] == ("can", "ARM-fast-robosuite", "seed0")
    (episode,) = json.loads((run / "result.json").read_text())["episodes"]
    assert episode["steps"] < episode["control_steps"] <= 400
    assert len(list((run / "videos").iterdir())) == 1
