"""Where ARM looks in a few samples, and what its actor sees there, as images for the logs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from armkit.agents.common.inputs import View
from armkit.helpers.heatmap import overlay_attention

_PICTURE_SCALE = 4


def in_place(view: View, crop: Callable[[View], View]) -> Tensor:
    """The images, black but for the pixels that `crop` takes. Points around an object make no picture."""
    latest = view.valid[:, -1:]
    numbers = torch.arange(latest[0].numel(), device=latest.device).view_as(latest[0])
    taken = crop(replace(view, rgb=numbers.expand_as(latest))).rgb.flatten(2)
    return view.rgb.where(torch.zeros_like(latest).flatten(2).scatter_(2, taken, True).view_as(latest), -1.0)


def attention_strip(rgb: Tensor, attention: Tensor) -> NDArray[np.uint8]:
    """Each sample's latest frame under its attention, side by side."""
    pairs = zip(_frames(rgb), attention.cpu().numpy(), strict=True)
    return np.hstack([overlay_attention(frame, heat, scale=_PICTURE_SCALE) for frame, heat in pairs])


def crop_strip(rgb: Tensor) -> NDArray[np.uint8]:
    return np.hstack(list(_frames(rgb))).repeat(_PICTURE_SCALE, axis=0).repeat(_PICTURE_SCALE, axis=1)


def _frames(rgb: Tensor) -> NDArray[np.uint8]:
    return ((rgb[:, -3:] + 1) * 127.5).round().byte().permute(0, 2, 3, 1).cpu().numpy()
