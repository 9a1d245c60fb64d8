"""The published baselines, SAC and TD3: whole images, no attention, and no cloning."""

from typing import Any

from armkit.agents.baselines.config import SacConfig, Td3Config
from armkit.agents.methods import Method
from armkit.agents.protocol import Agent

METHODS = ("SAC", "TD3")


# Torch is loaded only once an agent is built.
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
