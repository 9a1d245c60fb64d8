"""The levels' grids and networks.

An action is a row of choices: a voxel at each level, then three angle bins and the gripper's state. Q values
come as one tensor (B, options) for each choice, in that order.
"""

import torch
from torch import Tensor, nn

from armkit.agents import proprioception
from armkit.agents.c2farm.angles import bins_to_quaternion, quaternion_to_bins
from armkit.agents.c2farm.cameras import points_near
from armkit.agents.c2farm.config import C2farmConfig
from armkit.agents.c2farm.network import VoxelUNet
from armkit.agents.c2farm.voxels import VOXEL_CHANNELS, Grid, voxelise
from armkit.agents.compute import Compute
from armkit.agents.protocol import AgentSpec
from armkit.agents.view import View


class QFunction(nn.Module):
    def __init__(self, config: C2farmConfig, spec: AgentSpec, compute: Compute) -> None:
        super().__init__()
        self._config, self._spec, self._compute = config, spec.observation, compute
        self.depth = len(config.voxel_sizes)
        inputs, state = VOXEL_CHANNELS * self._spec.timesteps, proprioception.encoded_size(self._spec)
        heads: list[list[int]] = [*[[]] * (self.depth - 1), [config.angle_bins] * 3 + [2]]
        self.levels = nn.ModuleList(
            VoxelUNet(inputs, state, config.filters, sizes, config.activation) for sizes in heads
        )
        self.bounds = nn.Buffer(torch.tensor(spec.scene_bounds).view(2, 3).float(), persistent=False)

    def forward(self, view: View, grids: list[Grid]) -> list[Tensor]:
        """Q values for every choice, given each level's grid."""
        return [q for level, grid in enumerate(grids) for q in self.at_level(level, view, grid)]

    def at_level(self, level: int, view: View, grid: Grid) -> list[Tensor]:
        """Q values for the level's voxels and, at the last level, for the angles and the gripper."""
        voxels, state = self.voxels(level, view, grid), proprioception.encode(view.low_dim, self._spec)
        with self._compute.reduced_precision(voxels.device):
            return [q.float() for q in self.levels[level](voxels, state)]

    def voxels(self, level: int, view: View, grid: Grid) -> Tensor:
        """All cameras in one grid, with the frames of history stacked on its channels."""
        crop, local = self._config.image_crop_size if level else None, self._config.voxel_positions == "local"
        frames = [
            voxelise(*each, grid, local=local) for each in points_near(view, grid.centre, crop, self._spec)
        ]
        return torch.cat(frames, 4)

    def scene(self, count: int) -> Grid:
        """The first level's grid."""
        low, high = self.bounds
        return Grid.around(((low + high) / 2).expand(count, 3), (high - low) / 2, self._config.voxel_sizes[0])

    def cube(self, level: int, centre: Tensor) -> Grid:
        """A later level's grid."""
        return Grid.around(centre, self._config.bounds_offset[level - 1], self._config.voxel_sizes[level])

    def grids_along(self, choices: Tensor) -> list[Grid]:
        """The grids in which these choices were made."""
        grids = [self.scene(len(choices))]
        for level in range(1, self.depth):
            grids.append(self.cube(level, grids[-1].centre_of(choices[:, level - 1])))
        return grids

    def action_of(self, choices: Tensor) -> Tensor:
        voxel, angles, gripper = choices[:, self.depth - 1 :].split([1, 3, 1], 1)
        position = self.grids_along(choices)[-1].centre_of(voxel[:, 0])
        return torch.cat([position, bins_to_quaternion(angles, self._config.angle_bins), gripper], 1)

    def choices_for(self, action: Tensor, jitter: Tensor) -> tuple[list[Grid], Tensor]:
        """The grids and choices that lead to an action, with cubes moved by (B, depth - 1, 3) half-widths."""
        position, grids = action[:, :3], [self.scene(len(action))]
        for level, half_width in enumerate(self._config.bounds_offset, start=1):
            centre = grids[-1].centre_of(grids[-1].voxel_at(position))
            grids.append(self.cube(level, centre + half_width * jitter[:, level - 1]))
        voxels = torch.stack([grid.voxel_at(position) for grid in grids], 1)
        angles = quaternion_to_bins(action[:, 3:7], self._config.angle_bins)
        return grids, torch.cat([voxels, angles, action[:, 7:] > 0.5], 1)
