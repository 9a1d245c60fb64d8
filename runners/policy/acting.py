"""Acting with trained weights, in a simulator or on a robot."""

import logging
import os
from collections import ChainMap, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from armkit.agents.common.devices import check_device
from armkit.agents.protocol import ActResult, Agent, AgentSpec
from armkit.helpers.camera import shown
from armkit.helpers.camera_check import Seen
from armkit.helpers.errors import ArmkitError, ObservationError
from armkit.helpers.observation import Observation, Reading, read_arm, read_frame, undistorted
from armkit.helpers.observation_check import check_observation
from armkit.runners.policy.checkpoints import (
    PolicyMetadata,
    SavedPolicy,
    find_checkpoint,
    goals_of,
    read_policy,
    use_encoder,
)
from armkit.runners.policy.demo_scene import scene_of_stored_demos
from armkit.runners.policy.safety import check_gripper, safeguards, with_safety

logger = logging.getLogger(__name__)


class Policy:
    """Turns observations into gripper poses. Call `reset` before each episode."""

    def __init__(
        self,
        agent: Agent,
        spec: AgentSpec,
        saved: SavedPolicy | None = None,
        *,
        _metadata: PolicyMetadata | None = None,
    ) -> None:
        self.spec = spec
        self._agent, self._saved = agent, saved
        self._goals, self._demos = (_metadata.goals, _metadata.demos) if _metadata else (None, ())
        found = scene_of_stored_demos(_metadata) if _metadata and _metadata.scene is None else None
        self._expected, self._limits = safeguards(spec, _metadata, found)
        self._lenses = _metadata.lenses if _metadata else {}
        # It outlasts a reset, since a camera may stall between episodes.
        self._seen: Seen | None = None
        self._hand: Any = None
        self._was_open = True
        self._table: float | None = None
        self._code: NDArray[np.float32] | None = None
        self._history: deque[Observation] = deque(maxlen=spec.observation.timesteps)
        self._step = self._clipped = 0
        self._commanded: Any = spec.start_pose
        self._said: set[str] = set()

    @property
    def clipped(self) -> int:
        """How many actions since `reset` lay outside the limits, and were moved onto them."""
        return self._clipped

    @property
    def goals(self) -> tuple[tuple[str, ...], ...]:
        """The sentences that it was taught for each of its goals. Empty for a policy without goals."""
        return tuple(goal.sentences for goal in self._goals.goals) if self._goals else ()

    def reset(self, goal: str | None = None) -> None:
        """A policy that was trained with goals needs one for each episode."""
        self._history.clear()
        self._step = self._clipped = 0
        self._commanded, self._table = self.spec.start_pose, None
        self._code = None  # So that a goal which is refused does not leave the last one in force.
        if goal is not None:
            self._code = goals_of(self._goals, "a goal").code(goal)
        self._require_goal()

    def _require_goal(self) -> None:
        if self._goals and self._code is None:
            raise ArmkitError(f"This policy needs a goal. Call policy.reset(goal={self.goals[0][0]!r}), say.")

    def act(self, observation: Mapping[str, Any]) -> NDArray[np.float32]:
        """The next action, inside the limits: x y z, qx qy qz qw, gripper open.

        An observation that cannot be right raises `ArmkitError`, and costs no step.
        """
        # A caller hears of each. Rollouts count them instead.
        self._said.discard("clipped")
        return self.decide(observation).action

    def decide(
        self, observation: Mapping[str, Any], *, generator: torch.Generator | None = None
    ) -> ActResult:
        """`act`, with the attention map too. Explores with noise from `generator` if there is one."""
        self._require_goal()
        if not isinstance(observation, Mapping):
            raise ObservationError(f"An observation is a dict of arrays, not a {type(observation).__name__}.")
        observation = undistorted(observation, self._lenses)
        self._check(observation)
        frame = self._read(observation)
        # Not the check's hand, which stays where it was until short steps add up.
        self._hand = read_arm(observation, (), ("gripper_pose",)).get("gripper_pose", self._commanded)
        self._was_open = frame["low_dim_state"][0] > 0.5
        history = [*self._history, frame][-self.spec.observation.timesteps :]
        history = [history[0]] * (self.spec.observation.timesteps - len(history)) + history
        batch = {key: torch.from_numpy(np.stack([past[key] for past in history])[None]) for key in frame}
        if self._code is not None:
            batch["goal"] = torch.tensor(self._code[None])
        with torch.no_grad():
            result = self._agent.act(batch, generator=generator)
        action = np.array(result.action, np.float32)
        if not np.isfinite(action).all():
            raise ArmkitError(f"The policy's action is not finite: {action}. Use an earlier checkpoint.")
        action, limited = self._limits.apply(action, self._hand, self._was_open, self._table)
        if limited:
            self._clipped += 1
            self._warn_once(
                "clipped",
                f"An action was clipped to {limited}: {shown(result.action[:7])} to {shown(action[:7])}. A "
                "policy that is still learning does that at times. If a trained one keeps doing it, check "
                "that limit, and that the camera's extrinsics and the arm use the demos' frame.",
            )
        self._history.append(frame)
        self._commanded = action[:7].copy()
        self._step = min(self._step + 1, self.spec.observation.episode_length)
        return replace(
            result, action=action, elements={**result.elements, "low_dim_state": frame["low_dim_state"]}
        )

    def _read(self, observation: Mapping[str, Any]) -> Observation:
        """With stand-ins for what the arm does not report."""
        spec, sees = self.spec, self.spec.observation
        given = read_arm(observation, (), ("gripper_joint_positions", *["gripper_pose"] * sees.include_pose))
        if sees.include_pose and "gripper_pose" not in given and spec.start_pose is not None:
            observation = ChainMap({"gripper_pose": self._commanded}, observation)  # type: ignore[arg-type]
            self._warn_once(
                "pose",
                "The observation has no gripper_pose, so the last action stands in for it, and at first the "
                "demos' usual start. Give it, or the policy cannot tell when the arm has not arrived.",
            )
        frame = read_frame(observation, self._step, sees)
        if "gripper_joint_positions" not in given and sees.finger_range != ():
            if spec.grasp_fingers is not None and frame["low_dim_state"][0] <= 0.5:
                # Shut all the way, they would say that every grasp had missed.
                frame["low_dim_state"][-3:-1] = spec.grasp_fingers
            self._warn_once(
                "fingers",
                "The observation has no gripper_joint_positions, so gripper_open stands in for them. "
                "If the demos had them, give them too.",
            )
        return frame

    def _within_limits(self, action: NDArray[Any]) -> NDArray[np.float32]:
        """Any action, made safe to take from the latest observation."""
        return self._limits.apply(action, self._hand, self._was_open, self._table)[0]

    def _check(self, observation: Reading) -> None:
        first = self._step == 0
        self._seen = check_observation(observation, self._expected, earlier=self._seen, first=first)
        check_gripper(observation, self.spec.observation, self._demos, first=first)
        self._table = min(self._seen.tables, default=self._table)

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            logger.warning(message)


