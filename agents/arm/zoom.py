"""Two looks at an image. The attention sees all of it at a stride, and the default actor then zooms in.

The actor takes one row of points: those around the object, from the image at full resolution, and then
`WIDE_POINTS` from the whole scene.
"""

import math

import torch
from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.common.noise import Noise
from armkit.agents.common.scene import foreground_mask
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec

WIDE_POINTS = 96
CORE = 0.03
"""Metres from a crop's centre within which points are equally likely to be in it."""
TABLE_THINNING, _MARK_THINNING = 60, 3
"""How much less likely a point is to be taken if it is bare table, and if it is level with the table."""
_LEAST_WINDOW = 32
"""Pixels. A window is a quarter of a larger image's side."""
_HUES, _LOW, _TALL = 8, 0.012, 0.1
"""A point's kind is its share of red and of green, in so many steps, and which of these heights it passes."""
_GOLDEN_RATIO = 0.618034


def stride_of(config: ArmConfig, spec: AgentSpec) -> int:
    if not (config.zooms and config.qattention_resolution):
        return 1
    return max(round(math.sqrt(math.prod(spec.observation.image_shape)) / config.qattention_resolution), 1)


def overview(view: View, config: ArmConfig, spec: AgentSpec) -> View:
    """What the attention sees."""
    if (stride := stride_of(config, spec)) == 1:
        return view
    images = (view.rgb, view.cloud, view.valid)
    return view.showing(*(each[:, :, ::stride, ::stride].contiguous() for each in images))


def point_at(view: View, pixel: Tensor) -> Tensor:
    """The point (B, 3, 1) that each (row, column) shows."""
    return view.take(*pixel.split(1, 1)).cloud[:, -3:, 0]


def windows(view: View, centre: Tensor, spec: AgentSpec) -> View:
    """A square of each camera's image, where that camera sees most nearly the point (B, 3, 1)."""
    height, width = spec.observation.image_shape
    size = min(max(min(height, width) // 4, _LEAST_WINDOW), height, width)
    step = max(size // 16, 1)
    cloud = view.cloud[:, -3:].unflatten(2, (-1, height))[:, :, :, ::step, ::step]
    nearest = squared_distance(cloud.flatten(3), centre[..., None]).argmin(2)
    span = torch.arange(size, device=centre.device)
    rows, columns = (
        (middle * step - size // 2).clamp(0, whole - size)[:, :, None] + span
        for middle, whole in ((nearest // cloud.shape[4], height), (nearest % cloud.shape[4], width))
    )
    rows = rows + height * torch.arange(rows.shape[1], device=centre.device)[:, None]
    return view.at((rows[:, :, :, None] * width + columns[:, :, None]).flatten(1, 2))


def zoom(
    window: View, whole: View, centre: Tensor, count: int, spec: AgentSpec, noise: Noise | None = None
) -> View:
    """`count` points of the window, the nearest to the centre first, and then the wide points."""
    squares = squared_distance(window.cloud[:, -3:].flatten(2), centre)
    seen = window.inside(spec.scene_bounds)[:, -1].flatten(1)
    flat = 1 - foreground_mask(window.heights[:, -1].flatten(1))
    thinning = 1 + _MARK_THINNING * flat + TABLE_THINNING * window.bare_table[:, -1].flatten(1)
    rank = (squares + CORE**2) * thinning / seen
    first = (squares + 1 - seen).argmin(1, keepdim=True)
    near = _draw(window, rank.scatter_(1, first, -1.0), count, noise)
    rank = _commonness(whole).div_(whole.inside(spec.scene_bounds)[:, -1].flatten(1))
    wide = _draw(whole, rank, WIDE_POINTS, noise)
    pairs = (near.rgb, wide.rgb), (near.cloud, wide.cloud), (near.valid, wide.valid)
    return whole.showing(*(torch.cat(pair, 3) for pair in pairs))


def squared_distance(cloud: Tensor, centre: Tensor) -> Tensor:
    """With coordinates along axis 1, where `sum` would be slow."""
    x, y, z = (cloud - centre).unbind(1)
    return (x * x).addcmul_(y, y).addcmul_(z, z)


def dither(like: Tensor, offset: Tensor | None) -> Tensor:
    """A factor for each of the pixels (B, N). The least products with a rank are an evenly spread sample."""
    fractions = (torch.arange(like.shape[1], device=like.device) * _GOLDEN_RATIO).frac_()
    return (fractions if offset is None else (fractions + offset).frac_()) + 0.02


def _draw(view: View, rank: Tensor, count: int, noise: Noise | None) -> View:
    """`count` pixels as one row, those of low rank being likelier. A small image repeats its pixels."""
    rank = rank * dither(rank, noise.fraction(len(rank), 1) if noise else None)
    index = rank.topk(min(count, rank.shape[1]), largest=False).indices
    return view.at(index.repeat(1, math.ceil(count / index.shape[1]))[:, None, :count])


def _commonness(view: View) -> Tensor:
    """How many pixels (B, N) are of each pixel's kind. By it, a small mark gets as many points as a wall."""
    red, green, blue = (view.rgb[:, -3:].flatten(2) + 1.1).unbind(1)
    scale = (_HUES - 0.5) / (red + green + blue)
    heights = view.heights[:, -1].flatten(1)
    level = heights.abs().gt_(_LOW).add_(heights.gt(_TALL))
    kind = (
        (red * scale).floor_().add_((green * scale).floor_(), alpha=_HUES).add_(level, alpha=_HUES**2).long()
    )
    return red.new_zeros(len(kind), 3 * _HUES**2).scatter_add_(1, kind, torch.ones_like(red)).gather(1, kind)
