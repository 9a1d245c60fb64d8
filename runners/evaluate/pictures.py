"""Strips of what a policy saw and where it looked, with gripper poses drawn in."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, pixel_target, project, resize_rgb, to_camera_frame
from armkit.helpers.demos.images import encode_png
from armkit.helpers.drawing import join_images, overlay_attention
from armkit.helpers.rotations import pose_matrix
from armkit.helpers.spaces import Action
from armkit.runners.rollouts.trace import StepImage
from armkit.runners.rollouts.video import Image, caption_strip

Colour = tuple[int, int, int]
CYAN, GREEN = (0, 220, 255), (80, 255, 80)
_TILES_IN_A_ROW = 4
_TILE, _FONT_SIZE, _GAP = 256, 12, 4
"""In pixels."""
_FINGER, _HALF_OPEN, _HALF_CLOSED = 0.05, 0.04, 0.01
"""The size of the drawn gripper, in metres."""


def tile(seen: StepImage, poses: Mapping[Colour, Sequence[float]], caption: Sequence[str]) -> Image:
    scale = max(round(_TILE / max(seen.rgb.shape[:2])), 1)
    if seen.attention is None:
        image = seen.rgb.repeat(scale, 0).repeat(scale, 1)
    else:
        attention: Any = resize_rgb(seen.attention, (len(seen.rgb), seen.rgb.shape[1]))
        image = overlay_attention(seen.rgb, attention, scale=scale)
    for colour, action in poses.items():
        if seen.camera is not None:
            _draw_gripper(image, np.array(action, np.float64), seen.camera, scale, colour)
    width = max(image.shape[1], _TILE)
    return join_images([image, *(caption_strip(line, width, _FONT_SIZE) for line in caption)], axis=0, grey=0)


def strip_png(title: str, tiles: Sequence[Image]) -> bytes:
    starts = range(0, len(tiles), _TILES_IN_A_ROW)
    rows = [join_images(tiles[i : i + _TILES_IN_A_ROW], axis=1, gap=_GAP, grey=0) for i in starts]
    grid = join_images(rows, axis=0, gap=_GAP, grey=0)
    return encode_png(np.vstack([caption_strip(title, grid.shape[1], _FONT_SIZE + 2), grid]))


def _draw_gripper(image: Image, action: NDArray[Any], camera: Camera, scale: int, colour: Colour) -> None:
    """Two fingers and a wrist, with a dot at the pose. Out of view, a cross at the nearest border."""
    target = Action.of(action)
    half = _HALF_OPEN if target.opens else _HALF_CLOSED
    fingers = [(0, -half, 0), (0, -half, -_FINGER), (0, half, -_FINGER), (0, half, 0)]
    outline = np.array([(0, 0, 0), *fingers, (0, 0, -_FINGER), (0, 0, -2 * _FINGER)])
    # An invalid action may have a quaternion of zeros.
    rotation = pose_matrix(action)[:3, :3] if target.quat_xyzw.any() else np.eye(3)
    points = target.position + outline @ rotation.T
    pixel, in_view = pixel_target(target.position, camera, (len(image) // scale, image.shape[1] // scale))
    for ink, thickness in (((0, 0, 0), 4), (colour, 2)):
        if in_view and (to_camera_frame(points, camera)[:, 2] > 0.01).all():
            drawn = ((project(points, camera)[:, ::-1] + 0.5) * scale).clip(-(2**15), 2**15).astype(np.int32)
            cv2.polylines(image, [drawn[1:5], drawn[5:]], False, ink, thickness, cv2.LINE_AA)
            cv2.circle(image, drawn[0].tolist(), thickness // 2 + 1, ink, cv2.FILLED, cv2.LINE_AA)
        else:
            place = ((pixel[::-1] + 0.5) * scale).astype(int).tolist()
            cv2.drawMarker(image, place, ink, cv2.MARKER_TILTED_CROSS, 20, thickness, cv2.LINE_AA)
