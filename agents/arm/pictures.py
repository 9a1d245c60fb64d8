"""Attention maps and crops for the logs."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

_SCALE = 4


def attention_strip(rgb: Tensor, attention: Tensor) -> NDArray[np.uint8]:
    """Each sample's latest frame under its attention, side by side."""
    from armkit.helpers.heatmap import overlay_attention  # Learning itself needs no OpenCV.

    pairs = zip(_frames(rgb), attention.cpu().numpy(), strict=True)
    return np.hstack([overlay_attention(frame, heat, scale=_SCALE) for frame, heat in pairs])


def crop_strip(rgb: Tensor) -> NDArray[np.uint8]:
    return np.hstack(list(_frames(rgb))).repeat(_SCALE, axis=0).repeat(_SCALE, axis=1)


def _frames(rgb: Tensor) -> NDArray[np.uint8]:
    return ((rgb[:, -3:] + 1) * 127.5).round().byte().permute(0, 2, 3, 1).cpu().numpy()
