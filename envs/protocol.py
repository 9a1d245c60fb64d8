"""What the runner needs of an environment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demo import Demo
from armkit.helpers.observation import Observation

FrameSink = Callable[[NDArray[np.uint8]], None]
"""Receives video frames, (H, W, 3) RGB."""


@dataclass(frozen=True, kw_only=True)
class StepResult:
    observation: Observation
    reward: float
    """`SUCCESS_REWARD` on success, else 0."""
    terminated: bool
    """The episode truly ended. The time limit is the caller's."""
    invalid: bool = False
    """The pose could not be carried out, which ends the episode."""


class Env(Protocol):
    def reset(self, *, seed: int) -> Observation:
        """Start an episode in the scene that the seed names."""

    def reset_to_demo(self, demo: Demo) -> Observation:
        """Start an episode in the scene that a stored demo starts in."""

    def step(self, action: FloatArray) -> StepResult:
        """Move the tool to x y z, qx qy qz qw, then open the gripper (above 0.5) or close it."""

    def record(self, sink: FrameSink | None) -> None:
        """Send the motion of later resets and steps to `sink`; None stops it. Never changes an outcome."""

    def close(self) -> None: ...
