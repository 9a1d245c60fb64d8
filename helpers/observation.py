"""What an observation holds, whether it comes from a simulator, a stored demo or a robot.

Per camera: `<camera>_rgb` (3, H, W) uint8; `<camera>_depth` (H, W) float32 metres, 0 in a hole;
`<camera>_point_cloud` (3, H, W) float32 world metres, NaN in a hole; `<camera>_camera_intrinsics` (3, 3);
`<camera>_camera_extrinsics` (4, 4). Of the arm: `gripper_pose` (x y z, qx qy qz qw), `gripper_open` (0-d),
`gripper_joint_positions` (2), `joint_positions` and `joint_velocities`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, back_project, camera_names, checked_resolution
from armkit.helpers.errors import ArmkitError

Observation = dict[str, NDArray[Any]]

ACTION_SIZE = 8
"""Position, quaternion xyzw, gripper open."""
SUCCESS_REWARD = 100.0
FINGER_TRAVEL = 0.04


@dataclass(frozen=True, kw_only=True)
class ObservationSpec:
    """What an agent is shown."""

    cameras: tuple[str, ...] = ("front",)
    resolution: tuple[int, int] = (128, 128)
    """(width, height)."""
    episode_length: int = 10
    timesteps: int = 1
    """Frames of history, the latest included."""
    include_pose: bool = False
    """Whether `low_dim_state` holds the gripper pose."""
    time_lag: int = 0
    """Steps by which time runs late in `low_dim_state`: 1 for weights from the published ARM code."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cameras", camera_names(self.cameras))
        object.__setattr__(self, "resolution", checked_resolution(self.resolution))
        for key in ("episode_length", "timesteps"):
            if getattr(self, key) < 1:
                raise ArmkitError(f"{key} must be 1 or more, not {getattr(self, key)}.")

    @property
    def image_shape(self) -> tuple[int, int]:
        """(height, width)."""
        return self.resolution[1], self.resolution[0]

    @property
    def low_dim_size(self) -> int:
        return 11 if self.include_pose else 4


def camera_elements(name: str, rgb: NDArray[np.uint8], depth: FloatArray, camera: Camera) -> Observation:
    """One camera's part of an observation, from RGB (H, W, 3) and depth (H, W) in metres."""
    cloud = np.ascontiguousarray(back_project(depth, camera).transpose(2, 0, 1), np.float32)
    return {**camera_readings(name, rgb, depth, camera), f"{name}_point_cloud": cloud}


def camera_readings(name: str, rgb: NDArray[np.uint8], depth: FloatArray, camera: Camera) -> Observation:
    """The same without the point cloud."""
    return {
        f"{name}_rgb": np.ascontiguousarray(rgb.transpose(2, 0, 1)),
        f"{name}_depth": depth.astype(np.float32),
        f"{name}_camera_intrinsics": camera.intrinsics,
        f"{name}_camera_extrinsics": camera.extrinsics,
    }


def low_dim_state(observation: Observation, step: int, spec: ObservationSpec) -> NDArray[np.float32]:
    """Proprioception after `step` actions: gripper open, [pose], two fingers, and time from 1 down to -1."""
    pose = observation["gripper_pose"] if spec.include_pose else np.empty(0)
    fingers = np.clip(observation["gripper_joint_positions"], 0.0, FINGER_TRAVEL)
    time = 1.0 - 2.0 * max(step - spec.time_lag, 0) / max(spec.episode_length - 1, 1)
    return np.hstack([observation["gripper_open"], pose, fingers, time]).astype(np.float32)
