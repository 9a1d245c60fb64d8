"""Getting `torch.compile` ready for a run. Torch itself finds what is missing only at the first update."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from typing import TYPE_CHECKING

from armkit.helpers.errors import ArmkitError

if TYPE_CHECKING:
    import torch

_OLDEST_FOR_TRITON = (7, 0)


def check_compiler(device: torch.device) -> None:
    """Looks where torch and Triton do. A trial compilation would take most of a minute."""
    import torch

    if device.type == "cpu":
        _require_program("C++", "CXX", "clang++" if sys.platform == "darwin" else "g++")
    elif device.type == "cuda":
        if find_spec("triton") is None:
            raise _refusal("Triton on a GPU", "Install a Linux build of torch, which brings it")
        if torch.cuda.get_device_capability(device) < _OLDEST_FOR_TRITON:
            raise _refusal("a GPU of compute capability 7.0 or more", "Choose a newer one")
        _require_program("C", "CC", "gcc", "clang")


def reset_compiler() -> None:
    """Torch keeps earlier agents' graphs, and refuses to compile a function a ninth time."""
    import torch

    torch.compiler.reset()
    if torch.__version__ < "2.9":
        from torch._inductor.codegen.cpp import CppScheduling

        # On a CPU this fusion writes past a buffer, as in a softmax over (B, N, 1). No setting turns it off.
        CppScheduling.can_fuse_vertical_outer_loop = lambda *_: False  # type: ignore[method-assign]


def _require_program(language: str, variable: str, *usual: str) -> None:
    names = [os.environ[variable]] if variable in os.environ else usual
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        need = f"a {language} compiler, and '{names[0]}' was not found"
        raise _refusal(need, f"Install it, name another in {variable}")
    headers = sysconfig.get_path("include", "posix_prefix")
    command = [program, "-E", "-x", language.lower(), f"-I{headers}", "-"]
    if subprocess.run(command, input=b"#include <Python.h>", capture_output=True).returncode:
        raise _refusal(f"Python.h, which {program} cannot read", "Install Python's headers (python3-dev)")


def _refusal(need: str, fix: str) -> ArmkitError:
    return ArmkitError(f"framework.compile needs {need}. {fix}, or set framework.compile=false.")
