import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from armkit.cli import main
from armkit.envs.coppelia import session
from armkit.helpers.errors import ArmkitError
from tests.envs.coppelia.double import state

ROOT = Path(__file__).resolve().parents[3]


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


def test_a_display_that_is_set_is_kept(monkeypatch, tmp_path):
    monkeypatch.setenv("DISPLAY", "never opened")
    monkeypatch.setenv("PATH", str(tmp_path))
    session.ensure_display()
    assert os.environ["DISPLAY"] == "never opened"


@pytest.mark.parametrize(
    ("script", "message"), [("echo no GLX here >&2", "no GLX here"), ("exec sleep 60", "no answer")]
)
def test_an_xvfb_that_does_not_start_is_explained(monkeypatch, tmp_path, script, message):
    (tmp_path / "Xvfb").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "Xvfb").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr(session, "XVFB_START_SECONDS", 1.0)
    with pytest.raises(ArmkitError, match=message):
        session.ensure_display()
    assert "DISPLAY" not in os.environ


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="Xvfb is not installed")
def test_xvfb_is_started_and_does_not_outlive_a_killed_run():
    program = (
        "import os; from armkit.envs.coppelia.session import ensure_display; "
        "ensure_display(); print(os.environ['DISPLAY'], flush=True); input()"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    with subprocess.Popen(
        [sys.executable, "-c", program], env=os.environ | {"DISPLAY": ""}, **options
    ) as run:
        socket = Path("/tmp/.X11-unix") / run.stdout.readline().strip().replace(":", "X")
        assert socket.is_socket()
        run.kill()
    deadline = time.monotonic() + 30
    while socket.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not socket.exists()
