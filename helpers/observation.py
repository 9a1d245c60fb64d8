"""What an observation holds, whether it comes from a simulator, a stored demo or a robot.

Per camera: `<camera>_rgb` (3, H, W) uint8; `<camera>_depth` (H, W) float32 metres, 0 in a hole;
`<camera>_point_cloud` (3, H, W) float32 world metres, NaN in a hole; `<camera>_camera_intrinsics` (3, 3);
`<camera>_camera_extrinsics` (4, 4). Of the arm: `gripper_pose` (x y z, qx qy qz qw), `gripper_open` (0-d),
`gripper_joint_positions` (2), `joint_positions` and `joint_velocities`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import (
    Camera,
    FloatArray,
    back_project,
    camera_names,
    checked_resolution,
    pixel_target,
    resize_depth,
    resize_intrinsics,
    resize_rgb,
)
from armkit.helpers.errors import ArmkitError

Observation = dict[str, NDArray[Any]]

ACTION_SIZE = 8
"""Position, quaternion xyzw, gripper open."""
SUCCESS_REWARD = 100.0
FINGER_TRAVEL = 0.04
MAX_MEDIAN_DEPTH = 20.0
"""Metres. No camera over a table sees this far, and in millimetres none sees this near."""
Reading = Mapping[str, Any]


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


def pixel_labels(action: FloatArray, observation: Observation, spec: ObservationSpec) -> Observation:
    """Each `<camera>_pixel_coord` for an action that came with none, as for a demo's keypoint."""
    labels: Observation = {}
    for name in spec.cameras:
        camera = Camera(observation[f"{name}_camera_intrinsics"], observation[f"{name}_camera_extrinsics"])
        labels[f"{name}_pixel_coord"], _ = pixel_target(action[:3], camera, spec.image_shape)
    return labels


def read_frame(observation: Reading, step: int, spec: ObservationSpec) -> Observation:
    """What the agent needs, checked and copied: `low_dim_state`, and each camera's RGB and cloud (3, H, W).

    The observation may come straight from a robot's drivers.
    """
    shapes: dict[str, tuple[int, ...]] = {"gripper_open": (), "gripper_joint_positions": (2,)}
    if spec.include_pose:
        shapes["gripper_pose"] = (7,)
    arm = {key: _numbers(observation, key, shape) for key, shape in shapes.items()}
    frame: Observation = {"low_dim_state": low_dim_state(arm, step, spec)}
    for camera in spec.cameras:
        if f"{camera}_depth" in observation and f"{camera}_point_cloud" not in observation:
            rgb, cloud = _from_depth(observation, camera, spec.image_shape)
        else:
            rgb, cloud = (
                _image(observation, f"{camera}_{kind}", spec.image_shape) for kind in ("rgb", "point_cloud")
            )
        if rgb.dtype != np.uint8:
            raise ArmkitError(f"{camera}_rgb must be uint8, from 0 to 255, not {rgb.dtype}.")
        frame[f"{camera}_rgb"] = np.array(rgb.transpose(2, 0, 1), order="C")
        frame[f"{camera}_point_cloud"] = np.array(cloud.transpose(2, 0, 1), np.float32, order="C")
    return frame


def _from_depth(observation: Reading, camera: str, shape: tuple[int, int]) -> tuple[NDArray[Any], FloatArray]:
    """RGB and cloud (H, W, 3), resized from the sensor's size just as stored demos are."""
    depth = _array(observation, f"{camera}_depth")
    if depth.ndim != 2 or depth.size == 0:
        raise ArmkitError(f"{camera}_depth must have shape (height, width), not {depth.shape}.")
    source = depth.shape[0], depth.shape[1]
    rgb = resize_rgb(_image(observation, f"{camera}_rgb", source), shape)
    depth = resize_depth(np.where(np.isfinite(depth), depth, np.float32(0)), shape)
    if not (depth > 0).any():
        raise ArmkitError(f"{camera}_depth holds no measurement. Check the camera.")
    if (median := np.median(depth[depth > 0])) > MAX_MEDIAN_DEPTH:
        raise ArmkitError(
            f"{camera}_depth must be in metres, but its median is {median:g}. Divide millimetres by 1000."
        )
    intrinsics = _numbers(observation, f"{camera}_camera_intrinsics", (3, 3))
    if np.linalg.det(intrinsics) == 0:
        raise ArmkitError(
            f"{camera}_camera_intrinsics needs focal lengths other than 0, and a last row 0 0 1."
        )
    extrinsics = _numbers(observation, f"{camera}_camera_extrinsics", (4, 4))
    return rgb, back_project(depth, Camera(resize_intrinsics(intrinsics, source, shape), extrinsics))


def _array(observation: Reading, key: str) -> NDArray[Any]:
    if observation.get(key) is None:
        raise ArmkitError(f"The policy needs '{key}', and the observation has {', '.join(observation)}.")
    return np.asarray(observation[key])


def _numbers(observation: Reading, key: str, shape: tuple[int, ...]) -> NDArray[np.float64]:
    value = _array(observation, key).astype(np.float64).squeeze()
    if value.shape != shape or not np.isfinite(value).all():
        raise ArmkitError(f"{key} must be finite numbers of shape {shape}, not {value.tolist()}.")
    return value


def _image(observation: Reading, key: str, shape: tuple[int, int]) -> NDArray[Any]:
    """A three-channel image with its channels last, whichever way it was given."""
    image = _array(observation, key)
    if image.shape == (3, *shape):
        return image.transpose(1, 2, 0)
    if image.shape == (*shape, 3):
        return image
    raise ArmkitError(
        f"{key} has shape {image.shape}, not {(3, *shape)} or {(*shape, 3)}. Give RGB and a cloud at the "
        "size that the policy was trained on, or RGB and depth of any one size with their calibration."
    )
