"""Acting with trained weights, in a simulator or on a robot: checks, inputs, network, limits.

All of it is NumPy. The network is behind a `Runtime`.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from armkit.agents.protocol import ActResult, AgentSpec
from armkit.helpers.camera import shown
from armkit.helpers.camera_check import Expected, Seen
from armkit.helpers.errors import ArmkitError, ObservationError
from armkit.helpers.event_memory import recall
from armkit.helpers.lens import Lens
from armkit.helpers.observation import Observation, Reading, missing, read_arm, read_frame, undistorted
from armkit.helpers.observation_check import check_gripper, check_observation
from armkit.helpers.scene import DemoFacts
from armkit.helpers.spaces import ArmState, pose_in
from armkit.runners.policy.limits import Limits

if TYPE_CHECKING:
    from armkit.helpers.goals import Goals
    from armkit.runners.policy.checkpoints import SavedPolicy

logger = logging.getLogger(__name__)


class Runtime(Protocol):
    def run(self, inputs: Observation, generator: Any) -> ActResult:
        """The network's action for a batch of one. It explores if it is given a generator."""

    def generator(self, seed: int) -> Any:
        """A source of exploration noise."""


class Policy:
    """Turns observations into gripper poses. Call `reset` before each episode."""

    def __init__(
        self,
        runtime: Runtime,
        spec: AgentSpec,
        expected: Expected,
        limits: Limits,
        *,
        goal_set: Goals | None = None,
        demos: Sequence[DemoFacts] = (),
        lenses: Mapping[str, Lens] | None = None,
        saved: SavedPolicy | None = None,
    ) -> None:
        self.runtime, self.spec, self.saved = runtime, spec, saved
        self.goal_set, self.demos, self.lenses = goal_set, demos, lenses or {}
        self._expected, self._limits = expected, limits
        self._history: deque[Observation] = deque(maxlen=spec.observation.timesteps)
        self._warned: set[str] = set()
        # It outlasts a reset, since a camera may stall between episodes.
        self._seen: Seen | None = None
        self._forget_episode()

    def _forget_episode(self) -> None:
        self._clipped = 0
        self._history.clear()
        self._states: list[NDArray[np.float32]] = []
        self._step, self._was_open = 0, True
        self._commanded: Any = self.spec.start_pose
        self._hand: Any = None
        self._table: float | None = None
        self._goal_code: NDArray[np.float32] | None = None

    @property
    def clipped(self) -> int:
        """How many actions since `reset` lay outside the limits, and were moved onto them."""
        return self._clipped

    @property
    def goals(self) -> tuple[tuple[str, ...], ...]:
        """The sentences that it was taught for each of its goals. Empty for a policy without goals."""
        return tuple(goal.sentences for goal in self.goal_set.goals) if self.goal_set else ()

    def reset(self, goal: str | None = None) -> None:
        """A policy that was trained with goals needs one for each episode."""
        self._forget_episode()
        if goal is not None:
            self._goal_code = goals_of(self.goal_set, "a goal").code(goal)
        self._require_goal()

    def act(self, observation: Mapping[str, Any]) -> NDArray[np.float32]:
        """The next action, inside the limits: x y z, qx qy qz qw, gripper open.

        An observation that cannot be right raises `ArmkitError`, and costs no step.
        """
        # A caller is warned of every clipped action. Rollouts call `decide`, and count them instead.
        self._warned.discard("clipped")
        return self.decide(observation).action

    def decide(self, observation: Mapping[str, Any], *, generator: Any = None) -> ActResult:
        """`act`, with the attention map too. Explores if it is given one of the runtime's generators."""
        self._require_goal()
        if not isinstance(observation, Mapping):
            raise ObservationError(f"An observation is a dict of arrays, not a {type(observation).__name__}.")
        observation = undistorted(observation, self.lenses)
        self._check(observation)
        frame = self._read(observation)
        result = self.runtime.run(self._inputs(frame), generator)
        action = self._limited(np.array(result.action, np.float32))

        self._history.append(frame)
        self._states.append(frame["low_dim_state"])
        self._commanded = pose_in(action).copy()
        self._step = min(self._step + 1, self.spec.observation.episode_length)
        stored = {key: value for key, value in frame.items() if key in ("low_dim_state", "memory")}
        return replace(result, action=action, elements={**result.elements, **stored})

    def within_limits(self, action: NDArray[Any]) -> NDArray[np.float32]:
        """Any action, made safe to take from the latest observation."""
        return self._limits.apply(action, self._hand, self._was_open, self._table)[0]

    def _require_goal(self) -> None:
        if self.goal_set and self._goal_code is None:
            raise ArmkitError(f"This policy needs a goal. Call policy.reset(goal={self.goals[0][0]!r}), say.")

    def _check(self, observation: Reading) -> None:
        first = self._step == 0
        self._seen = check_observation(observation, self._expected, earlier=self._seen, first=first)
        check_gripper(observation, self.spec.observation, self.demos, first=first)
        self._table = min(self._seen.tables, default=self._table)

    def _read(self, observation: Reading) -> Observation:
        """The network's part of an observation. It notes the arm's state for the limits, too."""
        spec = self.spec
        measured = read_arm(observation, (), ("gripper_joint_positions", "gripper_pose"))
        if spec.observation.include_pose and "gripper_pose" not in measured:
            raise ObservationError(
                f"{missing(observation, 'gripper_pose')} This policy reads the pose (method.include_pose), "
                "and armkit no longer uses the last action in its place. Add the arm's measured pose to each "
                "observation: x y z in metres, then qx qy qz qw."
            )
        frame = read_frame(observation, self._step, spec.observation)
        arm = ArmState.of(frame["low_dim_state"])
        if "gripper_joint_positions" not in measured and spec.observation.finger_range != ():
            if spec.grasp_fingers is not None and not arm.is_open:
                # Fingers that read as fully shut would say that every grasp had missed.
                arm.fingers[:] = spec.grasp_fingers
            self._warn_once(
                "fingers",
                "The observation has no gripper_joint_positions, so gripper_open stands in for them. "
                "If the demos had them, give them too.",
            )
        if spec.observation.memory_size:
            stops = ArmState.of(np.stack([*self._states, frame["low_dim_state"]]))
            frame["memory"] = recall(stops.position, stops.is_open, spec.observation.memory_size)
        # A policy that does not read the pose may be given none. Its steps then start at its last action.
        self._hand, self._was_open = measured.get("gripper_pose", self._commanded), arm.is_open
        return frame

    def _inputs(self, frame: Observation) -> Observation:
        """The latest frames as a batch of one. Early in an episode, its first frame fills the history."""
        length = self.spec.observation.timesteps
        frames = [*self._history, frame][-length:]
        frames = [frames[0]] * (length - len(frames)) + frames
        inputs = {key: np.stack([each[key] for each in frames])[None] for key in frame}
        if self._goal_code is not None:
            inputs["goal"] = np.array([self._goal_code])
        return inputs

    def _limited(self, wanted: NDArray[np.float32]) -> NDArray[np.float32]:
        if not np.isfinite(wanted).all():
            raise ArmkitError(f"The policy's action is not finite: {wanted}. Use an earlier checkpoint.")
        action, limit = self._limits.apply(wanted, self._hand, self._was_open, self._table)
        if limit:
            self._clipped += 1
            self._warn_once(
                "clipped",
                f"An action was clipped to {limit}: {shown(pose_in(wanted))} to {shown(pose_in(action))}. A "
                "policy that is still learning does that at times. If a trained one keeps doing it, check "
                "that limit, and that the camera's extrinsics and the arm use the demos' frame.",
            )
        return action

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            logger.warning(message)


def goals_of(goals: Goals | None, given: str) -> Goals:
    if goals is None:
        raise ArmkitError(
            f"This policy was trained without goals, so it cannot use {given}. Leave that out, or train one "
            "with rlbench.goals=true."
        )
    return goals
