"""How an episode went. A report reads this too, so it needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass, field

from armkit.envs.switching import Variant
from armkit.helpers.formats import Document
from armkit.replay.layout import Episode
from armkit.runners.rollouts.trace import Shot


@dataclass(frozen=True, kw_only=True)
class Rollout:
    scene: int
    success: bool
    steps: int
    invalid: bool
    clipped: int = 0
    """Actions that the policy had to move onto the scene's bounds."""
    control_steps: int | None = None
    disturbed: bool | None = None
    """Under a miss or a slip, whether the episode came far enough to have it."""
    episode: Episode | None = None
    variant: Variant | None = None
    goal: str | None = None
    """What the policy was told."""
    invalid_reason: str | None = None
    timed_out: bool = False
    aborted: bool = False
    """The policy had begun to act when an error, a signal or the end of the process cut it off."""
    trace: tuple[Document, ...] = ()
    shots: tuple[Shot, ...] = field(default=(), compare=False)
    """Before each step, and after the last."""


@dataclass(frozen=True)
class Deferred:
    run: Callable[[], Rollout]

    def done(self) -> bool:
        return True

    def result(self) -> Rollout:
        return self.run()
