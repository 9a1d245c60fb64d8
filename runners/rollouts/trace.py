"""What an evaluation keeps of each step: the numbers, and what the policy saw."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from armkit.agents.protocol import ActResult
from armkit.helpers.camera import Camera, resize_intrinsics, resize_rgb
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import Document
from armkit.helpers.observation import ObservationSpec, Reading, gripper_state, read_arm, read_rgb


class StepImage(NamedTuple):
    """The image of the camera that a policy attended to, at the policy's resolution."""

    rgb: NDArray[np.uint8]
    camera: Camera | None
    """None if the observation had a point cloud in place of calibration."""
    attention: NDArray[Any] | None


def step_image(observation: Reading, spec: ObservationSpec, decision: ActResult | None = None) -> StepImage:
    name, attention = spec.cameras[0], None
    if decision is not None:
        attention = decision.attention
        if decision.attentions is not None:
            name = _looked_at(decision, spec)[0] or name
            attention = decision.attentions[spec.cameras.index(name)]
    rgb, camera = read_rgb(observation, name), None
    intrinsics, extrinsics = (
        observation.get(f"{name}_camera_{key}", ()) for key in ("intrinsics", "extrinsics")
    )
    if np.shape(intrinsics) == (3, 3) and np.shape(extrinsics) == (4, 4):
        resized = resize_intrinsics(np.array(intrinsics, float), (len(rgb), rgb.shape[1]), spec.image_shape)
        camera = Camera(resized, np.array(extrinsics, float))
    return StepImage(resize_rgb(rgb, spec.image_shape).copy(), camera, attention)


def describe_step(decision: ActResult, after: Reading, spec: ObservationSpec) -> Document:
    """The action that was chosen, and the gripper's pose and state afterwards."""
    camera, pixel = _looked_at(decision, spec)
    value = math.nan if decision.value is None else float(decision.value)
    step = {
        "action": rounded(decision.action),
        "camera": camera,
        "pixel": pixel,
        "value": round(value, 5) if math.isfinite(value) else None,
        "reached": None,
        "gripper": None,
        "fingers": None,
        "colour": None,
    }
    with suppress(ArmkitError):  # An episode's last observation may be incomplete.
        step["gripper"] = gripper_state(after, spec)
        step["reached"] = rounded(read_arm(after, ("gripper_pose",), ())["gripper_pose"])
    return step


def rounded(numbers: NDArray[Any]) -> list[float]:
    return np.round(numbers.astype(np.float64), 5).tolist()


def _looked_at(decision: ActResult, spec: ObservationSpec) -> tuple[str | None, list[int] | None]:
    for camera in spec.cameras:
        if (pixel := decision.elements.get(f"{camera}_pixel_coord")) is not None and pixel[0] >= 0:
            return camera, [int(pixel[0]), int(pixel[1])]
    return None, None
