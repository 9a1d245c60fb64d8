"""BC is ARM with only its cloning losses."""

from dataclasses import dataclass, replace

from armkit.agents.arm import method as arm
from armkit.agents.arm.config import ArmConfig


@dataclass(frozen=True, kw_only=True)
class BcConfig(ArmConfig):
    name: str = "BC"
    learn_from_reward: bool = False
    attention_cloning_weight: float = 1.0
    pose_cloning_weight: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        keys = ("learn_from_reward", "self_imitation")
        self._require("false under method=BC (method=ARM has it)", lambda value: not value, *keys)


METHOD = replace(arm.METHOD, name="BC", config_type=BcConfig)
