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
    """Whether the policy is told how many actions it has taken. If not, it must judge by what it sees."""
    self_imitation: bool = False
    """Whether successful practice is cloned too. With `include_time`, a success that took more actions than a
    demo has only its last action cloned."""
    augment_looks: bool = False
    """Photometric augmentation: random lighting, table appearance, clutter and depth noise."""
    augment_misses: bool = False
    """Whether some steps are shown as if after a miss, with the action that recovers from it."""
    augment_shift: NonNegative = 0.0
    """The largest random shift of the point cloud and action along each horizontal axis, in metres."""
    augment_yaw: NonNegative = 0.0
    """The largest random turn of the point cloud and action about the vertical, in radians."""
    grad_clip_by: Literal["value", "norm"] = "value"
    """Whether each gradient `value` is clipped, or the `norm` of them all."""
    lr_decay_updates: Count = 0
    """Updates over which learning rates fall to a tenth; 0 keeps them constant. A recipe's value is scaled
    with `framework.training_iterations`."""
    lr_restart_updates: Count = 0
    """After `lr_decay_updates`, learning rates rise to 0.6 of their first value at each multiple of this many
    updates, and fall again. 0 leaves them at a tenth."""

    def is_told_the_time(self) -> bool:
        return self.include_time

    def presses_on(self) -> bool:
        """Whether the synthetic misses include a press that falls short, as an error in depth makes it."""
        return False

    def lr_scale(self, step: int) -> float:
        if self.lr_restart_updates and step >= self.lr_decay_updates:
            return 0.6 - 0.5 * (step / self.lr_restart_updates % 1)
        return 1.0 - 0.9 * min(step / self.lr_decay_updates, 1.0) if self.lr_decay_updates else 1.0
