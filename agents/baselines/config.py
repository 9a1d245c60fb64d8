"""The settings of SAC and TD3. The defaults are as published, and no recipe changes them."""

from collections.abc import Iterator
from dataclasses import dataclass

from armkit.agents.common.config import Activation, Reach
from armkit.agents.config import MethodConfig
from armkit.helpers.settings import Fraction, Idle, NonNegative, Positive
from armkit.replay.config import ReplayConfig


@dataclass(frozen=True, kw_only=True)
class BaselineConfig(MethodConfig):
    ACTING_SETTINGS = (*MethodConfig.ACTING_SETTINGS, "activation", "action_bounds")

    activation: Activation = "lrelu"
    """The activation function of every network. `lrelu` has a slope of 0.02."""
    action_bounds: Reach = "demos"
    """Where the actor can go. `demos` is the range of their keypoints with a margin, and `scene` is all of
    `rlbench.scene_bounds`."""
    actor_lr: Positive = 5e-4
    """Adam's learning rate for the actor."""
    actor_weight_decay: NonNegative = 1e-6
    """L2 weight decay of the actor."""
    actor_grad_clip: Positive = 0.1
    """The limit at which gradients of the actor are clipped."""
    critic_lr: Positive = 5e-4
    """Adam's learning rate for the critics."""
    critic_weight_decay: NonNegative = 1e-6
    """L2 weight decay of the critics."""
    critic_grad_clip: Positive = 0.1
    """The limit at which gradients of the critics are clipped."""
    tau: Fraction = 5e-4
    """The fraction by which the target networks move towards the online ones, at every second update."""

    def scales_actions_to_demos(self) -> bool:
        return self.action_bounds == "demos"


@dataclass(frozen=True, kw_only=True)
class Td3Config(BaselineConfig):
    name: str = "TD3"


@dataclass(frozen=True, kw_only=True)
class SacConfig(BaselineConfig):
    name: str = "SAC"
    actor_lr: Positive = 1e-3
    actor_grad_clip: Positive = 5.0
    critic_lr: Positive = 1e-3
    critic_grad_clip: Positive = 5.0
    tau: Fraction = 0.01
    encoder_tau: Fraction = 0.05
    """`tau` for the encoder."""
    alpha: NonNegative = 1.0
    """The entropy weight, or its starting value if it is tuned."""
    alpha_auto_tune: bool = True
    """Whether `alpha` is tuned towards a target entropy."""
    alpha_lr: Positive = 5e-4
    """Adam's learning rate for `alpha`. It is refused without `alpha_auto_tune`."""
    decoder_lr: Positive = 1e-3
    """Adam's learning rate for the decoder."""
    decoder_weight_decay: NonNegative = 1e-6
    """L2 weight decay of the decoder."""
    decoder_grad_clip: Positive = 5.0
    """The limit at which gradients of the decoder are clipped."""
    decoder_latent_lambda: NonNegative = 1e-6
    """Weight of the penalty on the encoder's squared output."""

    def unused_settings(self, replay: ReplayConfig, no_practice: Idle | None) -> Iterator[Idle]:
        if not self.alpha_auto_tune:
            yield Idle(("method.alpha_lr",), "a tuned alpha", "method.alpha_auto_tune=true")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha_auto_tune:
            self._require("alpha", self.alpha > 0, "above 0 to be tuned")
