"""The `replay.*` settings."""

from dataclasses import dataclass
from numbers import Integral
from typing import Annotated

from pydantic import Field

from armkit.helpers.errors import ArmkitError
from armkit.helpers.settings import Fraction, PositiveCount, check_ranges


@dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    batch_size: PositiveCount = 128
    """Transitions in a sample."""
    timesteps: PositiveCount = 1
    """Frames of history in each observation, the latest included."""
    prioritisation: bool = True
    """Draw transitions in proportion to their priority, not uniformly."""
    capacity: Annotated[int, Field(ge=2, description="at least 2")] = 100_000
    """Practice observations kept: an episode of n actions takes n + 1. Demos are kept on top of this."""
    n_step: PositiveCount = 1
    """Actions that a sampled transition spans, fewer at the end of an episode."""
    demo_fraction: Fraction | None = None
    """The fraction of each sample that is demos. With `null`, demos and practice are drawn as one pool."""
    sample_failures: bool = True
    """Whether failed practice is sampled. It is stored either way, and giving ARM a critic turns this on."""
    use_disk: bool = False
    """Map the frames from the replay's folder instead of holding them in memory."""
    use_gpu: bool | None = None
    """Hold the frames on the learner's GPU. With `null`, they go there if they take under half its free
    memory."""
    path: str | None = None
    """Where the replay is kept, if not with the run."""

    def __post_init__(self) -> None:
        for key in ("batch_size", "timesteps", "n_step", "capacity"):
            if not isinstance(value := getattr(self, key), Integral):
                raise ArmkitError(f"replay.{key} must be a whole number of type int, not {value!r}.")
        check_ranges(self, "replay.")
        if self.use_disk and self.use_gpu:
            raise ArmkitError("replay.use_disk and replay.use_gpu are both true. Choose one.")
