"""SAC and TD3 as `Method` records. Torch is loaded only when an agent is built."""

from typing import Any

from armkit.agents.baselines.config import SacConfig, Td3Config
from armkit.agents.methods import Method
from armkit.agents.protocol import Agent


def _build(*arguments: Any) -> Agent:
    from armkit.agents.baselines.agent import build

    return build(*arguments)


SAC = Method(name="SAC", config_type=SacConfig, architecture_version=1, build=_build, takes_goals=True)
TD3 = Method(name="TD3", config_type=Td3Config, architecture_version=1, build=_build, takes_goals=True)
