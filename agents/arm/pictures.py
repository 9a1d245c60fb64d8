"""Where ARM looks in a few samples, and what its actor sees there, as images for the logs."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.crops import crop
from armkit.agents.arm.zoom import overview
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec
from armkit.helpers.drawing import overlay_attention

_PICTURE_SCALE = 4


def attention_pictures(
    view: View, pixel: Tensor, heat_maps: Tensor, config: ArmConfig, spec: AgentSpec
) -> dict[str, NDArray[np.uint8]]:
    """The samples side by side: their latest frames under the attention, and their crops."""
    pairs = zip(_frames(overview(view, config, spec).rgb), heat_maps.cpu().numpy(), strict=True)
    overlays = [overlay_attention(frame, heat, scale=_PICTURE_SCALE) for frame, heat in pairs]
    if config.sees_points:
        crops = _only_crop_pixels(view, pixel, config, spec)
    else:
        crops = crop(view, pixel, config, spec).rgb
    enlarged = np.hstack(list(_frames(crops))).repeat(_PICTURE_SCALE, axis=0).repeat(_PICTURE_SCALE, axis=1)
    return {"attention/heat_map": np.hstack(overlays), "attention/crop": enlarged}


def _only_crop_pixels(view: View, pixel: Tensor, config: ArmConfig, spec: AgentSpec) -> Tensor:
    """The images, black but for the pixels in the crop. A set of points makes no picture by itself."""
    points, taken = (_keys(each) for each in (view, crop(view, pixel, config, spec)))
    is_taken = torch.stack([torch.isin(*pair) for pair in zip(points, taken, strict=True)])
    return view.rgb.where(is_taken[:, None] & view.valid[:, -1:], -1.0)


def _keys(view: View) -> Tensor:
    """One number (B, H, W) for each point, which other points are very unlikely to share."""
    x, y, z = view.cloud[:, -3:].unbind(1)
    return x + math.e * y + math.pi * z


def _frames(rgb: Tensor) -> NDArray[np.uint8]:
    return ((rgb[:, -3:] + 1) * 127.5).round().byte().permute(0, 2, 3, 1).cpu().numpy()
