"""Voxel grids, and points averaged into them."""

from dataclasses import dataclass

import torch
from torch import Tensor

VOXEL_CHANNELS = 10
"""Mean position (3), mean colour (3), the voxel's index from -1 to 1 (3), and occupancy."""
COLOUR, OCCUPANCY = slice(-7, -4), -1
"""Counted from the end, so that in stacked frames they are the latest's."""
_SPARES = 16
"""Most points miss a small cube, and additions to a single place would wait for each other."""


@dataclass(frozen=True)
class Grid:
    """A box for each sample, with `size` voxels along each side. Voxels are numbered with z fastest."""

    low: Tensor
    """(B, 3): the box's least corner, in world metres."""
    edge: Tensor
    """(B, 3): a voxel's edges, in metres."""
    size: int

    @classmethod
    def around(cls, centre: Tensor, half_width: Tensor | float, size: int) -> "Grid":
        return cls(centre - half_width, torch.ones_like(centre) * (2 * half_width / size), size)

    @property
    def centre(self) -> Tensor:
        return self.low + self.edge * (self.size / 2)

    def voxel_at(self, position: Tensor) -> Tensor:
        """The voxel (B,) that holds each position (B, 3), or the nearest if none does."""
        return _number(((position - self.low) / self.edge).floor().clamp(0, self.size - 1), self.size)

    def centre_of(self, voxel: Tensor) -> Tensor:
        """The position (B, 3) of the middle of one voxel (B,) of each grid."""
        return self.low + self.edge * (cell_of(voxel, self.size) + 0.5)


def cell_of(voxel: Tensor, size: int) -> Tensor:
    """Voxel numbers (B,) as x, y and z indices (B, 3)."""
    return torch.stack([voxel // size**2, voxel // size % size, voxel % size], 1)


def voxelise(points: Tensor, colours: Tensor, valid: Tensor, grid: Grid, *, local: bool = False) -> Tensor:
    """Points and their colours (B, 3, N) as voxels (B, size, size, size, VOXEL_CHANNELS).

    Points that are not `valid` (B, N), or lie outside the grid, are ignored; an empty voxel's means are 0.
    Positions are in world metres or, if `local`, from -1 to 1 across their voxel.
    """
    count, size = len(points), grid.size
    scaled = (points - grid.low[:, :, None]) / grid.edge[:, :, None]
    cell = scaled.floor()
    inside = valid & (cell.amin(1) >= 0) & (cell.amax(1) < size)
    # Ignored points go to spare voxels at the end, so that no shape depends on the data.
    spare = size**3 + torch.arange(points.shape[2], device=points.device) % _SPARES
    voxel = _number(cell, size).where(inside, spare)[:, None]

    def total(values: Tensor) -> Tensor:
        sums = values.new_zeros(count, values.shape[1], size**3 + _SPARES)
        return sums.scatter_add_(2, voxel.expand_as(values), values)[:, :, :-_SPARES]

    position = 2 * (scaled - cell) - 1 if local else points
    hits = total(torch.ones_like(points[:, :1]))
    share = 1 / hits.clamp(min=1)
    index = (2 * cell_of(torch.arange(size**3, device=points.device), size).T + 1) / size - 1
    channels = [total(position) * share, total(colours) * share, index.expand(count, -1, -1), hits * share]
    return torch.cat(channels, 1).mT.contiguous().unflatten(1, (size, size, size))


def _number(cell: Tensor, size: int) -> Tensor:
    x, y, z = cell.unbind(1)
    return ((x * size + y) * size + z).long()
