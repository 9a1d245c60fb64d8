"""SAC and TD3 as `Method` records. Torch is loaded only when an agent is built."""

from typing import Any

from armkit.agents.baselines.config import SacConfig, Td3Config
from armkit.agents.methods import Method
from armkit.agents.protocol import Agent


def _build_sac(*arguments: Any) -> Agent:
    from armkit.agents.baselines.sac import SacLearner, SacPolicy
    from armkit.agents.common.policy_agent import build_agent

    return build_agent(SacPolicy, SacLearner, *arguments)


def _build_td3(*arguments: Any) -> Agent:
    from armkit.agents.baselines.td3 import Td3Learner, Td3Policy
    from armkit.agents.common.policy_agent import build_agent

    return build_agent(Td3Policy, Td3Learner, *arguments)


SAC = Method(name="SAC", config_type=SacConfig, architecture_version=1, build=_build_sac, takes_goals=True)
TD3 = Method(name="TD3", config_type=Td3Config, architecture_version=1, build=_build_td3, takes_goals=True)
