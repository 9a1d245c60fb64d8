"""Depth as 16 bits a pixel, and the point clouds that are rebuilt from it."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from armkit.helpers.camera import Camera, FloatArray
from armkit.helpers.errors import ArmkitError
from armkit.replay.recycling import Recycler

DEPTH_LEVELS = 65_535
CPU_CHUNK_PIXELS = 1 << 17
"""Pixels rebuilt at a time on a CPU, so that the passes over them stay in its cache."""


def pack_depth(depth: FloatArray, camera: Camera, name: str) -> tuple[NDArray[np.uint16], FloatArray]:
    """Levels (H, W), 0 in a hole, and rays (3, 4): a point is rays @ [column x level, row x level, level, 1].

    The levels span the frame's own range, so a near scene is stored finely and a far one is never clipped.
    """
    depth = np.where(np.isfinite(depth) & (depth > 0), depth, 0)
    metres_per_level = float(depth.max()) / DEPTH_LEVELS or 1.0
    levels = np.maximum(np.rint(depth / metres_per_level), depth > 0).astype(np.uint16)
    finite = np.isfinite(camera.intrinsics).all() and np.isfinite(camera.extrinsics).all()
    if not finite or np.linalg.det(camera.intrinsics) == 0:
        raise ArmkitError(f"Camera '{name}' needs a finite calibration with focal lengths that are not 0.")
    rays = camera.extrinsics[:3].copy()
    rays[:, :3] = rays[:, :3] @ np.linalg.inv(camera.intrinsics) * metres_per_level
    return levels, rays


def rebuild_clouds(levels: Tensor, rays: Tensor, memory: Recycler) -> Tensor:
    """Levels (N, H, W) and rays (N, 3, 4) to world points (N, 3, H, W) in metres, NaN in a hole."""
    count, height, width = levels.shape
    device = levels.device
    if device.type == "cpu":
        clouds = torch.from_numpy(memory.empty((count, 3, height, width), np.float32))
        chunk = max(1, CPU_CHUNK_PIXELS // (height * width))
    else:
        clouds = torch.empty((count, 3, height, width), dtype=torch.float32, device=device)
        chunk = count
    per_column, per_row, corner, origin = rays[..., None, None].unbind(2)
    across = per_column * torch.arange(width, device=device) + corner
    down = per_row * torch.arange(height, device=device)[:, None]
    parts = (tensor.split(chunk) for tensor in (clouds, levels, across, down, origin))
    for cloud, level, across_part, down_part, origin_part in zip(*parts, strict=True):
        depth = torch.threshold_(level.to(torch.float32), 0.0, math.nan)
        torch.add(across_part, down_part, out=cloud)
        torch.addcmul(origin_part, cloud, depth[:, None], out=cloud)
    return clouds
