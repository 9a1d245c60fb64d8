"""C2F-ARM put together."""

import torch

from armkit.agents.c2farm.agent import CoarseToFineAgent
from armkit.agents.c2farm.config import C2farmConfig
from armkit.agents.compute import Compute
from armkit.agents.methods import Method
from armkit.agents.preprocess import PreprocessAgent
from armkit.agents.protocol import Agent, AgentSpec


def _build(config: C2farmConfig, spec: AgentSpec, device: torch.device, seed: int, compute: Compute) -> Agent:
    return PreprocessAgent(CoarseToFineAgent(config, spec, device, seed, compute), device=device)


METHOD = Method(
    name="C2FARM",
    config_type=C2farmConfig,
    architecture_version=1,
    build=_build,
    acts_with_weights_of=("QTE",),
)
