"""Where ARM looks in a few samples, and what its actor sees there, as images for the logs."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.crops import crop
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec
from armkit.helpers.drawing import overlay_attention

_PICTURE_SCALE = 4


def attention_pictures(
    view: View, pixel: Tensor, heat_maps: Tensor, config: ArmConfig, spec: AgentSpec
) -> dict[str, NDArray[np.uint8]]:
    """The samples side by side: their latest frames under the attention, and their crops."""
    pairs = zip(_frames(view.rgb), heat_maps.cpu().numpy(), strict=True)
    overlays = [overlay_attention(frame, heat, scale=_PICTURE_SCALE) for frame, heat in pairs]
    if config.pose_network == "object":
        crops = _only_crop_pixels(view, pixel, config, spec)
    else:
        crops = crop(view, pixel, config, spec).rgb
    enlarged = np.hstack(list(_frames(crops))).repeat(_PICTURE_SCALE, axis=0).repeat(_PICTURE_SCALE, axis=1)
    return {"attention/heat_map": np.hstack(overlays), "attention/crop": enlarged}


def _only_crop_pixels(view: View, pixel: Tensor, config: ArmConfig, spec: AgentSpec) -> Tensor:
    """The images, black but for the pixels in the crop. A set of points makes no picture by itself."""
    latest = view.valid[:, -1:]
    numbers = torch.arange(latest[0].numel(), device=latest.device).view_as(latest[0])
    taken = crop(replace(view, rgb=numbers.expand_as(latest)), pixel, config, spec).rgb.flatten(2)
    return view.rgb.where(torch.zeros_like(latest).flatten(2).scatter_(2, taken, True).view_as(latest), -1.0)


def _frames(rgb: Tensor) -> NDArray[np.uint8]:
    return ((rgb[:, -3:] + 1) * 127.5).round().byte().permute(0, 2, 3, 1).cpu().numpy()
