"""Installs are built from a copy of the tree and borrow the dependencies at hand, so nothing is fetched."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from tests.runners.toy import read_rows

ROOT = Path(__file__).resolve().parents[2]
LINKS = sorted(path.name for path in (ROOT / "armkit").iterdir() if path.is_symlink())
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def call(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package_files(root):
    """The content of each source file, by the path that it has once installed."""
    files = {f"armkit/{path.name}": path for path in (root / "armkit").iterdir()}
    files |= {
        f"armkit/{p.relative_to(root).as_posix()}": p for name in LINKS for p in (root / name).rglob("*")
    }
    return {
        name: path.read_bytes()
        for name, path in files.items()
        if path.is_file() and "__pycache__" not in name and not path.name.startswith(".")
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("armkit", *LINKS):
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", *OFFLINE, source, cwd=out)
    return next(out.glob("armkit-*.whl"))


@pytest.fixture
def git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*settings, "commit", "-m", "Copy"]):
        call("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def test_the_wheel_equals_the_source_tree(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}
    expected = package_files(source)
    assert packed.keys() == expected.keys(), "list new folders and data files under [tool.setuptools]"
    assert packed == expected


def install(package, tmp_path):
    """Into a new environment. Returns its folder of programs."""
    prefix = tmp_path / "environment"
    venv.create(prefix, symlinks=True)
    python = prefix / "bin" / "python"
    # The .pth files of a folder that is added this way are not read, so the editable install stays unseen.
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    call(python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, package, cwd=tmp_path)

    where = call(python, "-c", "import armkit.conf; print(armkit.conf.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(site)
    return python.parent


def test_an_install_from_git_trains_outside_the_checkout(tmp_path, git_url, tiny):
    call(
        install(git_url, tmp_path) / "armkit",
        "train",
        *tiny,
        cwd=tmp_path,
        ARMKIT_CACHE=str(tmp_path / "cache"),
    )
    result = json.loads((tmp_path / "runs/reach_target/ARM-fast-mujoco/seed0/result.json").read_text())
    assert len(result["episodes"]) == 2


def test_the_tutorial_runs_from_the_wheel_in_an_empty_folder(tmp_path, wheel):
    (folder := tmp_path / "empty").mkdir()
    python, script = install(wheel, tmp_path) / "python", Path(__file__).with_name("follow_tutorial.py")
    printed = call(
        python, script, ROOT / "docs" / "tutorial.md", cwd=folder, ARMKIT_CACHE=str(tmp_path / "cache")
    )
    assert "No mistake was found in robot.py" in printed and "not trained on" in printed
    assert list(folder.glob("runs/*/BC-fast-none/seed0/evaluations/*/predictions/demo2.png"))
    verdicts = {row["seeds"]: row["verdict"] for row in read_rows(folder / "paper/pick_up_cup-paired.csv")}
    assert verdicts["3"] == "no clear difference"
    for table in (
        "pick_up_cup-errors",
        "pick_up_cup-failures",
        "pick_up_cup-evaluations",
        "reach_target-goals",
    ):
        assert read_rows(folder / "paper" / f"{table}.csv")


def test_the_declared_dependencies_are_the_ones_that_are_imported():
    imported = set()
    for name, content in package_files(ROOT).items():
        for node in ast.walk(ast.parse(content)) if name.endswith(".py") else []:
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    # TensorBoard is reached through torch.utils, and the others are extras.
    imported = (
        (imported | {"tensorboard"})
        - sys.stdlib_module_names
        - {"armkit", "metaworld", "pyrep", "ray", "rlbench", "robosuite", "submitit", "wandb", "yarr"}
        - {"huggingface_hub", "sentence_transformers", "transformers"}
        - {"h5py", "pyarrow", "pytransform3d", "rosbags"}
    )
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    providers = metadata.packages_distributions()
    offered = {module: {name.lower() for name in providers[module]} & declared for module in imported}
    assert [module for module, names in offered.items() if not names] == []
    assert set().union(*offered.values()) == declared
