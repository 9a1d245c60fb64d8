"""What the runner needs of an environment."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import SUCCESS_REWARD, Observation
from armkit.helpers.sentences import checked_sentence
from armkit.helpers.spaces import ACTION_SIZE, Action, Pose

if TYPE_CHECKING:
    from armkit.helpers.demos.reading import Demo

FrameSink = Callable[[NDArray[np.uint8]], None]
"""Receives video frames, (H, W, 3) RGB."""


@dataclass(frozen=True, kw_only=True)
class StepResult:
    observation: Observation
    reward: float
    """What the environment pays. The learner's sparse reward comes from `success` instead."""
    terminated: bool
    """The episode truly ended."""
    invalid: bool = False
    """The pose could not be carried out, which ends the episode as a failure."""
    success: bool | None = None
    """The task is done, which ends the episode. Unset, it is `reward > 0`, of a sparse reward only."""
    truncated: bool = False
    """The environment cut the episode short, so its last state still has a value."""
    control_steps: int | None = None
    """If the environment counts them: its controller's steps in the episode so far."""
    duration: float | None = None
    """If the environment times it: the seconds that this action took."""
    invalid_reason: str | None = None
    """Why the pose could not be carried out, in a few words. Reports count equal ones together."""

    def __post_init__(self) -> None:
        flags = {
            "terminated": self.terminated,
            "truncated": False if self.truncated is None else self.truncated,
            "invalid": False if self.invalid is None else self.invalid,
            "success": _pays_for_success(self.reward) if self.success is None else self.success,
        }
        for name, value in flags.items():
            object.__setattr__(self, name, checked_flag(value, f"`{name}` of a StepResult must be"))
        if self.invalid:
            object.__setattr__(self, "success", False)
        for name, kind in (("control_steps", int), ("duration", float)):
            if (value := getattr(self, name)) is not None:
                if (number := _number(value)) is None or not 0 <= number < math.inf:
                    raise ArmkitError(f"A step's `{name}` must be a number, 0 or more, not {value!r:.80}.")
                object.__setattr__(self, name, kind(number))


def checked_flag(value: object, must: str) -> bool:
    """`bool` would take NaN, "no" and a distance for true. `must` begins the message."""
    if (number := _number(value)) not in (0, 1):
        raise ArmkitError(f"{must} True or False (or exactly 1 or 0), not {value!r:.80}.")
    return number == 1


def _pays_for_success(reward: object) -> bool:
    """Only a sparse reward can stand in for `success`. It is recognised by being a round number."""
    number = _number(reward)
    if number is None or not (abs(number) == 1 or number % 5 == 0):
        raise ArmkitError(
            f"A StepResult has no `success`, and its reward, {reward!r:.80}, cannot stand in for it. Give "
            "success=True or False, as you must if the reward is shaped: a sparse one is 0, 1, -1 or a "
            "multiple of 5."
        )
    return number > 0


def _number(value: Any) -> Any:
    """None unless it is one number. MuJoCo gives a joint's position as an array of one."""
    if hasattr(value, "shape") and hasattr(value, "item") and math.prod(value.shape) == 1:
        value = value.item()
    return value if isinstance(value, Real) else None


def is_terminal(result: StepResult) -> bool:
    """Whether nothing follows this step, as opposed to time running out."""
    return bool(result.terminated or result.invalid or result.success)


class Timer:
    """How long each action of an episode took: in seconds if those are given, or else in control steps."""

    def __init__(self) -> None:
        self.durations: list[float] = []
        """0 for an action that was not timed."""
        self.seconds: float | None = None
        self.control_steps: int | None = None

    def add(self, result: StepResult) -> None:
        before, duration = self.control_steps or 0, 0.0
        if result.control_steps is not None:
            self.control_steps, duration = result.control_steps, result.control_steps - before
            if duration < 0:
                raise ArmkitError(
                    f"A step's `control_steps` fell from {before} to {result.control_steps}. Give the count "
                    "since the episode began, or give each action's seconds as `duration`."
                )
        if result.duration is not None:
            self.seconds = (self.seconds or 0) + result.duration
        self.durations.append(duration if self.seconds is None else result.duration or 0.0)


def sparse_reward(success: bool | None) -> float:
    return SUCCESS_REWARD if success else 0.0


class Env(Protocol):
    """Three methods are needed. `reset_to_demo` and `record` are optional.

    One with goals also has `goal`: the episode's sentence, from its reset on.
    """

    def reset(self, *, seed: int) -> Observation:
        """Start an episode, in the scene that the seed names if scenes can be repeated."""

    def step(self, action: FloatArray) -> StepResult:
        """Move the tool to x y z, qx qy qz qw, then open the gripper (above 0.5) or close it."""

    def close(self) -> None: ...

    if not TYPE_CHECKING:  # A type checker would require them.

        def reset_to_demo(self, demo: "Demo") -> Observation:
            """Start an episode in the scene that a stored demo starts in."""

        def record(self, sink: FrameSink | None) -> None:
            """Send the motion of later resets and steps to `sink`; None stops it. Outcomes stay the same."""


def reset_to_demo(env: Env, demo: "Demo") -> Observation:
    """Only for the environment of a backend with `restores_scenes`."""
    return cast(Any, env).reset_to_demo(demo)


def record(env: Env, sink: FrameSink | None) -> None:
    if hasattr(env, "record"):
        env.record(sink)


def require_reach(env: Env, keypoints: Iterable[Sequence[float]]) -> None:
    """Refuse an action space that keeps the arm from where the demos went."""
    if box := getattr(env, "action_box", None):
        for keypoint in keypoints:
            box.require(Pose.of(keypoint).position, "where the demos go")


def goal_of(env: Env) -> str:
    if (goal := getattr(env, "goal", None)) is None:
        raise ArmkitError(
            "The policy needs a goal, and the environment gave none. After `reset`, give the episode's "
            'sentence as env.goal, or as info["goal"].'
        )
    return checked_sentence(goal, "The environment's goal")


def checked_action(action: FloatArray) -> FloatArray:
    """A wrong shape is the caller's mistake, and not an invalid action of the policy."""
    action = np.asarray(action, dtype=np.float64)
    if action.shape != (ACTION_SIZE,):
        raise ArmkitError(
            f"An action is x y z, qx qy qz qw, gripper open: shape ({ACTION_SIZE},), not {action.shape}."
        )
    return action


def why_no_pose(action: FloatArray, workspace: FloatArray) -> str | None:
    """None if the action names a pose between the workspace's two corners."""
    (position, quat_xyzw), (low, high) = Pose.of(action), workspace
    if not np.isfinite(action).all() or np.hypot.reduce(quat_xyzw) < 1e-6:
        return "not a pose"
    if position[2] < low[2]:
        return "below the workspace"
    return "outside the workspace" if np.any(position < low) or np.any(position > high) else None


def normalised_action(action: FloatArray) -> FloatArray:
    """With a unit quaternion and a gripper of 0 or 1. `why_no_pose` must have found nothing wrong with it."""
    parts = Action.of(action)
    return np.hstack(Action(parts.position, parts.quat_xyzw / np.hypot.reduce(parts.quat_xyzw), parts.opens))
