"""Scenes and poses made discrete: all cameras' points in voxel grids, and rotations in bins."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from armkit.agents.common import rotations
from armkit.agents.common.view import View, joined
from armkit.helpers.observation import ObservationSpec

VOXEL_CHANNELS = 10
"""Mean position (3), mean colour (3), the voxel's index from -1 to 1 (3), and occupancy."""
COLOUR, OCCUPANCY = slice(-7, -4), -1
"""Counted from the end, so that in stacked frames they are the latest's."""
_SPARES = 16
"""Most points miss a small cube, and additions to a single place would wait for each other."""
_MOVING_CAMERA = "wrist"
"""It comes so close that a cube can fill its image, so it is never cropped."""
_GIMBAL_LOCK = 1e-3
"""Below this cosine of the y angle, the x and z angles turn about one axis."""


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
    Positions are in world metres or, if `local`, from -1 to 1 across their voxel. Each channel lies
    together in memory.
    """
    count, size = len(points), grid.size
    scaled = (points - grid.low[:, :, None]).div_(grid.edge[:, :, None])
    cell = scaled.floor()
    x, y, z = cell.clamp(0, size - 1).eq_(cell).unbind(1)
    inside = (x * y).mul_(z).mul_(valid).bool()
    # Ignored points go to spare voxels at the end, so that no shape depends on the data.
    spare = size**3 + torch.arange(points.shape[2], device=points.device) % _SPARES
    voxel = _number(cell, size).where(inside, spare)[:, None]

    sums = points.new_zeros(count, VOXEL_CHANNELS, size**3 + _SPARES)
    means, index, hits = sums.split([6, 3, 1], 1)
    position = scaled.sub_(cell).mul_(2).sub_(1) if local else points
    for total, values in ((means[:, :3], position), (means[:, 3:], colours), (hits, points.new_ones(()))):
        total.scatter_add_(2, *(each.expand(*total.shape[:2], points.shape[2]) for each in (voxel, values)))
    means.div_(hits.clamp(min=1))
    hits.clamp_(max=1)
    axis = (2 * torch.arange(size, device=points.device) + 1) / size - 1
    index[:, :, :-_SPARES] = torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij")).flatten(1)
    return sums[:, :, :-_SPARES].mT.unflatten(1, (size, size, size))


def _number(cell: Tensor, size: int) -> Tensor:
    x, y, z = cell.unbind(1)
    return z.add(y, alpha=size).add_(x, alpha=size**2).long()


def points_near(
    view: View, centre: Tensor, crop: int | None, spec: ObservationSpec
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each frame of history, all cameras' points (B, 3, N), colours (B, 3, N) and validity (B, N).

    With a `crop`, each fixed camera gives only a square around the pixel that shows what is nearest `centre`.
    """
    images = (image.chunk(len(spec.cameras), 1) for image in (view.rgb, view.cloud, view.valid))
    views = [
        View(rgb, cloud, valid, view.low_dim, view.table) for rgb, cloud, valid in zip(*images, strict=True)
    ]
    if crop and crop < max(spec.image_shape):
        pairs = zip(spec.cameras, views, strict=True)
        views = [each if name == _MOVING_CAMERA else _crop(each, centre, crop) for name, each in pairs]
    cloud, rgb, valid = (
        joined([image.flatten(2) for image in images], 2)
        for images in zip(*((v.cloud, v.rgb, v.valid) for v in views), strict=True)
    )
    return zip(cloud.split(3, 1), rgb.split(3, 1), valid.unbind(1), strict=True)


def _crop(view: View, centre: Tensor, size: int) -> View:
    height, width = view.rgb.shape[2:]
    distance = (view.cloud[:, -3:] - centre[:, :, None, None]).square().sum(1)
    nearest = distance.where(view.valid[:, -1], torch.inf).flatten(1).argmin(1)
    pixel = torch.stack([nearest // width, nearest % width], 1)
    return view.take(*view.around(pixel, (min(size, height), min(size, width))))


def quaternion_to_bins(quat_xyzw: Tensor, bins: int) -> Tensor:
    """Unit quaternions (B, 4) to the nearest bins (B, 3) of extrinsic xyz Euler angles; 0 is -180 degrees."""
    matrix = rotations.quaternion_to_matrix(quat_xyzw)
    cos_y = matrix[:, :2, 0].norm(dim=1)
    locked = cos_y < _GIMBAL_LOCK
    x = torch.atan2(matrix[:, 2, 1], matrix[:, 2, 2]).masked_fill(locked, 0.0)
    y = torch.atan2(-matrix[:, 2, 0], cos_y)
    z = torch.where(
        locked, torch.atan2(-matrix[:, 0, 1], matrix[:, 1, 1]), torch.atan2(matrix[:, 1, 0], matrix[:, 0, 0])
    )
    return ((torch.stack([x, y, z], 1) / (2 * torch.pi) + 0.5) * bins).round().long() % bins


def bins_to_quaternion(index: Tensor, bins: int) -> Tensor:
    """Bins (B, 3) to unit quaternions (B, 4) with w >= 0."""
    turns = torch.diag_embed((index / bins - 0.5) * (2 * torch.pi))
    x, y, z = map(rotations.rotation_vector_to_quaternion, turns.unbind(1))
    return rotations.multiply(z, rotations.multiply(y, x))
