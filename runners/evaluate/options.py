"""An evaluation's options and their defaults. `armkit --help` reads these, so nothing slow is imported."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    """Which checkpoints are scored, and how they act. Only these apply with `armkit eval --demos`."""

    checkpoint: str | int = "best"
    watch: bool = False
    method: str | None = None
    goal: str | None = None
    encoder: str | None = None
    safety: Mapping[str, Any] = field(default_factory=dict)
    """The limits and checks that replace the run's, by their name in `rlbench.*`."""

    @property
    def scores_several(self) -> bool:
        return self.watch or self.checkpoint == "all"


@dataclass(frozen=True, kw_only=True)
class EvalOptions(PolicyOptions):
    """The options for episodes in an environment. They are named as the flags of `armkit eval` are."""

    episodes: int = 100
    seed: int = 0
    video: bool = False
    videos_per_outcome: int = 3
    """With `video`: how many successes, and how many failures, are recorded. It has no flag."""
    sampled: bool = False
    workers: int = 1
    worker_timeout: float | None = None
    scenes: str | os.PathLike[str] | None = None
    backend: str | None = None
    task: str | None = None
    perturb: Sequence[str] | None = None
    variation: int | None = None
