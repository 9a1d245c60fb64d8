"""Teach a robot arm a task from a few demonstrations.

The public names are listed in `__init__.pyi`. Each is imported on first use, so `import armkit` is instant
and reading demos needs neither torch nor a simulator.
"""

import ast
import importlib
from pathlib import Path

_MODULES = {
    alias.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    for alias in statement.names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'armkit' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
