"""Acting with trained weights, in a simulator or on a robot."""

import logging
import os
from collections import ChainMap, deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from armkit.agents.common.devices import check_device
from armkit.agents.protocol import ActResult, Agent, AgentSpec
from armkit.helpers.demos.problems import misses_bounds
from armkit.helpers.errors import ArmkitError
from armkit.helpers.goals import Goals
from armkit.helpers.observation import Observation, read_arm, read_frame
from armkit.runners.policy.checkpoints import (
    PolicyMetadata,
    SavedPolicy,
    find_checkpoint,
    goals_of,
    read_policy,
    use_encoder,
)

logger = logging.getLogger(__name__)

_ROUNDING = 1e-5


class Policy:
    """Turns observations into gripper poses. Call `reset` before each episode."""

    def __init__(
        self, agent: Agent, spec: AgentSpec, saved: SavedPolicy | None = None, *, _goals: Goals | None = None
    ) -> None:
        self.spec = spec
        self._agent, self._saved, self._goals = agent, saved, _goals
        self._code: NDArray[np.float32] | None = None
        self._history: deque[Observation] = deque(maxlen=spec.observation.timesteps)
        self._step = self._clipped = 0
        self._commanded: Any = spec.start_pose
        self._said: set[str] = set()

    @property
    def clipped(self) -> int:
        """How many actions since `reset` lay outside the scene bounds, and were moved onto them."""
        return self._clipped

    @property
    def goals(self) -> tuple[tuple[str, ...], ...]:
        """The sentences that it was taught for each of its goals. Empty for a policy without goals."""
        return tuple(goal.sentences for goal in self._goals.goals) if self._goals else ()

    def reset(self, goal: str | None = None) -> None:
        """A policy that was trained with goals needs one for each episode."""
        self._history.clear()
        self._step = self._clipped = 0
        self._commanded = self.spec.start_pose
        self._code = None  # So that a goal which is refused does not leave the last one in force.
        if goal is not None:
            self._code = goals_of(self._goals, "a goal").code(goal)
        self._require_goal()

    def _require_goal(self) -> None:
        if self._goals and self._code is None:
            raise ArmkitError(f"This policy needs a goal. Call policy.reset(goal={self.goals[0][0]!r}), say.")

    def act(self, observation: Mapping[str, Any]) -> NDArray[np.float32]:
        """The next action, inside the scene bounds: x y z, qx qy qz qw, gripper open."""
        # A caller hears of each. Rollouts count them instead.
        self._said.discard("clipped")
        return self.decide(observation).action

    def decide(
        self, observation: Mapping[str, Any], *, generator: torch.Generator | None = None
    ) -> ActResult:
        """`act`, with the attention map too. Explores with noise from `generator` if there is one."""
        self._require_goal()
        frame = self._read(observation)
        if self._step == 0:
            self._check_view(frame)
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
        action[:3] = self._clip(action[:3])
        self._history.append(frame)
        self._commanded = action[:7].copy()
        self._step = min(self._step + 1, self.spec.observation.episode_length)
        return replace(
            result, action=action, elements={**result.elements, "low_dim_state": frame["low_dim_state"]}
        )

    def _read(self, observation: Mapping[str, Any]) -> Observation:
        """With stand-ins for what the arm does not report."""
        spec, shown = self.spec, self.spec.observation
        given = read_arm(observation, (), ("gripper_joint_positions", *["gripper_pose"] * shown.include_pose))
        if shown.include_pose and "gripper_pose" not in given and spec.start_pose is not None:
            observation = ChainMap({"gripper_pose": self._commanded}, observation)  # type: ignore[arg-type]
            self._warn_once(
                "pose",
                "The observation has no gripper_pose, so the last action stands in for it, and at first the "
                "demos' usual start. Give it, or the policy cannot tell when the arm has not arrived.",
            )
        frame = read_frame(observation, self._step, shown)
        if "gripper_joint_positions" not in given and shown.finger_range != ():
            if spec.grasp_fingers is not None and frame["low_dim_state"][0] <= 0.5:
                # Shut all the way, they would say that every grasp had missed.
                frame["low_dim_state"][-3:-1] = spec.grasp_fingers
            self._warn_once(
                "fingers",
                "The observation has no gripper_joint_positions, so gripper_open stands in for them. "
                "If the demos had them, give them too.",
            )
        return frame

    def _clip(self, position: NDArray[np.float32]) -> NDArray[np.float32]:
        inside = clip_position(position, self.spec.scene_bounds)
        if abs(inside - position).max() > _ROUNDING:
            self._clipped += 1
            self._warn_once(
                "clipped",
                f"An action was clipped to rlbench.scene_bounds: {_shown(position)} to {_shown(inside)}. "
                "A policy that is still learning does that at times. If a trained one keeps doing it, check "
                "that the camera's extrinsics and the arm use the demos' frame.",
            )
        return inside

    def _check_view(self, frame: Observation) -> None:
        """A method that only ever acts inside the bounds has nothing to clip, however wrong the frame."""
        clouds = [frame[f"{camera}_point_cloud"].reshape(3, -1).T for camera in self.spec.observation.cameras]
        if all(misses_bounds(cloud, self.spec.scene_bounds) for cloud in clouds):
            self._warn_once(
                "view",
                "The cameras see almost nothing inside rlbench.scene_bounds, "
                f"{_shown(self.spec.scene_bounds)}. Check that their extrinsics are camera-to-world, in the "
                "demos' frame.",
            )

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            logger.warning(message)


def policy_of(agent: Agent, metadata: PolicyMetadata, saved: SavedPolicy | None = None) -> Policy:
    return Policy(agent, metadata.spec, saved, _goals=metadata.goals)


def load_policy(
    path: str | os.PathLike[str], *, device: str = "cpu", encoder: str | os.PathLike[str] | None = None
) -> Policy:
    """The policy in a checkpoint, or in a run's best checkpoint: its last, if it names no best.

    `encoder` is where its sentence encoder is now, if not where it was in training.
    """
    check_device(str(device))
    saved = read_policy(find_checkpoint(path), device=device)
    use_encoder(saved.metadata, encoder)
    return policy_of(saved.agent, saved.metadata, saved)


def _shown(metres: Any) -> list[float]:
    return np.round(np.asarray(metres, np.float64), 3).tolist()


def clip_position(position: NDArray[np.float32], bounds: tuple[float, ...]) -> NDArray[np.float32]:
    # One step inwards, since rounding a bound to float32 can move it outside.
    low, high = np.array(bounds, np.float32).reshape(2, 3)
    return np.clip(position, np.nextafter(low, high), np.nextafter(high, low))
