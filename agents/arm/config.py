"""ARM's settings. The defaults are as published; `conf/tuned/` has what each recipe changes."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from armkit.agents.common.config import Activation, Norm, Reach, RecipeConfig
from armkit.helpers.errors import ArmkitError
from armkit.helpers.settings import (
    Count,
    Fraction,
    Idle,
    NonNegative,
    Positive,
    PositiveCount,
    Shape,
    Sizes,
    read_value,
)
from armkit.replay.config import ReplayConfig

_SWITCH, _CRITIC = "method.learn_from_reward", "method.critic"
_OF_SAC = re.compile(r"method\.(.*critic_|.*_tau$|actor_q|alpha|q_conf)")
_NEED_SAC = {
    "method.attention_cloning_weight": 0.0,
    "method.pose_cloning_weight": 0.0,
    "method.self_imitation": False,
    "replay.prioritisation": True,
}
_Q_LOSS = ("method.actor_q_start", "method.actor_q_normalised")
_ENTROPY = ("method.alpha", "method.alpha_auto_tune", "method.alpha_lr")
_POSE_CRITICS = (
    *("method.critic_target", "method.next_best_pose_tau", "method.next_best_pose_critic_lr"),
    *("method.next_best_pose_critic_weight_decay", "method.next_best_pose_critic_grad_clip"),
)
_FOR_SAC = (
    *("replay.n_step", "method.qattention_tau", "method.q_conf", *_POSE_CRITICS),
    *("method.actor_q_weight", "method.actor_q_on_demos", *_Q_LOSS, *_ENTROPY),
)
_WITHOUT_EQUIVARIANCE = {
    "method.augment_shift": 0.1,
    "method.augment_yaw": 0.6,
    "method.qattention_window": 64,
}
"""What other pose networks need in place of the default one's equivariance, and of its strided attention."""
_WITH_SAC = {"method.discount": 0.9}
_USE_DEFAULT = "method.pose_network=equivariant"
_POSE_NOISE = ("method.position_noise", "method.rotation_noise")


