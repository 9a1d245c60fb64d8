import json
import shutil
import sys

import pytest

from armkit.cli import main
from armkit.helpers.errors import ArmkitError
from tests.envs.coppelia.double import state


def test_all_that_is_missing_is_listed_at_once(install, make_env, monkeypatch, tmp_path):
    install()
    variables = ("COPPELIASIM_ROOT", "LD_LIBRARY_PATH", "QT_QPA_PLATFORM_PLUGIN_PATH", "DISPLAY")
    for name in variables:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "pyrep", None)
    with pytest.raises(ArmkitError) as refusal:
        make_env()
    for words in (*variables, "apt install xvfb", "PyRep is not installed", "rlbench.backend=none"):
        assert words in str(refusal.value)
    assert state.launches == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"../CoppeliaSim/libcoppeliaSim.so": None}, "has no libcoppeliaSim.so"),
        ({"pyrep/backend": None}, "unrelated project.*pip uninstall pyrep"),
        ({"rlbench/__init__.py": "raise ImportError('libGL.so.1: cannot open')"}, "libGL.so.1"),
        ({"rlbench/action_modes": None}, "--editable"),
        ({"rlbench/action_modes": None, "rlbench/action_modes.py": ""}, "1.1 or earlier"),
        ({"rlbench/observation_config.py": "def ObservationConfig(camera_configs): ..."}, "bimanual"),
        ({"rlbench/backend/observation_two_robots.py": ""}, "VoxAct-B"),
        ({"rlbench/backend/const.py": "", "rlbench/environment.py": "class Environment: ..."}, "early 1.2"),
        ({"opencv_python-4.10.dist-info/METADATA": "Name: opencv-python"}, "pip uninstall opencv-python"),
    ],
)
def test_other_installs_are_refused_by_name(install, make_env, changes, message):
    packages = install("PerAct")
    for name, text in changes.items():
        path = packages / name
        if text is not None:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    with pytest.raises(ArmkitError, match=message):
        make_env()


def test_doctor_reports_each_part(install, monkeypatch, capsys):
    packages = install("PerAct")
    (packages / "yarr.py").touch()
    monkeypatch.delitem(sys.modules, "yarr", raising=False)
    assert main(["doctor", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert {name: part["ready"] for name, part in document["parts"].items()} == {
        "devices": True,
        "rlbench.backend=mujoco": True,
        "rlbench.backend=coppelia": True,
        "framework.runner=yarr": False,
    }
    monkeypatch.delenv("COPPELIASIM_ROOT")
    monkeypatch.setitem(sys.modules, "armkit.envs.simulator.env", None)
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    for words in ("FIX MuJoCo", "FIX COPPELIASIM_ROOT is not set", "RLBench: PerAct", "unrelated project"):
        assert words in text
