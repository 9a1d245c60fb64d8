"""What CoppeliaSim's own copy of Qt needs in order to render."""

import ctypes
import logging
import os
import re
import shutil
import subprocess
from pathlib import Path

logger = logging.getLogger(__name__)

_CANNOT_RENDER = ("", "offscreen", "minimal", "wayland", "wayland-egl")
"""Platforms with no OpenGL, or that CoppeliaSim has no plug-in for."""
_X_PLUGINS = ("platforms/libqxcb.so", "xcbglintegrations/libqxcb-glx-integration.so")


def qt_variables() -> dict[str, str]:
    """The values that CoppeliaSim is started with. Without its folder, Qt may not find its GLX plug-in."""
    root, platform = os.environ.get("COPPELIASIM_ROOT", ""), os.environ.get("QT_QPA_PLATFORM", "")
    folders = [*os.environ.get("QT_PLUGIN_PATH", "").split(os.pathsep), root]
    return {
        "QT_QPA_PLATFORM": "xcb" if platform.partition(":")[0] in _CANNOT_RENDER else platform,
        "QT_PLUGIN_PATH": os.pathsep.join(dict.fromkeys(filter(None, folders))),
    }


def set_qt_variables() -> None:
    platform = os.environ.get("QT_QPA_PLATFORM")
    os.environ.update(qt_variables())
    if platform and platform != os.environ["QT_QPA_PLATFORM"]:
        logger.warning("CoppeliaSim cannot render with QT_QPA_PLATFORM=%s, so it uses xcb.", platform)


def missing_libraries(root: Path) -> list[str]:
    """Of those that Qt's X plug-ins link to. If one is missing, Qt aborts the process without naming it."""
    plugins = [root / name for name in _X_PLUGINS if (root / name).exists()]
    if not plugins or not shutil.which("ldd") or qt_variables()["QT_QPA_PLATFORM"] != "xcb":
        return []
    listing = subprocess.run(["ldd", *plugins], capture_output=True, text=True, errors="replace").stdout
    return sorted(name for name in set(re.findall(r"(\S+) => not found", listing)) if not _loads(name))


def _loads(library: str) -> bool:
    """Python may search folders that ldd does not, as conda's does."""
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
