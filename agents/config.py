"""The base of every method's settings, and what generic code may ask of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from armkit.helpers.errors import ArmkitError
from armkit.helpers.settings import Fraction, Idle, PositiveCount, check_ranges, to_plain
from armkit.replay.config import ReplayConfig


@dataclass(frozen=True, kw_only=True)
class MethodConfig:
    """The `method.*` settings that every method has."""

    ACTING_SETTINGS: ClassVar[tuple[str, ...]] = ("include_pose",)
    """The settings under which the same weights act differently, or no longer fit."""
    LIMIT_SETTINGS: ClassVar[tuple[str, ...]] = ()
    """Upper limits on what it may learn from reward. A run takes those of the weights it starts from."""
    ADD_PRACTICE: ClassVar[str] = "framework.train_envs=1"
    """The overrides under which it learns from practice."""

    name: str
    """The method, which is typed as `method=NAME`."""
    discount: Fraction = 0.99
    """The discount factor for each action. ARM's `residual` critic counts an action by how long it took."""
    include_pose: bool = False
    """Whether proprioception includes the gripper's pose."""
    demo_augmentation: bool = True
    """Whether frames between a demo's keypoints also start episodes in the replay."""
    demo_augmentation_every_n: PositiveCount = 10
    """The number of frames between those starts."""

    @classmethod
    def implied_settings(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults that follow from the settings that a user has given, both by dotted key."""
        return {}

    @classmethod
    def fitted_recipe(cls, recipe: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
        """A recipe's settings, adapted to those that were chosen in place of some of them."""
        return dict(recipe)

    def unused_settings(self, replay: ReplayConfig, no_practice: Idle | None) -> Iterator[Idle]:
        """The settings that the agent ignores. One that has no effect for two reasons is yielded twice.

        `no_practice` is None if the run practises. Otherwise it gives that reason, and needs its `keys` set.
        """
        yield from ()

    # These are phrases, so that no field of a subclass is likely to hide one.
    def check_image_shape(self, shape: tuple[int, int]) -> None:
        """Refuses a (height, width) that building the networks would, so that a plan need not build them."""

    def trains_a_critic(self) -> bool:
        """Whether an update learns values from reward, and so reads each transition's next observation."""
        return True

    def size_of_choice(self) -> int:
        """If its agent is a `Reviewer`, the numbers in the element `choice` that each of its actions has."""
        return 0

    def describe_exploration(self) -> str | None:
        """How far practice may stray, which a run on a robot says before it starts."""
        return None

    def is_told_the_time(self) -> bool:
        """Whether the policy sees the episode's step count. If not, demos are labelled by what is in view."""
        return True

    def may_remember(self) -> bool:
        """Whether its agent reads `memory`, which a run then gives it if the demos have look-alike steps."""
        return False

    def scales_actions_to_demos(self) -> bool:
        """Whether the actor's output is scaled to the range of the demos' keypoints."""
        return False

    def sizes_of_networks(self) -> dict[str, tuple[int, int]]:
        """For each setting that sizes the networks, by dotted key: a measure of it here, and as published.

        Memory must grow no faster than the square of each.
        """
        return {}

    def settings_for_acting(self) -> dict[str, Any]:
        """The plain values of `ACTING_SETTINGS`, by dotted key."""
        values = to_plain(self)
        return {f"method.{name}": values[name] for name in self.ACTING_SETTINGS}

    def __post_init__(self) -> None:
        check_ranges(self, "method.")

    def _require(self, key: str, holds: bool, rule: str) -> None:
        """For a rule that ties a setting to others. A plain range goes in the field's type."""
        if not holds:
            raise ArmkitError(f"method.{key} must be {rule}, not {getattr(self, key)}.")
