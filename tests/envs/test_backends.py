"""One contract for every backend, and a new one that is nothing but its record."""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import armkit
from armkit.cli import main
from armkit.conf.compose import compose_config
from armkit.envs.backends import Backend, all_backends, backend_of, check_demos, create_env, find_backend
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import StepResult
from armkit.envs.recording import cached_demos
from armkit.helpers.errors import ArmkitError
from tests.envs.coppelia.conftest import install  # noqa: F401
from tests.runners.toy import ToyEnv, overrides

WITH_ENV = [name for name, backend in all_backends().items() if backend.has_env]


@pytest.fixture(params=WITH_ENV)
def config(request, install):  # noqa: F811
    install()
    return EnvConfig(backend=request.param, task="open_drawer", camera_resolution=(32, 32), demos=1)


def test_a_backend_lists_its_tasks_and_names_a_recipe(config):
    backend = find_backend(config.backend)
    assert config.task in backend.tasks()
    assert compose_config([f"rlbench.backend={backend.name}"]).recipe == backend.recipe


def test_a_backend_records_demos_that_it_knows_for_its_own_and_can_repeat(config):
    backend = find_backend(config.backend)
    (demo,) = armkit.load_demos(cached_demos(config, seed=0))
    assert backend_of(demo.origin) is backend
    check_demos(config, [demo])
    for other in set(WITH_ENV) - {backend.name}:
        with pytest.raises(ArmkitError, match=f"Use rlbench.backend={backend.name}"):
            check_demos(replace(config, backend=other), [demo])
    with closing(create_env(config)) as env:
        start = env.reset_to_demo(demo) if backend.restores_scenes else env.reset(seed=demo.origin.seed)
        assert_allclose(start["front_depth"], demo[0]["front_depth"], atol=1e-4)
        results = [env.step(demo.action(frame)) for frame in armkit.keypoint_discovery(demo)]
    assert [result.success for result in results] == [False] * (len(results) - 1) + [True]
    assert not any(result.truncated or result.invalid for result in results)


def test_a_pose_outside_the_bounds_ends_an_episode_without_success(config):
    with closing(create_env(config)) as env:
        env.reset(seed=0)
        result = env.step(np.array([9.0, 0, 1, 0, 1, 0, 0, 1]))
    assert (result.invalid, result.terminated, result.success) == (True, True, False)


@pytest.fixture
def offer(monkeypatch):
    return lambda backend: monkeypatch.setitem(all_backends(), backend.name, backend)


def test_a_new_setting_reaches_the_recorder_and_the_caches_key(offer, tmp_path, monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class Later(EnvConfig):
        light: float = 1.0

    def make_env(config):
        seen.append(config.light)
        return mujoco.make_env(config)

    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path))
    mujoco, seen = find_backend("mujoco"), []
    offer(replace(mujoco, make_env=make_env))
    configs = [Later(task="reach_target", demos=1, camera_resolution=(8, 8), light=x) for x in (1, 0.5, 1)]
    assert len({cached_demos(config, seed=0) for config in configs}) == 2
    assert seen == [1, 0.5]


def test_a_record_alone_adds_a_backend_and_says_what_it_cannot_do(offer, recorded_demos, tmp_path, capsys):
    offer(Backend(name="bench", title="the bench", make_env=ToyEnv, owns=lambda origin: True))
    offer(replace(find_backend("mujoco"), owns=lambda origin: False))
    words = overrides(recorded_demos, tmp_path)
    run = armkit.train(words)
    assert run.parent.name == "ARM-fast-bench" and (run / "result.json").exists()
    for command, message in (
        (["train", *words, "framework.workers=process"], "one process only. Leave out framework.workers"),
        (["eval", run, "--workers", "2"], "one process only. Leave out --workers"),
        (["eval", run, "--scenes", recorded_demos], "restore a demo's scene; bench cannot"),
        (["train", "rlbench.backend=bench"], "needs stored demos"),
    ):
        assert main(list(map(str, command))) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("reward", "given", "success"),
    [(100, None, True), (0, None, False), (0.3, False, False), (-1, True, True)],
)
def test_success_follows_the_reward_only_where_it_is_not_given(reward, given, success):
    assert StepResult(observation={}, reward=reward, terminated=False, success=given).success is success