@dataclass(frozen=True, kw_only=True)
class ArmConfig(RecipeConfig):
    ACTING_SETTINGS = (
        *RecipeConfig.ACTING_SETTINGS,
        "memory",
        *("activation", "crop_shape", "published_crop", "pose_network", "pose_width", "crop_points"),
        *("qattention_network", "qattention_filters", "qattention_norm", "attention_target", "action_bounds"),
        *("pose_coordinates", "qattention_resolution"),
    )

    LIMIT_SETTINGS = ("exploration_radius",)

    ADD_CRITIC: ClassVar[str] = "method.learn_from_reward=true"
    CHOICE_SIZE: ClassVar[int] = 71
    """The length of a `Choice`, whose module needs torch."""

    name: str = "ARM"
    activation: Activation = "lrelu"
    """The activation function of every network. `lrelu` has a slope of 0.02."""
    memory: bool = False
    """Whether the policy remembers how often it has come to a place, if the demos have look-alike steps."""
    crop_shape: Shape = (16, 16)
    """(height, width) in pixels of the crop that `conv` and `point` networks see."""
    crop_points: PositiveCount = 128
    """How many points `object` and `equivariant` networks see of the object."""
    published_crop: bool = False
    """Whether the crop is one pixel off past the image's centre, as imported weights expect."""

    qattention_network: Literal["twin", "compact", "relief", "marks"] = "twin"
    """`twin` is two independent U-Nets. `compact` is one small U-Net with two heads, which also takes
    proprioception. `relief` is `compact` without world coordinates, and values each pixel by itself.
    `marks` is `relief` that also sees what lies flat on the table."""
    attention_target: Literal["pose", "object"] = "pose"
    """What the attention learns to select: the pixel of the next `pose`, or the `object` nearest to it."""
    qattention_filters: Sizes = (16, 16)
    """Channels at each level of the U-Net; each level halves the image."""
    qattention_norm: Norm | None = None
    """The normalisation layer in the U-Net."""
    qattention_batch_share: Fraction = 1.0
    """Without SAC, the fraction of each batch that trains the U-Net. The actor learns from all of it."""
    qattention_window: PositiveCount | None = None
    """Networks that see an object's points train on this many rows and columns of an image. `null` is all."""
    qattention_resolution: PositiveCount | None = None
    """With `equivariant` networks, the attention takes about this many rows and columns. `null` is all."""
    qattention_lr: Positive = 5e-4
    """Adam's learning rate for the U-Net."""
    qattention_tau: Fraction = 0.005
    """The fraction by which the U-Net's target moves towards it in each update."""
    qattention_weight_decay: NonNegative = 1e-5
    """L2 weight decay of the U-Net."""
    qattention_lambda_qreg: NonNegative = 1e-7
    """Weight of the penalty on the squared Q values of all pixels."""
    qattention_grad_clip: Positive = 5.0
    """The limit at which gradients of the U-Net are clipped."""
    attention_noise: NonNegative = 0.0
    """Practice samples its pixel from a softmax of Q at this temperature, which is a fraction of the success
    reward. 0 takes the best pixel."""

    pose_network: Literal["conv", "point", "object", "equivariant"] = "conv"
    """The actor and critics. `conv` is convolutions on a crop, `point` is point networks on a crop, and
    `object` is point networks on the points around an object. `equivariant` takes those points at full
    resolution and others from the whole scene, and chooses among several poses."""
    pose_coordinates: Literal["world", "crop"] = "world"
    """Whether `conv` networks measure positions from the `world`'s origin, or from the `crop`'s centre."""
    action_bounds: Reach = "demos"
    """Where a `conv` actor can go. `demos` is the range of their keypoints with a margin, as published.
    `scene` is all of `rlbench.scene_bounds`, which the other actors always have."""
    q_conf: bool = True
    """Whether a `conv` critic gives a value and a confidence per pixel, rather than one value."""
    pose_width: PositiveCount = 32
    """Channels of the point networks and the `conv` encoder. A `conv` actor has twice as many, and its
    critics four times as many."""
    position_noise: Positive = 0.004
    """A point actor's initial standard deviation of position, in metres. It is learned within a factor of
    e."""
    rotation_noise: Positive = 0.08
    """The same for rotation, in radians."""
    noisy_share: Fraction = 1.0
    """The fraction of practice actions whose pixel and pose are sampled. The others take the likeliest."""
    next_best_pose_critic_lr: Positive = 2.5e-3
    """Adam's learning rate for the critics."""
    next_best_pose_critic_weight_decay: NonNegative = 1e-5
    """L2 weight decay of the critics."""
    next_best_pose_critic_grad_clip: Positive = 5.0
    """The limit at which gradients of the critics are clipped."""
    next_best_pose_tau: Fraction = 0.005
    """The fraction by which the critics' targets move towards them in each update."""
    next_best_pose_actor_lr: Positive = 1e-3
    """Adam's learning rate for the actor."""
    next_best_pose_actor_weight_decay: NonNegative = 1e-5
    """L2 weight decay of the actor."""
    next_best_pose_actor_grad_clip: Positive = 5.0
    """The limit at which gradients of the actor are clipped."""
    alpha: NonNegative = 0.05
    """The entropy weight, or its starting value if it is tuned."""
    alpha_lr: Positive = 1e-4
    """Adam's learning rate for `alpha`."""
    alpha_auto_tune: bool = False
    """Whether `alpha` is tuned towards a target entropy."""

    learn_from_reward: bool = True
    """Whether it has a critic. Without one, only the cloning losses are left."""
    critic: Literal["sac", "residual"] = "sac"
    """`sac` is the published TD and SAC losses. `residual` is a Gaussian process that chooses among edits of
    the cloned action."""
    exploration_radius: Annotated[float, Field(ge=0, le=0.5, description="from 0 to 0.5 metres")] = 0.1
    """Metres by which a `residual` critic may move a cloned pose, in practice and afterwards."""
    reward_scale: Positive = 1.0
    """The factor by which rewards are multiplied."""
    critic_target: Literal["soft", "clamped"] = "soft"
    """A `soft` TD target has SAC's entropy bonus. A `clamped` one has none, and is kept between 0 and the
    scaled success reward."""
    actor_q_weight: NonNegative = 1.0
    """Weight of the actor's SAC loss."""
    actor_q_start: Count = 0
    """The update at which the actor's SAC loss starts. A recipe's value is scaled with
    `framework.training_iterations`."""
    actor_q_normalised: bool = False
    """Whether the actor's SAC loss divides values by the magnitude of the batch's mean TD target."""
    actor_q_on_demos: bool = True
    """Whether the actor's SAC loss covers demo samples as well as practice."""

    attention_cloning_weight: NonNegative = 0.0
    """Weight of a cross-entropy that raises Q at the demonstrated pixel."""
    pose_cloning_weight: NonNegative = 0.0
    """Weight of the distance from the actor's mean to the demonstrated action."""

    augment_pixels: Count = 0
    """The largest random shift of the image and its target pixel, in pixels."""
    crop_jitter: Count = 0
    """The largest random shift of a crop from its target, in pixels."""

    @classmethod
    def implied_settings(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Choose the `sac` critic if the user gives a setting that only has an effect with it."""

        def says(key: str, value: bool | float | str) -> bool:
            return key in given and read_value(key, given[key], type(value)) == value

        needed = any(map(_OF_SAC.match, given)) or any(starmap(says, _NEED_SAC.items()))
        wanted = says(_CRITIC, "sac") if _CRITIC in given else needed
        learns = says(_SWITCH, True) if _SWITCH in given else cls.learn_from_reward
        return {_CRITIC: "sac", "replay.sample_failures": True} if wanted and learns else {}

    @classmethod
    def fitted_recipe(cls, recipe: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
        fitted = dict(recipe)
        for key, usual, instead in (
            ("method.pose_network", "equivariant", _WITHOUT_EQUIVARIANCE),
            (_CRITIC, "residual", _WITH_SAC),
        ):
            if recipe.get(key) == usual != chosen.get(key, usual):
                fitted |= instead
        return fitted

    def unused_settings(self, replay: ReplayConfig, no_practice: Idle | None) -> Iterator[Idle]:
        yield from self._idle_in_networks()
        if not self.learn_from_reward:
            keys = (_CRITIC, "method.discount", "method.exploration_radius")
            yield Idle(keys, "a run with a critic", self.ADD_CRITIC)
        if self.critic != "residual":
            yield Idle(("method.exploration_radius",), "the residual critic", f"{_CRITIC}=residual")
        if self.trains_a_critic():
            yield from self._idle_with_sac(replay, no_practice)
        else:
            # Priorities are SAC's errors.
            of_sac = (*_FOR_SAC, "replay.prioritisation") if replay.prioritisation else _FOR_SAC
            fix = f"{_CRITIC}=sac" if self.learn_from_reward else f"{self.ADD_CRITIC} {_CRITIC}=sac"
            yield Idle(of_sac, "a run with SAC's critic", fix)
            if no_practice:
                yield replace(
                    no_practice, keys=(*_POSE_NOISE, "method.discount", "method.exploration_radius")
                )
        if no_practice:
            yield replace(
                no_practice, keys=("method.attention_noise", "method.noisy_share", "method.self_imitation")
            )
        if self.include_time or not self.include_pose:
            fix = "method.include_time=false method.include_pose=true"
            yield Idle(("method.memory",), "a policy that has the pose and no clock", fix)
        if not self.alpha_auto_tune:
            yield Idle(("method.alpha_lr",), "a tuned alpha", "method.alpha_auto_tune=true")
        if self.attention_target == "pose" and not (
            self.attention_cloning_weight or self.pose_cloning_weight
        ):
            yield Idle(("method.self_imitation",), "a cloning loss", "method.pose_cloning_weight=1")

    def _idle_in_networks(self) -> Iterator[Idle]:
        if self.sees_points:
            keys = ("method.crop_shape", "method.published_crop", "method.crop_jitter")
            yield Idle(keys, "networks that see a window of the image", "method.pose_network=conv")
        else:
            keys_of_points = ("method.crop_points", "method.qattention_window")
            yield Idle(keys_of_points, "networks that see an object's points", _USE_DEFAULT)
        if not self.zooms:
            yield Idle(("method.qattention_resolution",), "equivariant networks", _USE_DEFAULT)
        if self.pose_network == "conv":
            yield Idle(_POSE_NOISE, "point networks", _USE_DEFAULT)
        else:
            keys = ("method.action_bounds", "method.pose_coordinates", "method.q_conf")
            yield Idle(keys, "conv networks", "method.pose_network=conv")

    def _idle_with_sac(self, replay: ReplayConfig, no_practice: Idle | None) -> Iterator[Idle]:
        yield Idle(
            ("method.qattention_batch_share",),
            "a run without SAC",
            "method.learn_from_reward=false method.attention_cloning_weight=1 method.pose_cloning_weight=1",
        )
        # A soft target has the entropy in it too.
        keys: tuple[str, ...] = _Q_LOSS if self.critic_target == "soft" else (*_Q_LOSS, *_ENTROPY)
        # Besides that loss, critics reach the policy only by their priorities, or a conv encoder.
        if not (replay.prioritisation or self.pose_network == "conv"):
            keys = (*_Q_LOSS, *_ENTROPY, *_POSE_CRITICS, *(_POSE_NOISE if no_practice else ()))
        if not self.actor_q_weight:
            yield Idle((*keys, "method.actor_q_on_demos"), "the actor's SAC loss", "method.actor_q_weight=1")
        if no_practice and not self.actor_q_on_demos:
            user = "the actor's SAC loss, which here has neither practice nor demos"
            yield Idle((*keys, "method.actor_q_weight"), user, "method.actor_q_on_demos=true")

    def check_image_shape(self, shape: tuple[int, int]) -> None:
        if not self.sees_points and (self.crop_shape[0] > shape[0] or self.crop_shape[1] > shape[1]):
            raise ArmkitError(
                f"method.crop_shape {list(self.crop_shape)} does not fit in an image {shape[0]} high and "
                f"{shape[1]} wide. Make it smaller, or raise rlbench.camera_resolution."
            )

    @property
    def sees_points(self) -> bool:
        """Whether the actor takes the points around an object, and not a rectangle of the image."""
        return self.pose_network in ("object", "equivariant")

    @property
    def zooms(self) -> bool:
        """Whether the actor takes its points at full resolution, so that the attention need not."""
        return self.pose_network == "equivariant"

    @property
    def sees_marks(self) -> bool:
        return self.qattention_network == "marks"

    def presses_on(self) -> bool:
        return self.zooms

    @property
    def edits_poses(self) -> bool:
        return self.learn_from_reward and self.critic == "residual"

    def trains_a_critic(self) -> bool:
        return self.learn_from_reward and self.critic == "sac"

    def size_of_choice(self) -> int:
        return self.CHOICE_SIZE if self.edits_poses else 0

    def describe_exploration(self) -> str | None:
        if not self.edits_poses:
            return None
        return (
            f"Practice may move the hand up to {100 * self.exploration_radius:g} cm from the cloned pose, "
            "and will while nothing succeeds. method.exploration_radius sets that, in metres. Every action "
            "stays within the bounds and limits."
        )

    def may_remember(self) -> bool:
        return self.memory and self.include_pose and not self.include_time

    def scales_actions_to_demos(self) -> bool:
        return self.pose_network == "conv" and self.action_bounds == "demos"

    def sizes_of_networks(self) -> dict[str, tuple[int, int]]:
        crop_key, crop = "method.crop_shape", math.prod(self.crop_shape)
        if self.sees_points:
            crop_key, crop = "method.crop_points", self.crop_points
        return {
            "method.qattention_filters": (sum(self.qattention_filters), sum(ArmConfig.qattention_filters)),
            "method.pose_width": (self.pose_width, ArmConfig.pose_width),
            crop_key: (crop, math.prod(ArmConfig.crop_shape)),
        }

    def actor_optimiser_settings(self) -> dict[str, Any]:
        return {
            "lr": self.next_best_pose_actor_lr,
            "weight_decay": self.next_best_pose_actor_weight_decay,
            "clip": self.next_best_pose_actor_grad_clip,
            "clip_by": self.grad_clip_by,
        }

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.trains_a_critic():
            for key in ("attention_cloning_weight", "pose_cloning_weight"):
                self._require(key, getattr(self, key) > 0, "above 0 without SAC's critic")
        if self.alpha_auto_tune:
            self._require("alpha", self.alpha > 0, "above 0 to be tuned")
        if self.qattention_norm == "group":
            fits = all(size % 4 == 0 for size in self.qattention_filters)
            self._require("qattention_filters", fits, "multiples of 4 for group norm")


@dataclass(frozen=True, kw_only=True)
class BcConfig(ArmConfig):
    """Behaviour cloning: ARM with only its cloning losses, and the baseline that practice has to beat."""

    ADD_CRITIC = f"method=ARM {ArmConfig.ADD_CRITIC}"
    ADD_PRACTICE = f"method=ARM {ArmConfig.ADD_PRACTICE}"

    name: str = "BC"
    learn_from_reward: bool = False
    attention_cloning_weight: NonNegative = 1.0
    pose_cloning_weight: NonNegative = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("learn_from_reward", "self_imitation"):
            self._require(key, not getattr(self, key), "false under method=BC (method=ARM has it)")
