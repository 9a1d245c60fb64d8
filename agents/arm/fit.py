"""Whether ARM's settings fit a task's images. It needs no torch, so a run can ask before it starts."""

from armkit.agents.arm.config import ArmConfig
from armkit.agents.protocol import AgentSpec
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
