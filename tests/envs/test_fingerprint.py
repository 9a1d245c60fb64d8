import functools
import runpy
import sys

import gymnasium
import pytest

from armkit.envs.config import EnvConfig
from armkit.envs.identity import EnvIdentity
from armkit.envs.user_code import UserCode, load

TASK = """
import json, pathlib
from lab_sizes import HEIGHT
RADIUS = json.loads(pathlib.Path(__file__).with_name("radius.json").read_text())
class Touch:
    name, version, descriptions, bodies = "touch", 1, ("touch it",), ""
    def arrange(self, world, rng): return HEIGHT
    def waypoints(self, world):
        import lab_parts.hand
    def success(self, world): return world.distance < 0.02
TASK = Touch()
"""
FILES = {
    "touch.py": TASK,
    "radius.json": "0.1",
    "lab_sizes.py": "from lab_table import TOP\nHEIGHT = TOP + 0.05",
    "lab_table.py": "TOP = 0.75",
    "lab_parts/__init__.py": "",
    "lab_parts/hand.py": "from . import finger",
    "lab_parts/finger.py": "LENGTH = 3",
    "lab_notes.py": "UNUSED = 1",
}
ROBOT = """
ADDRESS = "left"
config = ["framework.start_seed=0"]
class Robot:
    address = ADDRESS
def make_env(config): return Robot(config)
if __name__ == "__main__":
    print(make_env, config)
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, text in (FILES | {"robot.py": ROBOT}).items():
        (path := tmp_path / "lab" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    yield tmp_path / "lab"
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def version(lab):
    return EnvIdentity.of(UserCode(task=str(lab / "touch.py")), EnvConfig(task="touch")).task_version


def robot(env):
    identity = EnvIdentity.of(UserCode(env), EnvConfig())
    return identity.name, identity.digest


@pytest.mark.parametrize(
    ("file", "old", "new", "changes"),
    [
        ("touch.py", "0.02", "0.6", True),
        ("lab_table.py", "0.75", "1.0", True),
        ("lab_parts/finger.py", "3", "4", True),
        ("touch.py", "class Touch:", '# A note.\n\nclass   Touch:\n    """Words."""', False),
        ("lab_table.py", "0.75", "0.750  # Metres.\nif __name__ == '__main__': print(TOP)", False),
        ("lab_notes.py", "1", "2", False),
    ],
)
def test_a_task_follows_its_code_and_that_of_its_imports(lab, file, old, new, changes):
    before = version(lab)
    edit(lab / file, old, new)
    assert (version(lab) != before) == changes


def test_a_task_may_move_and_follows_the_numbers_that_it_read(lab):
    before = version(lab)
    moved = lab.rename(lab.with_name("moved"))
    for name in ("lab_sizes", "lab_table"):  # As in a new process.
        del sys.modules[name]
    sys.path.remove(str(lab))
    assert version(moved) == before
    edit(moved / "radius.json", "0.1", "0.2")
    edit(moved / "touch.py", "class", "\nclass")
    assert version(moved) != before


def test_an_edited_import_is_loaded_again(lab):
    version(lab)
    edit(lab / "lab_table.py", "0.75", "1.0")
    version(lab)
    assert load(f"{lab}/touch.py", ("TASK",)).arrange(None, None) == 1.05


def test_a_robot_follows_the_code_that_it_uses_and_not_the_rest_of_its_script(lab):
    file = lab / "robot.py"
    before = robot(str(file))
    assert before[0] == "robot" and robot(f"{file}:make_env") == before
    assert robot(load(str(file), ("make_env",))) == before
    edit(file, "start_seed=0", "start_seed=1")
    assert robot(str(file)) == before
    edit(file, "left", "right")
    assert robot(str(file)) != before


def test_environments_given_in_python_are_told_apart(lab):
    def at(address):
        return lambda config: address

    made = [
        *(at("left"), at("right"), functools.partial(at, 1), functools.partial(at, 2)),
        lambda config: 1,
        lambda config: 2,
        *(gymnasium.make(f"armkit/{task}-v0") for task in ("reach_target", "push_button")),
        runpy.run_path(str(lab / "robot.py"))["make_env"],
    ]
    assert len(set(map(robot, made))) == len(made)
    assert robot(at("left")) == robot(made[0])
