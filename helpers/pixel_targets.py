"""The pixel that Q-attention should choose for a position."""

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, to_camera_frame
from armkit.helpers.observation import Observation, ObservationSpec

_NEAREST_DEPTH = 1e-6


def pixel_target(
    position: FloatArray, camera: Camera, image_shape: tuple[int, int]
) -> tuple[NDArray[np.int32], bool]:
    """The (row, column) nearest to a world position, and whether the camera sees that position.

    Out of view or behind the camera, it is the border pixel on the position's side.
    """
    x, y, depth = to_camera_frame(np.asarray(position, np.float64), camera)
    # Dividing by a negative depth would mirror the target to the far side of the image.
    ahead = max(depth, _NEAREST_DEPTH)
    column, row, _ = camera.intrinsics @ [x / ahead, y / ahead, 1.0]
    nearest = np.rint([row, column])
    inside = np.clip(nearest, 0, np.subtract(image_shape, 1))
    return inside.astype(np.int32), bool(depth > 0 and (inside == nearest).all())


def pixel_labels(action: FloatArray, observation: Observation, spec: ObservationSpec) -> Observation:
    """Each `<camera>_pixel_coord` for an action that came with none, as for a demo's keypoint."""
    labels: Observation = {}
    for name in spec.cameras:
        camera = Camera(observation[f"{name}_camera_intrinsics"], observation[f"{name}_camera_extrinsics"])
        labels[f"{name}_pixel_coord"], _ = pixel_target(action[:3], camera, spec.image_shape)
    return labels
