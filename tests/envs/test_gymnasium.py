import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from armkit import register_task
from armkit.envs import task_names
from armkit.envs.backends import create_env
from armkit.envs.config import EnvConfig
from armkit.envs.task import pointing_down
from armkit.envs.tasks import find_task
from armkit.helpers.errors import ArmkitError

ROOT = Path(__file__).resolve().parents[2]


def run_python(code, folder):
    """In a process of its own, since registering a task cannot be undone."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)])}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("task", task_names())
def test_gymnasium_accepts_the_task(task):
    check_env(gymnasium.make(f"armkit/{task}-v0", resolution=(16, 16)).unwrapped)


def test_running_out_of_time_is_told_apart_from_ending():
    env = gymnasium.make("armkit/reach_target-v0", resolution=(16, 16), episode_length=2)
    wait = pointing_down((0.3, 0, 1.3))
    env.reset(seed=0)
    assert [env.step(wait)[1:4] for _ in range(2)] == [(0, False, False), (0, False, True)]
    env.reset(seed=0)
    env.step(wait)
    info = {"is_success": False, "invalid_action": True, "invalid_reason": "not a pose"}
    assert env.step(np.zeros(8))[1:] == (0, True, False, info)


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, 10),
        ({"max_episode_steps": 12}, 12),
        ({"max_episode_steps": 3}, 3),
        ({"max_episode_steps": -1}, None),
        ({"episode_length": 12}, 12),
        ({"episode_length": 12, "max_episode_steps": 10}, 10),
    ],
)
def test_the_time_limit_is_the_one_that_was_given(options, steps):
    made = gymnasium.make("armkit/reach_target-v0", resolution=(8, 8), **options)
    for env in (made, gymnasium.make(made.spec)):
        wait = np.append(env.reset(seed=0)[0]["gripper_pose"], 1)
        assert next((step for step in range(1, 15) if env.step(wait)[3]), None) == steps


def test_a_list_of_frames_covers_the_motion_once():
    env = gymnasium.make("armkit/reach_target-v0", resolution=(16, 16), render_mode="rgb_array_list")
    env.reset(seed=0)
    env.step(pointing_down((0.3, 0, 1.3)))
    assert len(env.render()) > 5
    assert env.render() == []


def test_registration_loads_no_simulator(tmp_path):
    code = """
import sys, gymnasium, armkit.envs, armkit.envs.backends, armkit.envs.recording
assert "armkit/reach_target-v0" in gymnasium.registry
assert not {"mujoco", "torch"} & set(sys.modules)
"""
    run_python(code, tmp_path)


def test_the_settings_load_without_the_demo_reader(tmp_path):
    code = """
import sys, armkit.envs.config, armkit.envs.switching
assert not {"armkit.helpers.demos.reading", "armkit.helpers.demos.pickles"} & set(sys.modules)
"""
    run_python(code, tmp_path)


@pytest.mark.parametrize("installed", [False, True])
def test_the_manuals_own_task_works_from_outside_the_package(tmp_path, installed):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "simulator.md").read_text(), re.DOTALL)
    (tmp_path / "my_tasks.py").write_text(next(block for block in blocks if "class LiftBlock" in block))
    if installed:
        (info := tmp_path / "my_tasks-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: my_tasks\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[armkit.tasks]\nlift_block = my_tasks:TASK\n")
    code = f"""
import gymnasium, armkit, armkit.envs
from benchmarks.honesty import honesty_table
{"" if installed else "import my_tasks; armkit.register_task(my_tasks.TASK)"}
gymnasium.make("armkit/lift_block-v0").reset(seed=0)
assert all(score.met for score in honesty_table("lift_block", scenes=3))
"""
    run_python(code, tmp_path)


def test_a_task_cannot_take_anothers_name():
    with pytest.raises(ArmkitError, match="already"):
        register_task(find_task("reach_target"))


def test_one_camera_may_be_named_without_a_list():
    env = gymnasium.make("armkit/reach_target-v0", cameras="wrist", resolution=(8, 8))
    assert "wrist_rgb" in env.reset(seed=0)[0]


@pytest.mark.parametrize(
    ("member", "value"),
    [("version", 1.1), ("version", "2"), ("descriptions", "reach it"), ("bodies", None), ("success", None)],
)
def test_a_task_with_a_wrong_member_is_refused_however_it_is_offered(monkeypatch, member, value):
    task = find_task("reach_target")
    monkeypatch.setattr(task, member, value)
    with pytest.raises(ArmkitError, match=f"needs `{member}`"):
        find_task("reach_target")
    with pytest.raises(ArmkitError, match=f"needs `{member}`"):
        register_task(task)


def test_a_tasks_class_is_not_a_task():
    with pytest.raises(ArmkitError, match=r"ReachTarget\(\)"):
        register_task(type(find_task("reach_target")))


def test_mistakes_in_a_tasks_bodies_and_waypoints_are_explained(monkeypatch):
    task, config = find_task("reach_target"), EnvConfig(task="reach_target", camera_resolution=(8, 8))
    monkeypatch.setattr(task, "waypoints", lambda world: [pointing_down((0.3, 0, 1))[:7]])
    with pytest.raises(ArmkitError, match="gripper open"):
        create_env(config).demonstrate(seed=0)
    monkeypatch.setattr(task, "bodies", '<body><geom type="cube"/></body>')
    with pytest.raises(ArmkitError, match=r"(?s)bodies of task 'reach_target'.*cube"):
        create_env(config)
