"""Checking what a policy is shown, which may come straight from a robot's drivers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, back_project
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation, ObservationSpec, low_dim_state
from armkit.helpers.resizing import resize_depth, resize_intrinsics, resize_rgb

MAX_MEDIAN_DEPTH = 20.0
"""Metres. No camera over a table sees this far, and in millimetres none sees this near."""

Reading = Mapping[str, Any]


def read_frame(observation: Reading, step: int, spec: ObservationSpec) -> Observation:
    """A copy of what the agent needs: `low_dim_state`, and each camera's RGB and cloud as (3, H, W)."""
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
