"""The settings that the built-in methods share. Like every config, it is read without loading torch."""

from dataclasses import dataclass
from typing import Literal

from armkit.agents.config import MethodConfig
from armkit.helpers.settings import Count, NonNegative

Activation = Literal["relu", "lrelu", "elu", "tanh", "prelu"]
Norm = Literal["batch", "instance", "layer", "group"]
Reach = Literal["demos", "scene"]


@dataclass(frozen=True, kw_only=True)
class RecipeConfig(MethodConfig):
    """What `recipe=fast` turns on in every built-in method."""

    ACTING_SETTINGS = (*MethodConfig.ACTING_SETTINGS, "include_time")

    include_time: bool = True
    """Whether the policy is told how many actions it has taken. Without that it has to look."""
    self_imitation: bool = False
    """Whether practice that led to success is cloned too."""
    augment_looks: bool = False
    """Whether images get other light, another table, clutter and worse depth, at random."""
    augment_misses: bool = False
    """Whether some steps are shown as if after a miss, with the action that recovers from it."""
    augment_shift: NonNegative = 0.0
    """Metres by which cloud and action are moved together, at most, along each horizontal axis."""
    augment_yaw: NonNegative = 0.0
    """Radians by which they are turned together, at most."""
    grad_clip_by: Literal["value", "norm"] = "value"
    lr_decay_updates: Count = 0
    """Updates over which learning rates fall to a tenth; 0 keeps them constant."""

    def is_told_the_time(self) -> bool:
        return self.include_time

    def lr_scale(self, step: int) -> float:
        return 1.0 - 0.9 * min(step / self.lr_decay_updates, 1.0) if self.lr_decay_updates else 1.0
