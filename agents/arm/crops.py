"""What the actor and critics see around the pixel that the attention chose."""

import torch
from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.common.noise import Noise
from armkit.agents.common.scene import foreground_mask
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec

_CORE = 0.03
"""Metres from a crop's centre within which points are equally likely to be in it."""
_TABLE_THINNING = 60
_GOLDEN_RATIO = 0.618034


def crop(view: View, pixel: Tensor, config: ArmConfig, spec: AgentSpec, noise: Noise | None = None) -> View:
    """The kind of crop that the pose network takes, around each (row, column)."""
    if config.pose_network == "object":
        return points_around(view, pixel, view.inside(spec.scene_bounds)[:, -1], config.crop_points, noise)
    return window_at(view, pixel, config)


def window_at(view: View, pixel: Tensor, config: ArmConfig) -> View:
    """What `conv` and `point` networks see: a rectangle of the image."""
    spans = view.around(pixel, config.crop_shape)
    if config.published_crop:
        wholes = view.rgb.shape[2:]
        spans = [
            (span * (whole - 1) / whole).round().long() for span, whole in zip(spans, wholes, strict=True)
        ]
    return view.take(*spans)


def points_around(view: View, pixel: Tensor, seen: Tensor, count: int, noise: Noise | None) -> View:
    """What `object` networks see: `count` of the `seen` pixels as one row, with the given one first.

    They thin out with their distance in space, and on the table. So they show the object in detail and its
    surroundings roughly, whatever the cameras' number, places and resolution.
    """
    cloud = view.cloud[:, -3:].flatten(2)
    centre = pixel[:, :1] * view.rgb.shape[3] + pixel[:, 1:]
    x, y, z = (cloud - cloud.gather(2, centre[:, None].expand(-1, 3, 1))).unbind(1)
    thinning = (
        foreground_mask(view.heights[:, -1].flatten(1)).mul_(-_TABLE_THINNING).add_(1 + _TABLE_THINNING)
    )
    dither = (torch.arange(cloud.shape[2], device=cloud.device) * _GOLDEN_RATIO).frac_()
    dither = (dither + noise.fraction(1)).frac_() if noise else dither
    rank = (x * x).addcmul_(y, y).addcmul_(z, z).add_(_CORE**2).mul_(thinning).mul_(dither + 0.02)
    rank = rank.div_(seen.flatten(1)).scatter_(1, centre, -1.0)
    return view.at(rank.topk(min(count, rank.shape[1]), largest=False).indices[:, None])
