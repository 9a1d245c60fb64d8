"""What CoppeliaSim needs, checked before it starts: once it has, a missing piece aborts the process."""

import importlib.util
import inspect
import os
import shutil
import sys
from importlib import metadata
from pathlib import Path
from typing import Literal

from armkit.envs.backends import Finding
from armkit.envs.coppelia.display import display_problem
from armkit.envs.coppelia.qt import missing_libraries, qt_variables
from armkit.helpers.errors import ArmkitError

_LIBRARY = "libcoppeliaSim.so"
_INSTALL = "Install it as docs/backends.md shows."
_DESKTOP_OPENCV = ("opencv-python", "opencv-contrib-python")
Fork = Literal["master", "PerAct"]


def require_coppelia() -> Fork:
    """The installed RLBench, or an error that lists all that is missing."""
    if problems := [finding for finding in check_coppelia() if not finding.ok]:
        listing = "".join(f"\n  {finding.name} {finding.detail}" for finding in problems)
        raise ArmkitError(
            f"rlbench.backend=coppelia cannot start:{listing}\n"
            "Or use rlbench.backend=none to learn from stored demos alone, "
            "and `armkit eval --demos DIR` to score weights on them."
        )
    return identify_fork()


def check_coppelia() -> list[Finding]:
    if sys.platform != "linux":
        return [Finding("CoppeliaSim", False, f"can be driven only on Linux, not on {sys.platform}.")]
    root = _root()
    library_path = _leads_to_root("LD_LIBRARY_PATH", "$LD_LIBRARY_PATH:$COPPELIASIM_ROOT")
    pyrep = _package("PyRep")
    rlbench = _package("RLBench")
    return [
        root,
        library_path,
        _leads_to_root("QT_QPA_PLATFORM_PLUGIN_PATH", "$COPPELIASIM_ROOT"),
        *(_qt(Path(root.detail)) if root.ok and library_path.ok else []),
        _opencv(),
        _display(root.ok),
        pyrep,
        *([_add_on(Path(root.detail))] if root.ok and pyrep.ok else []),
        _imported(rlbench) if pyrep.ok and rlbench.ok else rlbench,
    ]


def _root() -> Finding:
    name = "COPPELIASIM_ROOT"
    root = os.environ.get(name)
    if not root:
        return Finding(name, False, "is not set. Unpack CoppeliaSim 4.1.0 and set it to that folder.")
    if not os.access(Path(root) / _LIBRARY, os.R_OK):
        return Finding(
            name, False, f"is {root}, which has no {_LIBRARY}. Set it to CoppeliaSim 4.1.0's folder."
        )
    return Finding(name, True, root)


def _leads_to_root(name: str, value: str) -> Finding:
    root = os.environ.get("COPPELIASIM_ROOT")
    folders = [os.path.realpath(folder) for folder in os.environ.get(name, "").split(os.pathsep) if folder]
    if root and os.path.realpath(root) in folders:
        return Finding(name, True, "has CoppeliaSim's folder")
    return Finding(name, False, f"lacks CoppeliaSim's folder. Run `export {name}={value}`.")


def _qt(root: Path) -> list[Finding]:
    findings = [
        Finding(name, True, value if os.environ.get(name) == value else f"will be set to {value}")
        for name, value in qt_variables().items()
    ]
    if missing := ", ".join(missing_libraries(root)):
        fix = (
            "Install their packages; a server usually lacks `apt install libdbus-1-3 libfontconfig1 libgl1`."
        )
        return [*findings, Finding("Qt", False, f"cannot load {missing}. {fix}")]
    return [*findings, Finding("Qt", True, "no library was found missing")]


def _add_on(root: Path) -> Finding:
    """Without it every path that is not a straight line fails."""
    name = "PyRep's add-on"
    if found := next(root.glob("*AddOnScript?PyRep.lua"), None):
        return Finding(name, True, str(found))
    fix = "Copy pyrep/backend/simAddOnScript_PyRep.lua there from PyRep's repository."
    return Finding(name, False, f"is not in {root}. {fix}")


def _opencv() -> Finding:
    for name in _DESKTOP_OPENCV:
        if any(metadata.distributions(name=name)):
            return Finding(
                "OpenCV",
                False,
                f"is {name}, whose Qt clashes with CoppeliaSim's. Run `pip uninstall {name}`, "
                "then `pip install --force-reinstall --no-deps opencv-python-headless`.",
            )
    return Finding("OpenCV", True, "brings no Qt of its own")


def _display(installed: bool) -> Finding:
    display = os.environ.get("DISPLAY")
    # Without CoppeliaSim, there is no reason to connect to the X server.
    problem = display_problem() if installed or not display else None
    if not problem:
        return Finding("DISPLAY", True, f"{display}" if installed else f"{display}, not tried")
    if xvfb := shutil.which("Xvfb"):
        return Finding("DISPLAY", True, f"{problem.removeprefix('is ')}, so {xvfb} will be started")
    return Finding("DISPLAY", False, f"{problem}, and there is no Xvfb. Set it, or `apt install xvfb`.")


def _package(name: str) -> Finding:
    module = name.lower()
    spec = importlib.util.find_spec(module)
    # A spec with no origin is a mere folder of that name, such as a checkout in the working directory.
    if spec is None or spec.origin is None:
        return Finding(name, False, f"is not installed. {_INSTALL}")
    folder = Path(spec.origin).parent
    if not (folder / "backend").is_dir():
        return Finding(
            name,
            False,
            f"is not installed: {spec.origin} is an unrelated project of the same name, as PyPI's pyrep is. "
            f"Run `pip uninstall {module}`. {_INSTALL}",
        )
    return Finding(name, True, str(folder))


def _imported(package: Finding) -> Finding:
    try:
        return Finding(package.name, True, f"{identify_fork()}, in {package.detail}")
    except ArmkitError as error:
        return Finding(package.name, False, str(error))
    except Exception as error:  # Importing runs other people's code, which may raise anything.
        editable = getattr(error, "name", None) == "rlbench.action_modes"
        fix = (
            "PerAct's fork works only when installed with `pip install --editable`." if editable else _INSTALL
        )
        return Finding(package.name, False, f"cannot be imported ({type(error).__name__}: {error}). {fix}")


def identify_fork() -> Fork:
    """The installed RLBench, by its content: most call themselves 1.2.0. Others are refused by name."""
    import rlbench.action_modes
    from rlbench.backend import const
    from rlbench.environment import Environment
    from rlbench.observation_config import ObservationConfig

    # The two-arm forks descend from PerAct's, so they are looked for first.
    if not hasattr(rlbench.action_modes, "__path__"):
        other = "version 1.1 or earlier"
    elif "camera_configs" in inspect.signature(ObservationConfig).parameters:
        other = "the bimanual fork (PerAct2)"
    elif importlib.util.find_spec("rlbench.backend.observation_two_robots"):
        other = "VoxAct-B's two-arm fork"
    elif hasattr(const, "VARIATIONS_ALL_FOLDER"):
        return "PerAct"
    elif "arm_max_velocity" in inspect.signature(Environment).parameters:
        return "master"
    else:
        other = "an early 1.2, or a fork of it"
    raise ArmkitError(f"is {other}, which armkit cannot drive. Install master or PerAct's fork.")
