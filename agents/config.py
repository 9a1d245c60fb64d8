"""The settings that methods share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from armkit.helpers.errors import ArmkitError


@dataclass(frozen=True, kw_only=True)
class MethodConfig:
    name: str
    discount: float = 0.99
    """Per action."""
    include_pose: bool = False
    """Whether proprioception holds the gripper pose."""
    demo_augmentation: bool = True
    """Whether frames between a demo's keypoints start episodes too."""
    demo_augmentation_every_n: int = 10
    """Frames between such starts."""

    def __post_init__(self) -> None:
        self._require("from 0 to 1", lambda value: 0 <= value <= 1, "discount")
        self._require("at least 1", lambda value: value >= 1, "demo_augmentation_every_n")

    def _require(self, rule: str, holds: Callable[[Any], bool], *keys: str) -> None:
        for key in keys:
            if not holds(getattr(self, key)):
                raise ArmkitError(f"method.{key} must be {rule}, not {getattr(self, key)}.")


@dataclass(frozen=True, kw_only=True)
class RecipeConfig(MethodConfig):
    """What `recipe=fast` turns on in every built-in method."""

    self_imitation: bool = False
    """Whether practice that led to success as directly as a demo is cloned too."""
    augment_shift: float = 0.0
    """Metres by which cloud and action are moved together, at most, along each horizontal axis."""
    augment_yaw: float = 0.0
    """Radians by which they are turned together, at most."""
    grad_clip_by: Literal["value", "norm"] = "value"
    lr_decay_updates: int = 0
    """Updates over which learning rates fall to a tenth; 0 keeps them constant."""

    def __post_init__(self) -> None:
        super().__post_init__()
        numbers = [key for key, value in vars(self).items() if isinstance(value, int | float)]
        self._require("0 or more", lambda value: value >= 0, *numbers)

    def lr_scale(self, step: int) -> float:
        return 1.0 - 0.9 * min(step / self.lr_decay_updates, 1.0) if self.lr_decay_updates else 1.0
