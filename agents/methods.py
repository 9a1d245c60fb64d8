"""Finding a method by name. Each folder here that has a `method.py` with a `METHOD` is one."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from armkit.agents.compute import Compute
from armkit.agents.config import MethodConfig
from armkit.agents.protocol import Agent, AgentSpec
from armkit.helpers.errors import ArmkitError, unknown_choice

_PUBLISHED_ELSEWHERE = ("SAC", "TD3", "DAC", "LPR", "C2FARM", "QTE")


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    config_type: type[MethodConfig]
    architecture_version: int
    """Saved with the weights; it rises when the same config would build other networks."""
    build: Callable[[Any, AgentSpec, torch.device, int, Compute], Agent]
    """Takes the config, the spec, the device, a seed and how to compute."""


def find_method(name: str) -> Method:
    """The method of that name, in any case."""
    folders = sorted(path.parent.name for path in Path(__file__).parent.glob("*/method.py"))
    methods: list[Method] = [importlib.import_module(f"armkit.agents.{f}.method").METHOD for f in folders]
    for method in methods:
        if method.name.upper() == name.upper():
            return method
    names = [method.name for method in methods]
    if name.upper() in _PUBLISHED_ELSEWHERE:
        raise ArmkitError(
            f"{name.upper()} is in the published ARM code but not in armkit. Available: {', '.join(names)}."
        )
    raise unknown_choice("method", name, names)


def create_agent(
    config: MethodConfig,
    spec: AgentSpec,
    *,
    device: torch.device | str = "cpu",
    seed: int = 0,
    compute: Compute | None = None,
) -> Agent:
    """A new agent whose weights and noise depend only on `seed`. Torch's global generator is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return find_method(config.name).build(config, spec, torch.device(device), seed, compute or Compute())
