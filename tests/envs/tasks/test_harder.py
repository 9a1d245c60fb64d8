"""The six harder tasks: their scenes, their episode lengths, and users' tasks of the same names."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import armkit
from armkit.conf.compose import compose_config
from armkit.conf.plan import plan_jobs
from armkit.envs import tasks
from armkit.envs.backends import check_demos
from armkit.envs.config import EnvConfig
from armkit.envs.recording import cached_demos
from armkit.envs.user_code import UserCode, load
from armkit.helpers.formats import RUN_CONFIG, RUN_INFO
from armkit.runners.train.provenance import check_same_environment
from tests.envs.tasks.test_rules import moved, start, succeeds

FROZEN = json.loads(Path(__file__).with_name("seed7.json").read_text())
RELEASED_RUN = Path(__file__).parents[2] / "release/stored/v10/run"
OWN_TOWER = """
from armkit.envs.tasks.reach_target import TASK as REACH

class Own:
    name, version, descriptions, bodies = "tower", 1, ("reach",), REACH.bodies
    arrange, waypoints, success = REACH.arrange, REACH.waypoints, REACH.success

TASK = Own()
"""


@pytest.mark.parametrize("task", FROZEN)
def test_a_seed_keeps_its_scene_and_its_expert(task):
    env, waypoints = start(task, seed=7)
    model = env.world.model
    of_task = model.body_rootid[model.geom_bodyid] > model.body("base").id
    assert_allclose(env.world.data.geom_xpos[of_task], FROZEN[task]["geoms"], atol=1e-5)
    assert_allclose(waypoints, FROZEN[task]["waypoints"], atol=1e-5)


@pytest.mark.parametrize(("task", "by"), [("between", 0.03), ("either_side", 0.03), ("socket_fit", 0.008)])
def test_a_near_miss_does_not_count(task, by):
    env, (*pick, above, down) = start(task)
    assert not succeeds(env, *pick, moved(above, (by, 0, 0)), moved(down, (by, 0, 0)))


@pytest.mark.parametrize("presses", [0, 1, 2, 3])
def test_only_two_presses_count_however_often_success_is_asked(presses):
    env, (hover, press, *_, rest) = start("press_twice")
    env.record(lambda frame: env.succeeded())
    env.video_frame = lambda: None
    assert succeeds(env, hover, *[press, press, hover] * presses, rest) == (presses == 2)
    env.reset(seed=0)
    assert succeeds(env, *env.expert_actions())


@pytest.mark.parametrize("seed", range(4))
def test_no_observation_tells_the_count_of_presses(seed):
    env, waypoints = start("press_twice", seed, side=64)
    first, *later = [env.step(action).observation for action in waypoints][::2]
    for seen in later:
        for key in ("gripper_pose", "joint_positions", "gripper_joint_positions", "gripper_open"):
            assert_allclose(seen[key], first[key], atol=1e-3)
        assert (np.abs(seen["front_rgb"].astype(int) - first["front_rgb"]).max(axis=0) > 20).sum() <= 2


@pytest.mark.parametrize(
    ("words", "length"),
    [
        ("rlbench.task=tower", 24),
        ("rlbench.task=tower rlbench.episode_length=10", 10),
        ("rlbench.task=between", 10),
        ("rlbench.tasks=[reach_target,press_twice]", 12),
    ],
)
def test_a_task_sets_the_episode_length_unless_it_is_typed(words, length):
    assert compose_config(words.split()).rlbench.episode_length == length


@pytest.mark.parametrize(
    ("options", "steps"), [({}, 24), ({"max_episode_steps": 10}, 10), ({"episode_length": 3}, 3)]
)
def test_gymnasium_takes_the_tasks_episode_length(options, steps):
    made = gymnasium.make("armkit/tower-v0", resolution=(8, 8), **options)
    for env in (made, gymnasium.make(made.spec)):
        wait = np.append(env.reset(seed=0)[0]["gripper_pose"], 1)
        assert next(step for step in range(1, 30) if env.step(wait)[3]) == steps


@pytest.fixture
def own_tower(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "REGISTERED", set())
    (file := tmp_path / "own_tower.py").write_text(OWN_TOWER)
    yield str(file)
    tasks._loaders.cache_clear()


@pytest.mark.parametrize("way", ["file", "registered", "installed"])
def test_a_users_task_of_the_same_name_wins_and_keeps_its_own_demos(way, own_tower, tmp_path, monkeypatch):
    small, built_in = EnvConfig(task="tower", demos=1, camera_resolution=(8, 8)), UserCode().backend("mujoco")
    ours = armkit.load_demos(cached_demos(small, seed=0))
    with monkeypatch.context() as patch:
        if way == "registered":
            armkit.register_task(load(own_tower, ("TASK",)))
        elif way == "installed":
            (info := tmp_path / "own-1.dist-info").mkdir()
            (info / "METADATA").write_text("Name: own\nVersion: 1\n")
            (info / "entry_points.txt").write_text("[armkit.tasks]\ntower = own_tower:TASK\n")
            patch.syspath_prepend(tmp_path)
            tasks._loaders.cache_clear()
        config = compose_config([f"rlbench.task={own_tower if way == 'file' else 'tower'}"])
        assert config.rlbench.episode_length == 10
        theirs = armkit.load_demos(cached_demos(small, seed=0, backend=config.backend))
        assert len(theirs[0]) < len(ours[0]) / 4
        with pytest.raises(armkit.ArmkitError, match="version 1001 of tower"):
            check_demos(small, ours, config.backend)
    tasks._loaders.cache_clear()
    with pytest.raises(armkit.ArmkitError, match="tower of your own"):
        check_demos(small, theirs, built_in)


def released_run(folder, **rlbench):
    run = shutil.copytree(RELEASED_RUN, folder, symlinks=True)
    config = RUN_CONFIG.read(run)
    RUN_CONFIG.write(run, config | {"rlbench": config["rlbench"] | rlbench})
    return run


def test_a_released_run_of_a_users_tower_does_not_go_on_in_the_built_in_one(own_tower, tmp_path):
    run = released_run(tmp_path / "run", task="tower")
    check_same_environment(run, compose_config([f"rlbench.task={own_tower}"]))
    with pytest.raises(armkit.ArmkitError, match="Name your task's file again"):
        check_same_environment(run, compose_config(["rlbench.task=tower"]))


@pytest.mark.parametrize(("names", "recorded"), [(tasks.RESERVED, False), (tasks.RESERVED[:5], True)])
@pytest.mark.parametrize("in_place", [False, True])
def test_all_keeps_the_meaning_that_it_had_when_a_run_began(names, recorded, in_place, tmp_path):
    names, folder = list(names), tmp_path / f"{len(names)}_tasks/ARM-fast-mujoco/seed0"
    run = released_run(folder, task=names[0], tasks=names, goals=True, demo_path=None)
    if recorded:
        RUN_INFO.write(run, RUN_INFO.read(run) | {"all_tasks": names})
    words = ["rlbench.tasks=all", "framework.resume=true"] + [f"framework.logdir={tmp_path}"] * (not in_place)
    (job,) = plan_jobs(words, config_file=run if in_place else None)
    assert job.runs() == [run] and list(job.config.rlbench.tasks) == names
    assert job.config.rlbench.episode_length == 2
