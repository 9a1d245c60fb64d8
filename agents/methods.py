"""Finds methods by name: those of the folders here, installed plug-ins, and registered ones."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from armkit import agents
from armkit.agents.common.compute import Compute
from armkit.agents.config import MethodConfig
from armkit.agents.protocol import Agent, AgentSpec
from armkit.helpers.errors import ArmkitError, unknown_choice

if TYPE_CHECKING:
    import torch

ENTRY_POINT_GROUP = "armkit.methods"
_PUBLISHED_ELSEWHERE = ("DAC", "LPR")
_GIVE_WAY = ("SAC", "TD3")
"""Users had methods of these names before armkit did, and theirs win."""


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
    takes_goals: bool = False
    """Whether its agents read `goal`, (batch, `spec.observation.goal_size`), in acting and in updates."""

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
    key = method.name.upper()
    if key in _loaders() and not (key in _GIVE_WAY and key in built_in()):
        raise ArmkitError(f"There is already a method '{method.name}'. Give the new one another name.")
    _loaders()[key] = lambda: method


def create_agent(
    config: MethodConfig,
    spec: AgentSpec,
    *,
    device: torch.device | str = "cpu",
    seed: int = 0,
    compute: Compute | None = None,
) -> Agent:
    """A new agent whose weights and noise depend only on `seed`. Torch's global generator is left alone."""
    import torch

    method, device, compute = find_method(config.name), torch.device(device), compute or Compute()
    if method.name in _GIVE_WAY and method.name in built_in() and not isinstance(config, method.config_type):
        raise ArmkitError(
            f"These settings are of your own {method.name}, and this process has only armkit's. "
            "Offer yours as an entry point, so that every process finds it."
        )
    compute.prepare(device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return method.build(config, spec, device, seed, compute)


def built_in() -> list[str]:
    """The names, in capitals, under which the methods of the folders here are on offer."""
    return [name for name, loader in _own_loaders().items() if _loaders()[name] is loader]


@functools.cache
def _loaders() -> dict[str, Callable[[], Method]]:
    """By name in capitals. Listing imports no plug-in, so a broken one cannot take the others with it."""
    installed = {entry.name.upper(): entry.load for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return installed | _own_loaders() | {name: installed[name] for name in _GIVE_WAY if name in installed}


@functools.cache
def _own_loaders() -> dict[str, Callable[[], Method]]:
    """A folder lists its `METHODS` by name. Each is in its `__init__.py`, or else in its `agent.py`."""
    return {
        name.upper(): functools.partial(
            pkgutil.resolve_name, f"{folder.name}{'' if hasattr(package, name) else '.agent'}:{name}"
        )
        for folder in pkgutil.iter_modules(agents.__path__, "armkit.agents.")
        for package in [importlib.import_module(folder.name)]
        for name in getattr(package, "METHODS", ())
    }
