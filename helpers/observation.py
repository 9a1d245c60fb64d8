"""What an observation holds, whether it comes from a simulator, a stored demo or a robot.

Per camera: `<camera>_rgb` (3, H, W) uint8; `<camera>_depth` (H, W) float32 metres, 0 in a hole;
`<camera>_point_cloud` (3, H, W) float32 world metres, NaN in a hole; `<camera>_camera_intrinsics` (3, 3);
`<camera>_camera_extrinsics` (4, 4). Of the arm: `gripper_pose` (x y z, qx qy qz qw), `gripper_open` (0-d),
`gripper_joint_positions` (2 or more), `joint_positions` and `joint_velocities`.
"""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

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
from armkit.helpers.errors import ArmkitError, ObservationError
from armkit.helpers.lens import Lens
from armkit.helpers.spaces import POSE_SIZE, Action, ArmState, Pose

Observation = dict[str, NDArray[Any]]

SUCCESS_REWARD = 100.0
FINGER_TRAVEL = 0.04
THINNEST = 0.0015
"""The least opening of a finger, in metres, at which a grasp can be told from an empty gripper."""
MAX_MEDIAN_DEPTH = 20.0
"""Metres. No camera over a table sees this far, so a greater median means that depth is in millimetres."""
MAX_JOINTS = 64
CAMERA_KEYS = ("rgb", "depth", "camera_intrinsics", "camera_extrinsics")
Reading = Mapping[str, Any]
GripperState = Literal["open", "holding", "empty", "closed"]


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
    finger_range: tuple[tuple[float, float], ...] | None = None
    """What each gripper joint reads when closed and when open. None is a Panda's two fingers, in metres."""
    open_above: float | None = None
    """For a `gripper_open` that is a measured width: the reading above which the gripper is open."""
    goal_size: int = 0
    """The numbers in `goal`, which says what to do. 0 for a policy without goals."""
    memory_size: int = 0
    """The numbers in `memory`, which tells look-alike steps apart. 0 for a policy without one."""
    choice_size: int = 0
    """The numbers in `choice`, which replay keeps with each action's `duration` for an agent that reviews."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cameras", camera_names(self.cameras))
        object.__setattr__(self, "resolution", checked_resolution(self.resolution))
        if self.finger_range is not None:
            object.__setattr__(self, "finger_range", tuple(map(tuple, self.finger_range)))
        for key in ("episode_length", "timesteps"):
            if getattr(self, key) < 1:
                raise ArmkitError(f"{key} must be 1 or more, not {getattr(self, key)}.")

    @property
    def image_shape(self) -> tuple[int, int]:
        """(height, width)."""
        return self.resolution[1], self.resolution[0]

    @property
    def low_dim_size(self) -> int:
        return ArmState.size(self.include_pose)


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
    """An `ArmState` after `step` actions, as one vector."""
    pose = Pose.of(observation["gripper_pose"] if spec.include_pose else np.empty(0))
    time = 1.0 - 2.0 * max(step - spec.time_lag, 0) / max(spec.episode_length - 1, 1)
    state = ArmState(
        observation["gripper_open"], pose.position, pose.quat_xyzw, _fingers(observation, spec), time
    )
    return np.hstack(state).astype(np.float32)


def _fingers(observation: Observation, spec: ObservationSpec) -> FloatArray:
    """Any gripper as two fingers that go from 0 to `FINGER_TRAVEL`."""
    joints = observation.get("gripper_joint_positions")
    if joints is not None and spec.finger_range is None:
        return np.clip(np.resize(joints, 2), 0.0, FINGER_TRAVEL)
    ends = np.reshape(spec.finger_range or (), (-1, 2))
    moves = ends[:, 0] != ends[:, 1]
    if joints is None or not moves.any():
        return np.full(2, FINGER_TRAVEL * observation["gripper_open"])
    if max(joints.size, 2) != len(ends):
        raise ObservationError(
            f"gripper_joint_positions has {joints.size} values, and the demos' gripper had {len(ends)}."
        )
    closed, opened = ends[moves].T
    # The clip is wider than the demos' range, since an empty gripper closes further than one that holds.
    shares = np.clip((np.resize(joints, len(ends))[moves] - closed) / (opened - closed), -1, 2)
    return FINGER_TRAVEL * np.array([half.mean() for half in np.array_split(shares.repeat(2), 2)])


def empty_width(spec: ObservationSpec) -> float:
    """The most that a finger reads when closed on nothing. With a `finger_range`, 0 is the demos' grasp."""
    return -0.1 * FINGER_TRAVEL if spec.finger_range else 0.0


def gripper_state(observation: Reading, spec: ObservationSpec) -> GripperState:
    """`closed` is for fingers that are not measured, so that `holding` cannot be told from `empty`."""
    arm = _read_gripper(observation, spec)
    if arm["gripper_open"] > 0.5:
        return "open"
    if spec.finger_range == () or "gripper_joint_positions" not in arm:
        return "closed"
    return "empty" if _fingers(arm, spec).mean() < empty_width(spec) + THINNEST / 2 else "holding"


