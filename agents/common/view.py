"""The cameras' images and the arm's state, as every network takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from armkit.agents.common import event_memory
from armkit.agents.common.blocks import channels_last
from armkit.agents.common.scene import bare_table, table_height, within
from armkit.agents.protocol import AgentSpec, Batch
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.spaces import ArmState


@dataclass(frozen=True)
class View:
    """What the cameras and the arm report. T counts frames, oldest first."""

    rgb: Tensor
    """(B, 3T, H, W) in -1..1."""
    cloud: Tensor
    """(B, 3T, H, W) in world metres."""
    valid: Tensor
    """(B, T, H, W), False in holes."""
    low_dim: Tensor
    """(B, n): an `ArmState`."""
    table: Tensor
    """(B,): the height of the table, as it is seen."""
    goal: Tensor | None = None
    """(B, G), for a policy with goals."""
    memory: Tensor | None = None
    """(B, M): a `Memory`, for a policy that has one."""

    @classmethod
    def of(
        cls,
        batch: Batch,
        spec: AgentSpec,
        suffix: str = "",
        *,
        axis: int,
        timed: bool,
        offset: Tensor | None = None,
    ) -> "View":
        """The cameras joined as further frames (axis 1) or rows (2). If not `timed`, it is always step 0.

        An `offset`, (3,) or (B, 3), is taken from every point.
        """
        rgb, cloud, valid = (
            joined([batch[f"{camera}_{key}{suffix}"] for camera in spec.observation.cameras], axis)
            for key in ("rgb", "point_cloud", "valid")
        )
        if offset is not None and offset.any():
            frames = cloud.unflatten(1, (-1, 3)) - offset.view(-1, 1, 3, 1, 1)
            cloud = frames.mul_(valid[:, :, None]).flatten(1, 2)
        low_dim = batch[f"low_dim_state{suffix}"]
        if not timed:
            low_dim = low_dim.clone()
            ArmState.of(low_dim).time.fill_(1.0)
        table = table_height(cloud, valid, spec.scene_bounds, spec.table_height)
        return cls(rgb, cloud, valid, low_dim, table, batch.get("goal"), batch.get(f"memory{suffix}"))

    @property
    def heights(self) -> Tensor:
        """(B, T, H, W): heights above the table."""
        return self.cloud[:, 2::3] - self.table[:, None, None, None]

    @cached_property
    def bare_table(self) -> Tensor:
        """(B, T, H, W): 1 where a pixel shows the table and nothing on it, not even a flat mark."""
        return bare_table(self.rgb, self.heights, self.valid)

    def with_goal(self, state: Tensor) -> Tensor:
        """The state with any memory and any goal appended: `appended_size` more numbers."""
        if self.memory is not None:
            state = torch.cat([state, event_memory.features(self.memory)], 1)
        return state if self.goal is None else torch.cat([state, self.goal], 1)

    def inside(self, bounds: tuple[float, ...]) -> Tensor:
        """(B, T, H, W): 1 for the pixels that show a point within the bounds, and 0 for the rest."""
        return within(self.cloud, bounds).mul_(self.valid)

    def take(self, rows: Tensor, columns: Tensor) -> "View":
        """The view at the given rows (B, h) and columns (B, w) of each sample."""
        return self.at(rows[:, :, None] * self.rgb.shape[3] + columns[:, None, :])

    def at(self, index: Tensor) -> "View":
        """The view at the pixels (B, h, w), which are numbered along the rows."""
        flat = index.flatten(1)[:, None]
        rgb, cloud, valid = (
            image.flatten(2).gather(2, flat.expand(-1, image.shape[1], -1)).unflatten(2, index.shape[1:])
            for image in (self.rgb, self.cloud, self.valid)
        )
        return self.showing(rgb, cloud, valid)

    def showing(self, rgb: Tensor, cloud: Tensor, valid: Tensor) -> "View":
        """The view with other images."""
        # Torch 2.6 cannot compile `replace`.
        return View(rgb, cloud, valid, self.low_dim, self.table, self.goal, self.memory)

    def around(self, pixel: Tensor, shape: tuple[int, int]) -> list[Tensor]:
        """The rows and columns of a slice centred on each (row, column), moved to stay inside the image."""
        return [
            (pixel[:, axis, None] - size // 2).clamp(0, whole - size)
            + torch.arange(size, device=pixel.device)
            for axis, (size, whole) in enumerate(zip(shape, self.rgb.shape[2:], strict=True))
        ]


def appended_size(spec: ObservationSpec) -> int:
    return event_memory.feature_size(spec) + spec.goal_size


def joined(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """`torch.cat`, which would copy even a single camera's images."""
    return torch.cat(list(tensors), axis) if len(tensors) > 1 else tensors[0]


class Pixels(nn.Module):
    """A view as one image in -1..1: its colours, and its points as shares of the scene."""

    def __init__(self, spec: AgentSpec, cameras_in_channels: int = 1) -> None:
        super().__init__()
        frames = spec.observation.timesteps * cameras_in_channels
        low, high = torch.tensor(spec.scene_bounds).view(2, 3).repeat(1, frames)[:, :, None, None]
        self.centre = nn.Buffer((low + high) / 2, persistent=False)
        self.half_size = nn.Buffer((high - low) / 2, persistent=False)

    def forward(self, view: View) -> Tensor:
        cloud = (view.cloud - self.centre).div_(self.half_size).clamp_(-1.0, 1.0)
        return channels_last(torch.cat([view.rgb, cloud], 1))
