"""A preprocessed observation, as networks take it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from armkit.agents.protocol import Batch


@dataclass(frozen=True)
class View:
    """What the cameras and the arm report. T counts frames: each camera's history, one after another."""

    rgb: Tensor
    """(B, 3T, H, W) in -1..1."""
    cloud: Tensor
    """(B, 3T, H, W) in world metres."""
    valid: Tensor
    """(B, T, H, W), False in holes."""
    low_dim: Tensor

    @classmethod
    def of(cls, batch: Batch, camera: str, suffix: str = "") -> "View":
        keys = (f"{camera}_rgb", f"{camera}_point_cloud", f"{camera}_valid", "low_dim_state")
        return cls(*(batch[key + suffix] for key in keys))

    def take(self, rows: Tensor, columns: Tensor) -> "View":
        """The view at the given rows (B, h) and columns (B, w) of each sample."""
        index = (rows[:, :, None] * self.rgb.shape[3] + columns[:, None, :]).flatten(1)[:, None]
        rgb, cloud, valid = (
            image.flatten(2).gather(2, index.expand(-1, image.shape[1], -1)).unflatten(2, (rows.shape[1], -1))
            for image in (self.rgb, self.cloud, self.valid)
        )
        return replace(self, rgb=rgb, cloud=cloud, valid=valid)

    def around(self, pixel: Tensor, shape: tuple[int, int]) -> list[Tensor]:
        """The rows and columns of a slice centred on each (row, column), moved to stay inside the image."""
        return [
            (pixel[:, axis, None] - size // 2).clamp(0, whole - size)
            + torch.arange(size, device=pixel.device)
            for axis, (size, whole) in enumerate(zip(shape, self.rgb.shape[2:], strict=True))
        ]
