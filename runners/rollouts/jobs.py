"""A request for an episode, its outcome, and the interface of the collectors that run it. No torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from armkit.envs.switching import Variant
from armkit.helpers.demos.reading import Demo
from armkit.helpers.formats import Document
from armkit.replay.layout import Episode
from armkit.runners.rollouts.trace import StepImage

if TYPE_CHECKING:
    from armkit.runners.rollouts.episode_log import ProvisionalResult


@dataclass(frozen=True, kw_only=True)
class RolloutJob:
    scene: int
    """The seed of the scene, and of any exploration in it."""
    demo: Demo | None = None
    """Start in this demo's scene instead."""
    explore: bool = False
    practice: bool = False
    """Return the episode's transitions, for the replay buffer."""
    trace: bool = False
    """Return each step's action and outcome and, if the episode fails, its images."""
    random_steps: int = 0
    """How many of the first actions are random."""
    video: Path | None = None
    mishaps: bool = False
    """The environment makes the arm miss or slip, and says whether it has."""
    variant: Variant | None = None
    """The task and variation, for a policy with goals."""
    goal: str | None = None
    """The sentence that the policy is given, in place of the environment's own."""
    provisional: "ProvisionalResult | None" = None
    """Where a robot's episode, which cannot be run twice, is saved before each action."""


@dataclass(frozen=True, kw_only=True)
class Rollout:
    scene: int
    success: bool
    steps: int
    invalid: bool
    clipped: int = 0
    """Actions that the policy had to move onto the scene's bounds."""
    control_steps: int | None = None
    seconds: float | None = None
    """How long its actions took, if the environment says."""
    disturbed: bool | None = None
    """Under the perturbation `miss` or `slip`, whether the episode got far enough for it to happen."""
    episode: Episode | None = None
    variant: Variant | None = None
    goal: str | None = None
    """The sentence that the policy was given."""
    invalid_reason: str | None = None
    timed_out: bool = False
    aborted: bool = False
    """The policy had begun to act when an error, a signal or the end of the process cut it off."""
    trace: tuple[Document, ...] = ()
    images: tuple[StepImage, ...] = field(default=(), compare=False)
    """What the policy saw before each step, and after the last."""


class Pending(Protocol):
    def done(self) -> bool:
        """Whether `result` would not wait for another process."""

    def result(self) -> Rollout: ...


class Collector(Protocol):
    """Runs episodes: in this process, or in a `WorkerPool`."""

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        """Queue an episode under these packed weights; None keeps the collector's own."""


@dataclass(frozen=True)
class Deferred:
    """A `Pending` that does its work when its result is asked for."""

    result: Callable[[], Rollout]
    done: Callable[[], bool] = lambda: True
