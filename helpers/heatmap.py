"""Attention drawn over an image."""

import cv2
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray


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
