"""ARM: Q-attention picks where to look, an actor and critic pick the next pose. BC clones with the same."""

from dataclasses import replace
from typing import Any

from armkit.agents.arm.config import ArmConfig, BcConfig
from armkit.agents.methods import Method
from armkit.agents.protocol import Agent

METHODS = ("ARM", "BC")


# Torch is loaded only once an agent is built.
def _build(*arguments: Any) -> Agent:
    from armkit.agents.arm.agent import build

    return build(*arguments)


ARM = Method(name="ARM", config_type=ArmConfig, architecture_version=1, build=_build, takes_goals=True)
BC = replace(ARM, name="BC", config_type=BcConfig)
