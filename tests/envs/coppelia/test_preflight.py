import json
import os
import shutil
import subprocess
import sys

import pytest

from armkit.cli import main
from armkit.envs.backends import Finding
from armkit.envs.coppelia.preflight import check_coppelia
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
        ({"../CoppeliaSim/simAddOnScript_PyRep.lua": None}, "add-on is not in.*simAddOnScript_PyRep.lua"),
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
        "rlbench.backend=metaworld": False,
        "rlbench.backend=robosuite": False,
        "framework.runner=yarr": False,
    }
    monkeypatch.delenv("COPPELIASIM_ROOT")
    monkeypatch.setitem(sys.modules, "armkit.envs.simulator.env", None)
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    for words in ("FIX MuJoCo", "FIX COPPELIASIM_ROOT is not set", "RLBench: PerAct", "unrelated project"):
        assert words in text


@pytest.mark.parametrize(
    ("given", "used"), [(None, "xcb"), ("offscreen", "xcb"), ("wayland", "xcb"), ("eglfs", "eglfs")]
)
def test_qts_variables_are_set_for_the_user(install, make_env, monkeypatch, caplog, given, used):
    install()
    monkeypatch.setenv("QT_QPA_PLATFORM", given) if given else monkeypatch.delenv("QT_QPA_PLATFORM")
    monkeypatch.setenv("QT_PLUGIN_PATH", "/their/plugins")
    plugins = f"/their/plugins:{os.environ['COPPELIASIM_ROOT']}"
    assert Finding("QT_PLUGIN_PATH", True, f"will be set to {plugins}") in check_coppelia()
    env = make_env()
    for _ in range(2):
        assert env.reset(seed=0)["front_rgb"].any()
        env.close()
    assert (os.environ["QT_QPA_PLATFORM"], os.environ["QT_PLUGIN_PATH"]) == (used, plugins)
    assert ("cannot render" in caplog.text) == (given not in (None, used))


@pytest.mark.skipif(not (shutil.which("cc") and shutil.which("ldd")), reason="needs a C compiler and ldd")
def test_a_library_that_qt_lacks_is_named(install, make_env, tmp_path):
    install()
    root = tmp_path / "CoppeliaSim"
    (root / "platforms").mkdir()
    build = ["cc", "-shared", "-xc", os.devnull, "-L.", "-Wl,--no-as-needed", "-o"]
    subprocess.run([*build, "libneeded.so"], cwd=root, check=True)
    subprocess.run([*build, "platforms/libqxcb.so", "-lneeded"], cwd=root, check=True)
    make_env()
    (root / "libneeded.so").unlink()
    with pytest.raises(ArmkitError, match=r"Qt cannot load libneeded\.so.*libdbus-1-3 libfontconfig1"):
        make_env()
