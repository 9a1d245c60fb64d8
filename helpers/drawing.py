"""Drawing: attention over an image, a line of text, and several images as one."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray

INK = (30, 30, 30)
_LINE_HEIGHT = 22


def overlay_attention(rgb: NDArray[np.uint8], attention: FloatArray, *, scale: int = 1) -> NDArray[np.uint8]:
    """RGB (H, W, 3) under attention (H, W) in 0..1, enlarged `scale` times, with its peak ringed."""
    size = (rgb.shape[1] * scale, rgb.shape[0] * scale)
    image = cv2.resize(np.ascontiguousarray(rgb), size, interpolation=cv2.INTER_NEAREST)
    heat = cv2.resize(np.nan_to_num(attention).astype(np.float32), size).clip(0.0, 1.0)
    colours = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    opacity = 0.35 + 0.5 * heat[..., None]
    picture = np.ascontiguousarray((1 - opacity) * image + opacity * colours, np.uint8)
    row, column = np.unravel_index(attention.argmax(), attention.shape)
    centre = (int((column + 0.5) * scale), int((row + 0.5) * scale))
    cv2.circle(picture, centre, max(3, size[0] // 16), (255, 255, 255), 1, cv2.LINE_AA)
    return picture


def join_images(
    images: Sequence[NDArray[np.uint8]], *, axis: int, gap: int = 0, grey: int = 255
) -> NDArray[np.uint8]:
    """One under another (axis 0) or side by side (axis 1), each followed by a gap, on a `grey` background."""
    across = max(image.shape[1 - axis] for image in images)
    padded = []
    for image in images:
        margins = [(0, 0)] * 3
        margins[axis], margins[1 - axis] = (0, gap), (0, across - image.shape[1 - axis])
        padded.append(np.pad(image, margins, constant_values=grey))
    return np.concatenate(padded, axis)


def sheet_of(rows: Sequence[NDArray[np.uint8]], gap: int) -> NDArray[np.uint8]:
    """One under another on white, with the same gap above and to the left."""
    return np.pad(join_images(rows, axis=0, gap=gap), ((gap, 0), (gap, 0), (0, 0)), constant_values=255)


def text_line(text: str) -> NDArray[np.uint8]:
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, 0.42
    (width, _), _ = cv2.getTextSize(text, font, scale, 1)
    line = np.full((_LINE_HEIGHT, width + 2, 3), 255, np.uint8)
    cv2.putText(line, text, (0, _LINE_HEIGHT - 7), font, scale, INK, 1, cv2.LINE_AA)
    return line
