"""Acting with trained weights, in a simulator or on a robot."""

import logging
import os
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from armkit.agents.common.devices import check_device
from armkit.agents.protocol import ActResult, Agent, AgentSpec
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation, read_frame
from armkit.runners.policy.checkpoints import find_checkpoint, read_policy

logger = logging.getLogger(__name__)


class Policy:
    """Turns observations into gripper poses. Call `reset` before each episode."""

    def __init__(self, agent: Agent, spec: AgentSpec) -> None:
        self.spec = spec
        self._agent = agent
        self._history: deque[Observation] = deque(maxlen=spec.observation.timesteps)
        self._step = 0
        self._expects_fingers = spec.observation.finger_range != ()

    def reset(self) -> None:
        self._history.clear()
        self._step = 0

    def act(self, observation: Mapping[str, Any]) -> NDArray[np.float32]:
        """The next action, inside the scene bounds: x y z, qx qy qz qw, gripper open."""
        return self.decide(observation).action

    def decide(
        self, observation: Mapping[str, Any], *, generator: torch.Generator | None = None
    ) -> ActResult:
        """`act`, with the attention map too. Explores with noise from `generator` if there is one."""
        frame = read_frame(observation, self._step, self.spec.observation)
        if observation.get("gripper_joint_positions") is None and self._expects_fingers:
            self._expects_fingers = False
            logger.warning(
                "The observation has no gripper_joint_positions, so gripper_open stands in for them. "
                "If the demos had them, give them too."
            )
        history = [*self._history, frame][-self.spec.observation.timesteps :]
        history = [history[0]] * (self.spec.observation.timesteps - len(history)) + history
        batch = {key: torch.from_numpy(np.stack([past[key] for past in history])[None]) for key in frame}
        with torch.no_grad():
            result = self._agent.act(batch, generator=generator)
        action = np.array(result.action, np.float32)
        if not np.isfinite(action).all():
            raise ArmkitError(f"The policy's action is not finite: {action}. Use an earlier checkpoint.")
        action[:3] = _clip_position(action[:3], self.spec.scene_bounds)
        self._history.append(frame)
        self._step = min(self._step + 1, self.spec.observation.episode_length)
        return replace(
            result, action=action, elements={**result.elements, "low_dim_state": frame["low_dim_state"]}
        )


def load_policy(path: str | os.PathLike[str], *, device: str = "cpu") -> Policy:
    """The policy in a checkpoint, or in a run's best checkpoint: its last, if it names no best."""
    check_device(str(device))
    saved = read_policy(find_checkpoint(path), device=device)
    return Policy(saved.agent, saved.metadata.spec)


def _clip_position(position: NDArray[np.float32], bounds: tuple[float, ...]) -> NDArray[np.float32]:
    # One step inwards, since rounding a bound to float32 can move it outside.
    low, high = np.array(bounds, np.float32).reshape(2, 3)
    return np.clip(position, np.nextafter(low, high), np.nextafter(high, low))