def policy_of(agent: Agent, metadata: PolicyMetadata, saved: SavedPolicy | None = None) -> Policy:
    return Policy(agent, metadata.spec, saved, _metadata=metadata)


def load_policy(
    path: str | os.PathLike[str],
    *,
    device: str = "cpu",
    encoder: str | os.PathLike[str] | None = None,
    scene_bounds: Sequence[float] | None = None,
    max_step: float | None = None,
    max_tilt: float | None = None,
    max_turn: float | None = None,
    check_calibration: bool | None = None,
) -> Policy:
    """The policy in a checkpoint, or in a run's best checkpoint: its last, if it names no best.

    `encoder` is where its sentence encoder is now, if not where it was in training. The arguments after it
    take the place of the run's `rlbench.*` settings. The bounds can only be narrowed.
    """
    check_device(str(device))
    settings = {
        "scene_bounds": None if scene_bounds is None else np.ravel(scene_bounds).tolist(),
        "max_step": max_step,
        "max_tilt": max_tilt,
        "max_turn": max_turn,
        "check_calibration": check_calibration,
    }
    saved = read_policy(find_checkpoint(path), device=device)
    saved = with_safety(saved, {key: value for key, value in settings.items() if value is not None})
    use_encoder(saved.metadata, encoder)
    return policy_of(saved.agent, saved.metadata, saved)
