"""ARM's settings. The defaults are as published; `conf/tuned/ARM_fast.yaml` has what `fast` changes."""

from dataclasses import dataclass
from typing import Literal

from armkit.agents.blocks import Activation, Norm
from armkit.agents.config import RecipeConfig


@dataclass(frozen=True, kw_only=True)
class ArmConfig(RecipeConfig):
    name: str = "ARM"
    activation: Activation = "lrelu"
    crop_shape: tuple[int, int] = (16, 16)
    """(height, width) in pixels of what the actor and critics see."""
    published_crop: bool = False
    """Whether the crop is one pixel off past the image's centre, as imported weights expect."""

    qattention_network: Literal["twin", "compact"] = "twin"
    """Two independent U-Nets, or one small one with two heads that is told the proprioception."""
    qattention_filters: tuple[int, ...] = (16, 16)
    """Channels at each level of the U-Net; each level halves the image."""
    qattention_norm: Norm | None = None
    qattention_lr: float = 5e-4
    qattention_tau: float = 0.005
    qattention_weight_decay: float = 1e-5
    qattention_lambda_qreg: float = 1e-7
    qattention_grad_clip: float = 5.0
    attention_noise: float = 0.0
    """Practice draws its pixel from a softmax of Q at this temperature, as a fraction of success."""

    pose_network: Literal["conv", "point"] = "conv"
    """Convolutions in world coordinates, or point networks that work relative to the observed points."""
    q_conf: bool = True
    """Whether a `conv` critic gives a value and a confidence per pixel, rather than one value."""
    pose_width: int = 32
    """Channels of the `point` networks and the `conv` encoder; twice this in its actor, 4x in its critics."""
    position_noise: float = 0.004
    """Metres. A `point` actor's standard deviation starts here, and is learned within a factor of e."""
    rotation_noise: float = 0.08
    """The same, in radians."""
    next_best_pose_critic_lr: float = 2.5e-3
    next_best_pose_critic_weight_decay: float = 1e-5
    next_best_pose_critic_grad_clip: float = 5.0
    next_best_pose_tau: float = 0.005
    next_best_pose_actor_lr: float = 1e-3
    next_best_pose_actor_weight_decay: float = 1e-5
    next_best_pose_actor_grad_clip: float = 5.0
    alpha: float = 0.05
    """The entropy weight, or its starting value if it is tuned."""
    alpha_lr: float = 1e-4
    alpha_auto_tune: bool = False

    learn_from_reward: bool = True
    """Whether the TD and SAC losses are on. Without them only the cloning losses are left."""
    reward_scale: float = 1.0
    critic_target: Literal["soft", "clamped"] = "soft"
    """With SAC's entropy bonus, or without it and kept between 0 and the scaled success reward."""
    actor_q_weight: float = 1.0
    """Weight of the actor's SAC loss."""
    actor_q_start: int = 0
    """The update from which it counts."""
    actor_q_normalised: bool = False
    """Whether values are divided by the size of the batch's mean TD target in that loss."""
    actor_q_on_demos: bool = True
    """Whether that loss covers demo samples as well as practice."""

    attention_cloning_weight: float = 0.0
    """Weight of a cross-entropy that raises Q at the demonstrated pixel."""
    pose_cloning_weight: float = 0.0
    """Weight of the distance from the actor's mean to the demonstrated action."""

    augment_pixels: int = 0
    """Pixels by which image and pixel target are moved together, at most."""
    crop_jitter: int = 0
    """Pixels by which the crop is moved from its target, at most."""

    def __post_init__(self) -> None:
        super().__post_init__()
        keys = list(vars(self))
        positive = [key for key in keys if key.endswith(("_lr", "_grad_clip"))]
        positive += ["position_noise", "rotation_noise"]
        self._require("above 0", lambda value: value > 0, *positive, "reward_scale", "pose_width")
        self._require("at most 1", lambda value: value <= 1, "qattention_tau", "next_best_pose_tau")
        self._require(
            "a list of sizes above 0",
            lambda sizes: min(sizes, default=0) > 0,
            "crop_shape",
            "qattention_filters",
        )
        if not self.learn_from_reward:
            cloning = ("attention_cloning_weight", "pose_cloning_weight")
            self._require("above 0 when nothing learns from reward", lambda value: value > 0, *cloning)
        if self.alpha_auto_tune:
            self._require("above 0 to be tuned", lambda value: value > 0, "alpha")
        if self.qattention_norm == "group":
            self._require(
                "multiples of 4 for group norm",
                lambda sizes: all(size % 4 == 0 for size in sizes),
                "qattention_filters",
            )