def _read_gripper(observation: Reading, spec: ObservationSpec) -> Observation:
    arm = read_arm(observation, ("gripper_open",), ("gripper_joint_positions",))
    if spec.open_above is not None and not is_flag(observation["gripper_open"]):
        arm["gripper_open"] = np.array(arm["gripper_open"] > spec.open_above, float)
    return arm


def is_flag(reading: Any) -> bool:
    """True or False say open or closed on any gripper. A number is on the scale of the demos' own."""
    return np.asarray(reading).dtype == bool


def pixel_labels(action: FloatArray, observation: Observation, spec: ObservationSpec) -> Observation:
    """Each `<camera>_pixel_coord` for an action that came with none, as for a demo's keypoint."""
    labels: Observation = {}
    for name in spec.cameras:
        camera = Camera(observation[f"{name}_camera_intrinsics"], observation[f"{name}_camera_extrinsics"])
        labels[f"{name}_pixel_coord"], _ = pixel_target(Action.of(action).position, camera, spec.image_shape)
    return labels


def read_frame(observation: Reading, step: int, spec: ObservationSpec) -> Observation:
    """What the agent needs, checked and copied: `low_dim_state`, and each camera's RGB and cloud (3, H, W).

    The observation may come straight from a robot's drivers.
    """
    arm = _read_gripper(observation, spec)
    if spec.include_pose:
        arm |= read_arm(observation, ("gripper_pose",), ())
    frame: Observation = {"low_dim_state": low_dim_state(arm, step, spec)}
    for camera in spec.cameras:
        if has_usable_cloud(observation, camera, spec.image_shape):
            rgb, cloud = read_cloud(observation, camera)
            rgb, cloud = resize_rgb(rgb, spec.image_shape), resize_rgb(cloud, spec.image_shape)
            if not np.isfinite(cloud).any():
                raise ObservationError(f"{camera}_point_cloud holds no measurement. Check the camera.")
        else:
            rgb, depth, calibration = _resized_camera(observation, camera, spec.image_shape)
            cloud = back_project(depth, calibration)
        frame[f"{camera}_rgb"] = np.array(rgb.transpose(2, 0, 1), order="C")
        frame[f"{camera}_point_cloud"] = np.array(cloud.transpose(2, 0, 1), np.float32, order="C")
    return frame


def read_cameras(observation: Reading, spec: ObservationSpec) -> Observation:
    """What replay stores of the cameras. They are copies, since a driver may write into its arrays again."""
    readings: Observation = {}
    for name in spec.cameras:
        readings |= camera_readings(name, *_resized_camera(observation, name, spec.image_shape))
    return {key: value.copy() for key, value in readings.items()}


def read_rgb(observation: Reading, camera: str) -> NDArray[np.uint8]:
    """(H, W, 3), at the sensor's size."""
    return _image(observation, f"{camera}_rgb")


def read_arm(observation: Reading, needed: tuple[str, ...], optional: tuple[str, ...]) -> Observation:
    """These of the arm's keys, checked and copied. One that is None or empty counts as absent."""
    shapes = {"gripper_open": (), "gripper_pose": (POSE_SIZE,)}
    given = [key for key in optional if observation.get(key) is not None and _array(observation, key).size]
    return {key: _numbers(observation, key, shapes.get(key)) for key in (*needed, *given)}


