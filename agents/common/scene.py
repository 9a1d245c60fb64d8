"""What can be read from any view of a table: its height, what stands on it, and colours in any light."""

import torch
from torch import Tensor

FLAT = 0.012
"""Metres from the table's height within which a point counts as part of it."""
_HEIGHT_BINS, _BIN = 256, 0.01
_DIMMED = 0.25
"""How much the table's own colours count: little, but enough to find a mark on it."""


def within(cloud: Tensor, bounds: tuple[float, ...]) -> Tensor:
    """Which points of clouds (B, 3T, ...) lie inside the bounds, as (B, T, ...)."""
    x, y, z = (
        (cloud[:, axis::3] > bounds[axis]) & (cloud[:, axis::3] < bounds[axis + 3]) for axis in range(3)
    )
    return x & y & z


def table_height(cloud: Tensor, valid: Tensor, bounds: tuple[float, ...]) -> Tensor:
    """The most common height (B,) among the points inside the bounds, or just under them."""
    cloud, low = cloud[:, :, ::3, ::3], bounds[2] - 0.1
    seen = (valid[:, :, ::3, ::3] & within(cloud, (*bounds[:2], low, *bounds[3:]))).flatten(1).float()
    heights = cloud[:, 2::3].flatten(1) - low
    bins = (heights / _BIN).long().clamp(0, _HEIGHT_BINS - 1)
    counts = seen.new_zeros(len(seen), _HEIGHT_BINS).scatter_add_(1, bins, seen)
    rough = ((counts[:, :-1] + counts[:, 1:]).argmax(1, keepdim=True) + 1) * _BIN
    near = seen * ((heights - rough).abs() < 1.5 * _BIN)
    return low + (heights * near).sum(1) / near.sum(1).clamp(min=1)


def standing_out(relief: Tensor) -> Tensor:
    """From heights above the table: 0 on it, rising to 1 for what stands on it or is sunk into it."""
    return (relief.abs() * (1.5 / FLAT) - 1).clamp(0, 1)


def steady_colours(rgb: Tensor, raised: Tensor) -> Tensor:
    """RGB (B, 3T, ...) in -1..1 with a hue that brightness hardly changes, dimmed where it is not raised."""
    frames = rgb.unflatten(1, (-1, 3))
    grey = frames.mean(2, keepdim=True)
    colours = torch.addcmul(0.6 * grey, frames - grey, 1.5 / (grey + 1.15))
    return (colours * (_DIMMED + (1 - _DIMMED) * raised[:, :, None])).flatten(1, 2)
