"""Point clouds rebuilt from the depth and rays that `packing.py` stores."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

CHUNK_PIXELS = 1 << 17
"""Pixels that a CPU rebuilds at a time, so that the passes over them stay in its cache."""


def rebuild_clouds(levels: Tensor, rays: Tensor) -> Tensor:
    """Levels (N, H, W) and rays (N, 3, 4) to world points (N, 3, H, W) in metres, NaN in a hole."""
    across, down, origin = _ray_parts(rays, *levels.shape[1:])
    return torch.addcmul(origin, across + down, _with_holes(levels.float()[:, None]))


def rebuild_clouds_on_cpu(levels: Sequence[NDArray[np.uint16]], rays: Tensor, clouds: Tensor) -> None:
    """The same into `clouds`, from each frame's flat levels where they lie, with few trips to memory."""
    height, width = clouds.shape[2:]
    chunk = max(1, CHUNK_PIXELS // (height * width))
    fixed = bool((rays == rays[0]).all())
    across, down, origin = _ray_parts(rays[:1] if fixed else rays, height, width)
    first_directions = across[:1] + down[:1]
    scratch = np.empty((chunk, 1, height, width), np.float32)
    for start in range(0, len(clouds), chunk):
        part = slice(start, start + chunk)
        cloud, joined = clouds[part], scratch[: len(levels[part])]
        np.concatenate(levels[part], out=joined.reshape(-1))
        depth = _with_holes(torch.from_numpy(joined))
        if fixed:
            torch.addcmul(origin, first_directions, depth, out=cloud)
        else:
            torch.addcmul(origin[part], torch.add(across[part], down[part], out=cloud), depth, out=cloud)


def _ray_parts(rays: Tensor, height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """(N, 3, 1, W) and (N, 3, H, 1), whose sum is each pixel's offset for one level, and the origin."""
    per_column, per_row, corner, origin = rays[..., None, None].unbind(2)
    across = per_column * torch.arange(width, device=rays.device) + corner
    return across, per_row * torch.arange(height, device=rays.device)[:, None], origin


def _with_holes(levels: Tensor) -> Tensor:
    return torch.threshold_(levels, 0.0, math.nan)
