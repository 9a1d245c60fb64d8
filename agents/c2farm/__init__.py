"""Coarse-to-fine Q-attention: Q-learning over voxel grids, each zoomed in on the one before."""

from dataclasses import replace
from typing import Any

from armkit.agents.c2farm.config import C2farmConfig, QteConfig
from armkit.agents.methods import Method
from armkit.agents.protocol import Agent

METHODS = ("C2FARM", "QTE")


# Torch is loaded only once an agent is built.
def _build(*arguments: Any) -> Agent:
    from armkit.agents.c2farm.policy import VoxelPolicy
    from armkit.agents.c2farm.q_learning import QLearning
    from armkit.agents.common.policy_agent import build_agent

    return build_agent(VoxelPolicy, QLearning, *arguments)


C2FARM = Method(
    name="C2FARM",
    config_type=C2farmConfig,
    architecture_version=1,
    build=_build,
    acts_with_weights_of=("QTE",),
    takes_goals=True,
)
QTE = replace(C2FARM, name="QTE", config_type=QteConfig, acts_with_weights_of=("C2FARM",))
