"""A new backend is nothing but its record."""

from dataclasses import dataclass, replace

import pytest

import armkit
from armkit.cli import main
from armkit.envs.backends import Backend, all_backends, find_backend
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import StepResult
from armkit.envs.recording import cached_demos
from tests.envs.coppelia.conftest import install  # noqa: F401
from tests.runners.toy import ToyEnv, overrides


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
