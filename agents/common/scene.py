"""What can be read from any view of a table: its height, what stands on it, and colours in any light.

Masks are floats, 1 or 0, and compared in place: a CPU makes and applies those far faster than bools.
"""

import torch
from torch import Tensor

from armkit.helpers.observation import ObservationSpec

_FLAT = 0.012
"""Metres from the table's height within which a point counts as part of it."""
_HEIGHT_BINS, _BIN = 256, 0.01
_TABLE_DRIFT = 0.012
"""Metres from the table's usual height at which points count half."""
_LOWERED = 0.1
"""The least that lower points count, or on a table that was lowered an object's top could pass for it."""
_MARK = 0.24
"""How far in some channel, of -1 to 1, a mark on the table is from the table's usual colour."""
_DIMMED = 0.25
"""How much the table's own colours count: little, but enough to find a mark on it."""


def within(cloud: Tensor, bounds: tuple[float, ...]) -> Tensor:
    """Which points of clouds (B, 3T, ...) lie inside the bounds, as (B, T, ...)."""
    x, y, z = (
        values.clamp(low, high).eq_(values)
        for values, low, high in zip(
            cloud.unflatten(1, (-1, 3)).unbind(2), bounds[:3], bounds[3:], strict=True
        )
    )
    return x.mul_(y).mul_(z)


def table_height(cloud: Tensor, valid: Tensor, bounds: tuple[float, ...], usual: float | None) -> Tensor:
    """The most common height (B,) among the points inside the bounds, or just under them.

    Heights count for less the further they are from the `usual` one, so a floor may fill more of the view.
    """
    cloud, low = cloud[:, :, ::3, ::3].contiguous(), bounds[2] - 0.1
    seen = within(cloud, (*bounds[:2], low, *bounds[3:])).mul_(valid[:, :, ::3, ::3]).flatten(1)
    heights = cloud[:, 2::3].flatten(1) - low
    bins = (heights / _BIN).long().clamp(0, _HEIGHT_BINS - 1)
    counts = seen.new_zeros(len(seen), _HEIGHT_BINS).scatter_add_(1, bins, seen)
    counts = counts[:, :-1] + counts[:, 1:]
    if usual is not None:
        levels = low + _BIN * torch.arange(1, _HEIGHT_BINS, device=counts.device)
        weights = 1 / (1 + ((levels - usual) / _TABLE_DRIFT).square())
        counts = counts * weights.maximum(_LOWERED * (levels < usual))
    rough = (counts.argmax(1, keepdim=True) + 1) * _BIN
    near = (heights - rough).abs_().lt_(1.5 * _BIN).mul_(seen)
    return low + (heights * near).sum(1) / near.sum(1).clamp(min=1)


def bare_table(rgb: Tensor, heights: Tensor, valid: Tensor) -> Tensor:
    """1 where a pixel (B, T, H, W) is level with the table and of its usual colour. Overwrites `heights`."""
    flat = heights.abs_().lt_(_FLAT).mul_(valid)
    rgb = rgb.unflatten(1, (-1, 3))
    sampled = rgb[..., ::4, ::4].where(flat[:, :, None, ::4, ::4] > 0, torch.nan)
    usual = sampled.flatten(3).nanmedian(3).values.nan_to_num()
    red, green, blue = (rgb - usual[..., None, None]).abs_().lt_(_MARK).unbind(2)
    return flat.mul_(red).mul_(green).mul_(blue)


def height_range(spec: ObservationSpec) -> int:
    """Networks tell heights apart up to 0.3 m times this. A goal may name a height, as that of a drawer."""
    return 2 if spec.goal_size else 1


def foreground_mask(heights: Tensor) -> Tensor:
    """From heights above the table: 0 on it, rising to 1 for what stands on it or is sunk into it."""
    return heights.abs().mul_(1.5 / _FLAT).sub_(1).clamp_(0, 1)


def normalised_colours(rgb: Tensor, foreground: Tensor, seen: Tensor | float = 1.0) -> Tensor:
    """RGB (B, 3T, ...) in -1..1 with a hue that brightness hardly changes, and the background dimmed."""
    frames = rgb.unflatten(1, (-1, 3))
    grey = sum_of_three(frames, 2).div_(3)
    gain = foreground.mul(1 - _DIMMED).add_(_DIMMED).mul_(seen)[:, :, None]
    contrast = gain / grey.add(1.15).div_(1.5)
    return torch.addcmul(gain.mul_(0.6).sub_(contrast).mul_(grey), frames, contrast).flatten(1, 2)


def sum_of_three(values: Tensor, axis: int) -> Tensor:
    """Over colours or coordinates, keeping the axis. `sum` is slow along so short an axis."""
    first, second, third = values.split(1, axis)
    return torch.add(first, second).add_(third)
