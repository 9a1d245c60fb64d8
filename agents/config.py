"""The settings that every method has."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
