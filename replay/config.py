"""The `replay.*` settings."""

from dataclasses import dataclass
from numbers import Integral

from armkit.helpers.errors import ArmkitError


@dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    batch_size: int = 128
    """Transitions in a sample."""
    timesteps: int = 1
    """Frames of history in each observation, the latest included."""
    prioritisation: bool = True
    """Draw transitions in proportion to their priority, not uniformly."""
    capacity: int = 100_000
    """Practice observations kept: an episode of n actions takes n + 1. Demos are kept on top of this."""
    n_step: int = 1
    """Actions that a sampled transition spans, fewer at the end of an episode."""
    demo_fraction: float | None = None
    """The share of each sample that is demos. Unset, demos and practice are drawn as one pool."""
    use_disk: bool = False
    """Map the frames from the replay's folder instead of holding them in memory."""
    use_gpu: bool | None = None
    """Hold the frames on the learner's GPU. Unset, they go there if they take under half its free memory."""
    path: str | None = None
    """Where the replay is kept, if not with the run."""

    def __post_init__(self) -> None:
        for key, least in {"batch_size": 1, "timesteps": 1, "n_step": 1, "capacity": 2}.items():
            value = getattr(self, key)
            if not isinstance(value, Integral):
                raise ArmkitError(f"replay.{key} must be a whole number of type int, not {value!r}.")
            if value < least:
                raise ArmkitError(f"replay.{key} must be at least {least}, not {value}.")
        if self.demo_fraction is not None and not 0 <= self.demo_fraction <= 1:
            raise ArmkitError(f"replay.demo_fraction must be from 0 to 1, or null, not {self.demo_fraction}.")
        if self.use_disk and self.use_gpu:
            raise ArmkitError("replay.use_disk and replay.use_gpu are both true. Choose one.")