def raw_camera(observation: Reading, camera: str) -> tuple[NDArray[np.uint8], NDArray[Any], Camera]:
    """RGB (H, W, 3), depth (H, W) with its holes as they came, and calibration: checked, and not copied."""
    depth = _array(observation, f"{camera}_depth")
    depth = depth[..., 0] if depth.shape[2:] == (1,) else depth
    if depth.ndim != 2 or depth.size == 0:
        raise ObservationError(f"{camera}_depth must have shape (height, width), not {depth.shape}.")
    rgb = _rgb(observation, camera, (depth.shape[0], depth.shape[1]))
    some = depth[:: len(depth) // 32 + 1, :: depth.shape[1] // 32 + 1]
    some = some[(some > 0) & (some < np.inf)]
    if 2 * np.count_nonzero(some > MAX_MEDIAN_DEPTH) > len(some):
        raise ObservationError(
            f"{camera}_depth must be in metres, but its median is {np.median(some):g}. "
            "Divide millimetres by 1000."
        )
    intrinsics = _numbers(observation, f"{camera}_camera_intrinsics", (3, 3))
    if np.linalg.det(intrinsics) == 0:
        raise ObservationError(
            f"{camera}_camera_intrinsics needs focal lengths other than 0, and a last row 0 0 1."
        )
    return rgb, depth, Camera(intrinsics, _numbers(observation, f"{camera}_camera_extrinsics", (4, 4)))


def read_camera(observation: Reading, camera: str) -> tuple[NDArray[np.uint8], FloatArray, Camera]:
    """`raw_camera`, with 0 in every hole."""
    rgb, depth, calibration = raw_camera(observation, camera)
    return rgb, np.where(np.isfinite(depth) & (depth > 0), depth, np.float32(0)), calibration


def read_cloud(observation: Reading, camera: str) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """RGB and world points, both (H, W, 3)."""
    cloud = _image(observation, f"{camera}_point_cloud")
    return _rgb(observation, camera, cloud.shape[:2]), cloud


def has_depth(observation: Reading, camera: str) -> bool:
    """Whether the observation has this camera's RGB, depth and calibration."""
    return all(observation.get(f"{camera}_{key}") is not None for key in CAMERA_KEYS)


def has_usable_cloud(observation: Reading, camera: str, shape: tuple[int, int]) -> bool:
    """A cloud of another size is used only if there is no depth, since demos are resized from their depth."""
    if (cloud := observation.get(f"{camera}_point_cloud")) is None:
        return False
    return not has_depth(observation, camera) or np.shape(cloud) in ((3, *shape), (*shape, 3))


def undistorted(observation: Reading, lenses: Mapping[str, Lens]) -> Reading:
    """Undistort these cameras' images as the demos' were, unless `<camera>_undistorted` is true."""
    for name, lens in lenses.items():
        if not np.all(observation.get(f"{name}_undistorted", False)):
            if observation.get(f"{name}_point_cloud") is not None and not has_depth(observation, name):
                raise ObservationError(
                    f"The demos' {name} images were undistorted, and a point cloud cannot be. Give its "
                    f"depth and calibration, or add {name}_undistorted: True if it is undistorted."
                )
            rgb, depth, camera = read_camera(observation, name)
            rgb, depth = lens.undistort(
                np.ascontiguousarray(rgb), depth.astype(np.float32), camera.intrinsics
            )
            images = {"rgb": rgb, "depth": depth, "point_cloud": None, "undistorted": True}
            observation = {**observation, **{f"{name}_{key}": value for key, value in images.items()}}
    return observation


def _resized_camera(
    observation: Reading, name: str, shape: tuple[int, int]
) -> tuple[NDArray[np.uint8], FloatArray, Camera]:
    """`read_camera`, resized just as stored demos are."""
    rgb, depth, camera = read_camera(observation, name)
    intrinsics = resize_intrinsics(camera.intrinsics, (depth.shape[0], depth.shape[1]), shape)
    depth = resize_depth(depth, shape)
    if not (depth > 0).any():
        raise ObservationError(f"{name}_depth holds no measurement. Check the camera.")
    return resize_rgb(rgb, shape), depth, Camera(intrinsics, camera.extrinsics)


def missing(observation: Reading, key: str) -> str:
    """The message for an observation that lacks this key."""
    given = ", ".join(str(name) for name in observation if name != key and observation[name] is not None)
    return f"An observation needs '{key}', and this one has {given or 'nothing'}."


def _array(observation: Reading, key: str) -> NDArray[Any]:
    if observation.get(key) is None:
        raise ObservationError(missing(observation, key))
    try:
        array = np.asarray(observation[key])
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError):
        raise ObservationError(f"{key} must be numbers, not {reprlib.repr(observation[key])}.") from None


def _numbers(observation: Reading, key: str, shape: tuple[int, ...] | None) -> NDArray[np.float64]:
    """With no shape, one number for each joint."""
    value = _array(observation, key).astype(np.float64).squeeze()
    if shape is None:
        value, shape = np.atleast_1d(value), (min(value.size, MAX_JOINTS),)
    if value.shape != shape or not np.isfinite(value).all():
        shown = value.tolist() if value.size <= 16 else value.shape
        raise ObservationError(f"{key} must be finite numbers of shape {shape}, not {shown}.")
    return value


def _rgb(observation: Reading, camera: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    rgb = _image(observation, f"{camera}_rgb", shape)
    if rgb.dtype != np.uint8:
        raise ObservationError(f"{camera}_rgb must be uint8, from 0 to 255, not {rgb.dtype}.")
    return rgb


def _image(observation: Reading, key: str, shape: tuple[int, ...] | None = None) -> NDArray[Any]:
    """A three-channel image, of that size or any, with its channels last whichever way it was given."""
    image = _array(observation, key)
    if image.ndim == 3 and image.size:
        if image.shape == (3, *(shape or image.shape[1:])):
            return image.transpose(1, 2, 0)
        if image.shape == (*(shape or image.shape[:2]), 3):
            return image
    height, width = shape or ("height", "width")
    raise ObservationError(
        f"{key} has shape {image.shape}, not (3, {height}, {width}) or ({height}, {width}, 3). Give RGB of "
        "any size, and depth or a point cloud that is aligned to it."
    )
