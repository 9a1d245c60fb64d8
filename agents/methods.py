"""Finds methods by name: the folders here with a `method.py`, installed plug-ins, and registered ones."""

import functools
import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import torch

from armkit.agents.compute import Compute
from armkit.agents.config import MethodConfig
from armkit.agents.protocol import Agent, AgentSpec
from armkit.helpers.errors import ArmkitError, unknown_choice

ENTRY_POINT_GROUP = "armkit.methods"
_PUBLISHED_ELSEWHERE = ("SAC", "TD3", "DAC", "LPR")


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    config_type: type[MethodConfig]
    architecture_version: int
    """Saved with the weights; it rises when the same config would build other networks."""
    build: Callable[[Any, AgentSpec, torch.device, int, Compute], Agent]
    """Takes the config, the spec, the device, a seed and how to compute."""
    acts_with_weights_of: tuple[str, ...] = ()
    """Other methods whose checkpoints `armkit eval --method` may score as this one."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w+", self.name):
            raise ArmkitError(
                f"Name the method with letters, digits and underscores only, not '{self.name}'."
            )


def find_method(name: str) -> Method:
    """The method of that name, in any case."""
    key = name.upper()
    if key in _loaders():
        method = _loaders()[key]()
        if method.name.upper() != key:
            raise ArmkitError(
                f"The method offered as '{name}' calls itself '{method.name}'. Make the names agree."
            )
        return method
    if key in _PUBLISHED_ELSEWHERE:
        names = ", ".join(sorted(_loaders()))
        raise ArmkitError(f"{key} is in the published ARM code but not in armkit. Available: {names}.")
    raise unknown_choice("method", name, _loaders())


def register_method(method: Method) -> None:
    """Offer a method in this process, to `method=` and to checkpoints that name it."""
    if method.name.upper() in _loaders():
        raise ArmkitError(f"There is already a method '{method.name}'. Give the new one another name.")
    _loaders()[method.name.upper()] = lambda: method


def create_agent(
    config: MethodConfig,
    spec: AgentSpec,
    *,
    device: torch.device | str = "cpu",
    seed: int = 0,
    compute: Compute | None = None,
) -> Agent:
    """A new agent whose weights and noise depend only on `seed`. Torch's global generator is left alone."""
    method = find_method(config.name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return method.build(config, spec, torch.device(device), seed, compute or Compute())


@functools.cache
def _loaders() -> dict[str, Callable[[], Method]]:
    """By name in capitals. Listing imports no method, so a broken one cannot take the others with it."""
    loaders: dict[str, Callable[[], Method]] = {
        entry.name.upper(): entry.load for entry in entry_points(group=ENTRY_POINT_GROUP)
    }
    for path in Path(__file__).parent.glob("*/method.py"):
        loaders[path.parent.name.upper()] = functools.partial(_built_in, path.parent.name)
    return loaders


def _built_in(folder: str) -> Method:
    return importlib.import_module(f"armkit.agents.{folder}.method").METHOD
