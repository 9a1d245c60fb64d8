"""Refusals. These need no YARR."""

import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from armkit.conf.compose import compose_config
from armkit.conf.plan import plan_jobs
from armkit.helpers.errors import ArmkitError
from armkit.runners.yarr import requirements
from tests.runners.toy import train

ROOT = Path(__file__).resolve().parents[3]
RUNNER = "yarr/runners/pytorch_train_runner.py"
PACKAGE = {"yarr/__init__.py": "", "yarr/runners/__init__.py": ""}
PINNED = "def EnvRunner(train_env, num_train_envs, episodes, weightsdir, max_fails, env_device): ..."


def yarr_modules():
    return [name for name in sys.modules if name.partition(".")[0] == "yarr"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes these files the only `yarr` that can be found."""
    site = tmp_path / "site"

    def write(files):
        for name, text in files.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        monkeypatch.syspath_prepend(site)

    hidden = {name: sys.modules.pop(name) for name in yarr_modules()}
    monkeypatch.setattr(requirements, "find_spec", lambda name: PathFinder.find_spec(name, [str(site)]))
    yield write
    for name in yarr_modules():
        del sys.modules[name]
    sys.modules.update(hidden)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "not installed"),
        ({"yarr/notes.txt": ""}, "not installed"),
        ({"yarr/__init__.py": "raise RuntimeError('needs Django')"}, "on PyPI is an unrelated project"),
        ({**PACKAGE, RUNNER: "import absent_dependency"}, "cannot be imported.*absent_dependency"),
        ({**PACKAGE, RUNNER: "def EnvRunner(train_env, rollout_episodes): ..."}, "a fork"),
    ],
)
def test_a_missing_or_wrong_yarr_is_named_before_anything_starts(install, tmp_path, files, cause):
    install(files)
    settings = ["framework.runner=yarr", f"framework.logdir={tmp_path / 'runs'}"]
    for start in (lambda: plan_jobs(settings), lambda: train(compose_config(settings))):
        with pytest.raises(ArmkitError, match=f"{cause}.*pip install '.*{requirements.COMMIT}'"):
            start()
    assert not (tmp_path / "runs").exists()


def test_only_the_main_thread_may_train(install):
    install({**PACKAGE, RUNNER: PINNED})
    requirements.check_requirements()
    with ThreadPoolExecutor() as threads, pytest.raises(ArmkitError, match="main thread"):
        threads.submit(requirements.check_requirements).result()


def test_random_steps_are_refused():
    compose_config(["framework.random_steps=5"])
    with pytest.raises(ArmkitError, match=r"cannot honour framework\.random_steps=5"):
        compose_config(["framework.runner=yarr", "framework.random_steps=5"])


def test_the_extra_and_the_manual_pin_the_commit_that_errors_name():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras["yarr"] == [requirements.REQUIREMENT]
    assert requirements.COMMIT in (ROOT / "docs" / "from-arm.md").read_text()
