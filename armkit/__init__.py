"""Teach a robot arm a task from a few demonstrations.

The names in `__all__` are the public API. Each is imported on first use, so `import armkit` is instant
and reading demos needs neither torch nor a simulator.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from armkit.agents.arm.attention import QAttentionAgent
    from armkit.agents.arm.config import ArmConfig
    from armkit.agents.arm.pose import NextBestPoseAgent
    from armkit.agents.config import MethodConfig
    from armkit.agents.methods import Method, create_agent, register_method
    from armkit.agents.preprocess import PreprocessAgent
    from armkit.agents.protocol import ActResult, Agent, AgentSpec
    from armkit.api import train
    from armkit.envs.protocol import Env, StepResult
    from armkit.envs.registry import register_task
    from armkit.envs.task import Task
    from armkit.helpers.demo_loading import load_demos
    from armkit.helpers.errors import ArmkitError
    from armkit.helpers.keypoints import KeypointConfig, keypoint_discovery
    from armkit.helpers.observation import ObservationSpec
    from armkit.replay.buffers import PrioritizedReplayBuffer, UniformReplayBuffer
    from armkit.replay.config import ReplayConfig
    from armkit.replay.demos import fill_replay
    from armkit.replay.episode import Episode
    from armkit.replay.factory import create_replay
    from armkit.replay.layout import ReplayElement, ReplayLayout
    from armkit.runners.policy import load_policy

_MODULES = {
    "ActResult": "agents.protocol",
    "Agent": "agents.protocol",
    "AgentSpec": "agents.protocol",
    "ArmConfig": "agents.arm.config",
    "ArmkitError": "helpers.errors",
    "Env": "envs.protocol",
    "Episode": "replay.episode",
    "KeypointConfig": "helpers.keypoints",
    "Method": "agents.methods",
    "MethodConfig": "agents.config",
    "NextBestPoseAgent": "agents.arm.pose",
    "ObservationSpec": "helpers.observation",
    "PreprocessAgent": "agents.preprocess",
    "PrioritizedReplayBuffer": "replay.buffers",
    "QAttentionAgent": "agents.arm.attention",
    "ReplayConfig": "replay.config",
    "ReplayElement": "replay.layout",
    "ReplayLayout": "replay.layout",
    "StepResult": "envs.protocol",
    "Task": "envs.task",
    "UniformReplayBuffer": "replay.buffers",
    "create_agent": "agents.methods",
    "create_replay": "replay.factory",
    "fill_replay": "replay.demos",
    "keypoint_discovery": "helpers.keypoints",
    "load_demos": "helpers.demo_loading",
    "load_policy": "runners.policy",
    "register_method": "agents.methods",
    "register_task": "envs.registry",
    "train": "api",
}

__all__ = [
    "ActResult",
    "Agent",
    "AgentSpec",
    "ArmConfig",
    "ArmkitError",
    "Env",
    "Episode",
    "KeypointConfig",
    "Method",
    "MethodConfig",
    "NextBestPoseAgent",
    "ObservationSpec",
    "PreprocessAgent",
    "PrioritizedReplayBuffer",
    "QAttentionAgent",
    "ReplayConfig",
    "ReplayElement",
    "ReplayLayout",
    "StepResult",
    "Task",
    "UniformReplayBuffer",
    "create_agent",
    "create_replay",
    "fill_replay",
    "keypoint_discovery",
    "load_demos",
    "load_policy",
    "register_method",
    "register_task",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'armkit' has no attribute '{name}'")
    return getattr(importlib.import_module(f"armkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
