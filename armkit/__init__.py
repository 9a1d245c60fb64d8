"""Teach a robot arm a task from a few demonstrations.

The names in `__all__` are the public API. Each is imported on first use, so `import armkit` is instant
and reading demos needs neither torch nor a simulator.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from armkit.agents.arm.agent import NextBestPoseAgent, QAttentionAgent
    from armkit.agents.arm.config import ArmConfig
    from armkit.agents.common.inputs import PreprocessAgent
    from armkit.agents.config import MethodConfig
    from armkit.agents.methods import Method, create_agent, register_method
    from armkit.agents.protocol import ActResult, Agent, AgentSpec
    from armkit.api import train
    from armkit.envs.backends import Backend, Demonstration, Expert
    from armkit.envs.config import EnvConfig
    from armkit.envs.protocol import Env, StepResult
    from armkit.envs.task import Task
    from armkit.envs.tasks import register_task
    from armkit.helpers.demos.keypoints import KeypointConfig, keypoint_discovery
    from armkit.helpers.demos.reading import load_demos
    from armkit.helpers.demos.writing import write_demo
    from armkit.helpers.errors import ArmkitError
    from armkit.helpers.observation import ObservationSpec
    from armkit.replay.buffers import PrioritizedReplayBuffer, UniformReplayBuffer, create_replay
    from armkit.replay.config import ReplayConfig
    from armkit.replay.demos import fill_replay
    from armkit.replay.layout import Episode, ReplayElement, ReplayLayout
    from armkit.runners.evaluate.api import evaluate
    from armkit.runners.policy.acting import load_policy

_MODULES = {
    "ActResult": "agents.protocol",
    "Agent": "agents.protocol",
    "AgentSpec": "agents.protocol",
    "ArmConfig": "agents.arm.config",
    "ArmkitError": "helpers.errors",
    "Backend": "envs.backends",
    "Demonstration": "envs.backends",
    "Env": "envs.protocol",
    "EnvConfig": "envs.config",
    "Episode": "replay.layout",
    "Expert": "envs.backends",
    "KeypointConfig": "helpers.demos.keypoints",
    "Method": "agents.methods",
    "MethodConfig": "agents.config",
    "NextBestPoseAgent": "agents.arm.agent",
    "ObservationSpec": "helpers.observation",
    "PreprocessAgent": "agents.common.inputs",
    "PrioritizedReplayBuffer": "replay.buffers",
    "QAttentionAgent": "agents.arm.agent",
    "ReplayConfig": "replay.config",
    "ReplayElement": "replay.layout",
    "ReplayLayout": "replay.layout",
    "StepResult": "envs.protocol",
    "Task": "envs.task",
    "UniformReplayBuffer": "replay.buffers",
    "create_agent": "agents.methods",
    "create_replay": "replay.buffers",
    "evaluate": "runners.evaluate.api",
    "fill_replay": "replay.demos",
    "keypoint_discovery": "helpers.demos.keypoints",
    "load_demos": "helpers.demos.reading",
    "load_policy": "runners.policy.acting",
    "register_method": "agents.methods",
    "register_task": "envs.tasks",
    "train": "api",
    "write_demo": "helpers.demos.writing",
}

__all__ = [
    "ActResult",
    "Agent",
    "AgentSpec",
    "ArmConfig",
    "ArmkitError",
    "Backend",
    "Demonstration",
    "Env",
    "EnvConfig",
    "Episode",
    "Expert",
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
    "evaluate",
    "fill_replay",
    "keypoint_discovery",
    "load_demos",
    "load_policy",
    "register_method",
    "register_task",
    "train",
    "write_demo",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'armkit' has no attribute '{name}'")
    return getattr(importlib.import_module(f"armkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
