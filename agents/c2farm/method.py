"""C2FARM and QTE as `Method` records. Torch is loaded only when an agent is built."""

from dataclasses import replace
from typing import Any

from armkit.agents.c2farm.config import C2farmConfig, QteConfig
from armkit.agents.methods import Method
from armkit.agents.protocol import Agent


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
    check=lambda config, spec: None,
)
QTE = replace(C2FARM, name="QTE", config_type=QteConfig, acts_with_weights_of=("C2FARM",))
