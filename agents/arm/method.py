"""ARM and BC as `Method` records. Torch is loaded only when an agent is built."""

from dataclasses import replace
from typing import Any

from armkit.agents.arm.config import ArmConfig, BcConfig
from armkit.agents.methods import Method
from armkit.agents.protocol import Agent, AgentSpec
from armkit.helpers.errors import ArmkitError


def check_fit(config: ArmConfig, spec: AgentSpec) -> None:
    shape = spec.observation.image_shape
    if config.pose_network != "object" and (
        config.crop_shape[0] > shape[0] or config.crop_shape[1] > shape[1]
    ):
        raise ArmkitError(
            f"method.crop_shape {list(config.crop_shape)} does not fit in an image {shape[0]} high and "
            f"{shape[1]} wide. Make it smaller, or raise rlbench.camera_resolution."
        )


def _build(*arguments: Any) -> Agent:
    from armkit.agents.arm.agent import build

    return build(*arguments)


ARM = Method(
    name="ARM",
    config_type=ArmConfig,
    architecture_version=1,
    build=_build,
    takes_goals=True,
    check=check_fit,
)
BC = replace(ARM, name="BC", config_type=BcConfig)
