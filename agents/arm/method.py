"""ARM and BC as `Method` records. Torch is loaded only when an agent is built."""

from dataclasses import replace
from typing import Any

from armkit.agents.arm.config import ArmConfig, BcConfig
from armkit.agents.arm.fit import check_fit
from armkit.agents.methods import Method
from armkit.agents.protocol import Agent


def _build(*arguments: Any) -> Agent:
    from armkit.agents.arm.agent import build

    return build(*arguments)


ARM = Method(
    name="ARM", config_type=ArmConfig, architecture_version=1, build=_build, takes_goals=True, check=check_fit
)
BC = replace(ARM, name="BC", config_type=BcConfig)
