import importlib
import sys
from contextlib import closing, contextmanager

import numpy as np
import pytest

from armkit.envs.backends import create_env
from armkit.envs.config import EnvConfig
from tests.envs.coppelia import double
from tests.envs.coppelia.xserver import XServer
from tests.helpers.demos.synthetic import write_episode


def unload():
    names = [name for name in sys.modules if name.partition(".")[0] in ("rlbench", "pyrep")]
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def serving_x(monkeypatch):
    with closing(XServer()) as server:
        monkeypatch.setenv("DISPLAY", server.display)
        for name in ("QT_QPA_PLATFORM", "QT_PLUGIN_PATH"):  # So that a launch's values are undone.
            monkeypatch.setenv(name, "")
        yield server


@pytest.fixture
def x_server(monkeypatch):
    with serving_x(monkeypatch) as server:
        yield server


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts the double in place of whatever RLBench there is, and returns the folder of its packages."""
    real = unload()
    root, packages = tmp_path / "CoppeliaSim", tmp_path / "packages"
    root.mkdir()
    (root / "libcoppeliaSim.so").touch()
    (root / "simAddOnScript_PyRep.lua").touch()
    for name in ("COPPELIASIM_ROOT", "QT_QPA_PLATFORM_PLUGIN_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, str(root))
    monkeypatch.setenv("ARMKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOUBLE_EPISODE", str(write_episode(tmp_path / "served")))
    monkeypatch.syspath_prepend(packages)
    double.forget()

    def write(fork="master"):
        double.write_packages(packages, fork)
        importlib.invalidate_caches()
        return packages

    with serving_x(monkeypatch):
        yield write
    unload()
    sys.modules.update(real)


@pytest.fixture(params=["master", "PerAct"])
def fork(request, install):
    install(request.param)
    return request.param


@pytest.fixture
def make_env():
    made = []

    def make(**settings):
        usual = {"backend": "coppelia", "task": "open_drawer", "camera_resolution": (32, 32)}
        made.append(create_env(EnvConfig(**usual | settings)))
        return made[-1]

    yield make
    for env in made:
        env.close()


@pytest.fixture
def their_demos(tmp_path):
    """Two demos of variation 2 in PerAct's layout, whose scenes were drawn after seeding with 0 and 1."""
    for index in range(2):
        episode = tmp_path / f"data/open_drawer/all_variations/episodes/episode{index}"
        write_episode(episode, variation=2, random_seed=np.random.RandomState(index).get_state())
    return tmp_path / "data"
