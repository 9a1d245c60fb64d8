"""ARM's three agents put together."""

import torch

from armkit.agents.arm.attention import QAttentionAgent
from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.pose import NextBestPoseAgent
from armkit.agents.compute import Compute
from armkit.agents.methods import Method
from armkit.agents.preprocess import PreprocessAgent
from armkit.agents.protocol import Agent, AgentSpec


def _build(config: ArmConfig, spec: AgentSpec, device: torch.device, seed: int, compute: Compute) -> Agent:
    attention = QAttentionAgent(config, spec, device=device, compute=compute)
    pose = NextBestPoseAgent(config, spec, attention=attention, device=device, seed=seed, compute=compute)
    return PreprocessAgent(pose, device=device)


METHOD = Method(name="ARM", config_type=ArmConfig, architecture_version=1, build=_build)
