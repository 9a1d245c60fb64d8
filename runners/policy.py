"""Acting with trained weights, in a simulator or on a robot."""

import os
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from armkit.agents.protocol import ActResult, Agent, AgentSpec
from armkit.helpers.camera import Camera, back_project
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation, low_dim_state
from armkit.runners.checkpoints import find_checkpoint
from armkit.runners.saved_policy import read_policy

MAX_MEDIAN_DEPTH = 20.0
"""Metres. No camera over a table sees this far, and in millimetres none sees this near."""


class Policy:
    """Turns observations into gripper poses. Call `reset` before each episode."""

    def __init__(self, agent: Agent, spec: AgentSpec) -> None:
        self.spec = spec
        self._agent = agent
        self._history: deque[Observation] = deque(maxlen=spec.observation.timesteps)
        self._step = 0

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
        frame = self._frame(observation)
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

    def _frame(self, observation: Mapping[str, Any]) -> Observation:
        spec = self.spec.observation
        shapes: dict[str, tuple[int, ...]] = {"gripper_open": (), "gripper_joint_positions": (2,)}
        if spec.include_pose:
            shapes["gripper_pose"] = (7,)
        arm = {key: _numbers(observation, key, shape) for key, shape in shapes.items()}
        frame: Observation = {"low_dim_state": low_dim_state(arm, self._step, spec)}
        for camera in spec.cameras:
            rgb = _image(observation, f"{camera}_rgb", spec.image_shape)
            if rgb.dtype != np.uint8:
                raise ArmkitError(f"{camera}_rgb must be uint8, from 0 to 255, not {rgb.dtype}.")
            frame[f"{camera}_rgb"] = np.array(rgb, order="C")
            cloud = _cloud(observation, camera, spec.image_shape)
            frame[f"{camera}_point_cloud"] = np.array(cloud, np.float32, order="C")
        return frame


def load_policy(path: str | os.PathLike[str], *, device: str = "cpu") -> Policy:
    """The policy in a checkpoint, or in a run's best checkpoint."""
    saved = read_policy(find_checkpoint(path))
    agent = saved.card.build_agent(device)
    agent.load_policy_state(saved.weights)
    return Policy(agent, saved.card.spec)


def _clip_position(position: NDArray[np.float32], bounds: tuple[float, ...]) -> NDArray[np.float32]:
    # One step inwards, since rounding a bound to float32 can move it outside.
    low, high = np.array(bounds, np.float32).reshape(2, 3)
    return np.clip(position, np.nextafter(low, high), np.nextafter(high, low))


def _array(observation: Mapping[str, Any], key: str) -> NDArray[Any]:
    if observation.get(key) is None:
        raise ArmkitError(f"The policy needs '{key}', and the observation has {', '.join(observation)}.")
    return np.asarray(observation[key])


def _numbers(observation: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> NDArray[np.float64]:
    value = _array(observation, key).astype(np.float64).squeeze()
    if value.shape != shape or not np.isfinite(value).all():
        raise ArmkitError(f"{key} must be finite numbers of shape {shape}, not {value.tolist()}.")
    return value


def _image(observation: Mapping[str, Any], key: str, shape: tuple[int, int]) -> NDArray[Any]:
    """A three-channel image with its channels first, whichever way it was given."""
    image = _array(observation, key)
    if image.shape == (3, *shape):
        return image
    if image.shape == (*shape, 3):
        return image.transpose(2, 0, 1)
    raise ArmkitError(
        f"{key} has shape {image.shape}, but the policy was trained on {(3, *shape)} or {(*shape, 3)}. "
        "Resize the images, and scale the intrinsics with them."
    )


def _cloud(observation: Mapping[str, Any], camera: str, shape: tuple[int, int]) -> NDArray[Any]:
    if f"{camera}_point_cloud" in observation or f"{camera}_depth" not in observation:
        return _image(observation, f"{camera}_point_cloud", shape)
    depth = _array(observation, f"{camera}_depth").astype(np.float64)
    if depth.shape != shape:
        raise ArmkitError(f"{camera}_depth has shape {depth.shape}, but the policy was trained on {shape}.")
    seen = np.isfinite(depth) & (depth > 0)
    if not seen.any():
        raise ArmkitError(f"{camera}_depth holds no measurement. Check the camera.")
    if (median := np.median(depth[seen])) > MAX_MEDIAN_DEPTH:
        raise ArmkitError(f"{camera}_depth must be in metres, but its median is {median:g}. Millimetres?")
    calibration = Camera(
        intrinsics=_numbers(observation, f"{camera}_camera_intrinsics", (3, 3)),
        extrinsics=_numbers(observation, f"{camera}_camera_extrinsics", (4, 4)),
    )
    return back_project(np.where(seen, depth, 0.0), calibration).transpose(2, 0, 1)
