"""Teach a robot arm a task from a few demonstrations.

The names in `__all__` are the public API. Each is imported on first use, so `import armkit` is instant
and reading demos needs neither torch nor a simulator.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from armkit.agents.methods import create_agent
    from armkit.agents.protocol import Agent, AgentSpec
    from armkit.api import train
    from armkit.envs.protocol import Env
    from armkit.helpers.demo_loading import load_demos
    from armkit.helpers.errors import ArmkitError
    from armkit.helpers.keypoints import KeypointConfig, keypoint_discovery
    from armkit.replay.config import ReplayConfig
    from armkit.replay.demos import fill_replay
    from armkit.replay.factory import create_replay
    from armkit.runners.policy import load_policy

_MODULES = {
    "Agent": "agents.protocol",
    "AgentSpec": "agents.protocol",
    "ArmkitError": "helpers.errors",
    "Env": "envs.protocol",
    "KeypointConfig": "helpers.keypoints",
    "ReplayConfig": "replay.config",
    "create_agent": "agents.methods",
    "create_replay": "replay.factory",
    "fill_replay": "replay.demos",
    "keypoint_discovery": "helpers.keypoints",
    "load_demos": "helpers.demo_loading",
    "load_policy": "runners.policy",
    "train": "api",
}

__all__ = [
    "Agent",
    "AgentSpec",
    "ArmkitError",
    "Env",
    "KeypointConfig",
    "ReplayConfig",
    "create_agent",
    "create_replay",
    "fill_replay",
    "keypoint_discovery",
    "load_demos",
    "load_policy",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'armkit' has no attribute '{name}'")
    return getattr(importlib.import_module(f"armkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
