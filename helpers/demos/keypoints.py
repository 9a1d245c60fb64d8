"""Keypoint discovery: the few frames of a demo whose poses are worth learning."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation
from armkit.helpers.settings import check_ranges

_Threshold = Annotated[float, Field(ge=0, allow_inf_nan=False, description="0 or more")]
_FRAMES_BETWEEN_STOPS = 4
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class KeypointConfig:
    """When the arm counts as stopped."""

    stop_speed: _Threshold = 0.1
    """Joint speed in rad/s that no joint may exceed."""
    stop_distance: _Threshold = 0.001
    """For demos without joint velocities: metres that the gripper may move in one frame."""
    stop_angle: _Threshold = 0.005
    """For demos without joint velocities: radians that the gripper may turn in one frame."""

    def __post_init__(self) -> None:
        check_ranges(self, "rlbench.keypoints.")


_DEFAULTS = KeypointConfig()


def keypoint_discovery(demo: Demo | Sequence[Observation], config: KeypointConfig = _DEFAULTS) -> list[int]:
    """The frames where the gripper opens or closes or the arm stops, and the last; never frame 0.

    Keyframes stored with the demo are returned instead, if it has any. No image is decoded.
    """
    if isinstance(demo, Demo):
        if demo._keyframes:
            return list(demo._keyframes)
        arm, name = demo.arm, str(demo.path)
    elif all(isinstance(frame, Mapping) for frame in demo):
        keys = {"gripper_open", "gripper_pose", "joint_velocities"}.intersection(*demo)
        arm, name = {key: np.array([frame[key] for frame in demo]) for key in keys}, "A demo"
    else:
        raise ArmkitError("keypoint_discovery takes one demo, such as demos[0], or a list of observations.")
    if len(demo) < 2:
        raise ArmkitError(f"{name} needs at least 2 frames to have a keypoint; it has {len(demo)}.")

    # Recorders that cannot measure velocities leave them out or fill them with zeros.
    measured = np.any(arm.get("joint_velocities", 0))
    for key in ("gripper_open", "joint_velocities" if measured else "gripper_pose"):
        if key not in arm:
            raise ArmkitError(f"Every frame of a demo needs '{key}' for its keypoints to be found.")
    if measured:
        still, setting = np.abs(arm["joint_velocities"]).max(axis=1) <= config.stop_speed, "stop_speed"
    else:
        still, setting = _gripper_is_still(arm["gripper_pose"], config), "stop_distance"
    keypoints = _keypoints(arm["gripper_open"] > 0.5, still)
    if still.mean() > 0.5 and len(keypoints) > 1:
        _log.warning(
            "%s counts as stopped in %d of its %d frames, which gives %d keypoints. "
            "If the arm is only slow, lower rlbench.keypoints.%s.",
            *(name, still.sum(), len(still), len(keypoints), setting),
        )
    return keypoints


def _gripper_is_still(poses: FloatArray, config: KeypointConfig) -> NDArray[np.bool_]:
    distance = np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1)
    quats = poses[:, 3:].astype(np.float64)
    quats /= np.linalg.norm(quats, axis=1, keepdims=True)
    angle = 2 * np.arccos(np.abs((quats[1:] * quats[:-1]).sum(axis=1)).clip(max=1))
    still = (distance <= config.stop_distance) & (angle <= config.stop_angle)
    # A demo starts from rest, as its joint velocities would show.
    return np.concatenate([[True], still])


def _keypoints(is_open: NDArray[np.bool_], still: NDArray[np.bool_]) -> list[int]:
    last = len(is_open) - 1
    last_stop = -math.inf
    keypoints = []
    for i in range(last + 1):
        gripper_steady = (is_open[max(i - 2, 0) : i + 2] == is_open[i]).all()
        stopped = still[i] and gripper_steady and i < last - 1 and i - last_stop > _FRAMES_BETWEEN_STOPS
        if stopped:
            last_stop = i
        if i > 0 and (stopped or i == last or is_open[i] != is_open[i - 1]):
            keypoints.append(i)
    if keypoints[-2:] == [last - 1, last]:
        del keypoints[-2]
    return keypoints
