"""The levels' grids and 3D U-Nets. The names of their attributes are the keys of saved weights.

An action is a row of choices: a voxel at each level, then three angle bins and the gripper's state. Q values
come as one tensor (B, options) for each choice, in that order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from armkit.agents.c2farm.config import C2farmConfig
from armkit.agents.c2farm.voxels import (
    OCCUPANCY,
    VOXEL_CHANNELS,
    Grid,
    bins_to_quaternion,
    points_near,
    quaternion_to_bins,
    voxelise,
)
from armkit.agents.common.blocks import DenseBlock
from armkit.agents.common.compute import Compute
from armkit.agents.common.config import Activation
from armkit.agents.common.proprioception import Proprioception
from armkit.agents.common.scene import foreground_mask, height_range, normalised_colours
from armkit.agents.common.view import View, joined
from armkit.agents.protocol import AgentSpec
from armkit.helpers.spaces import Action

_QUIET = 0.1
"""Q values start near 0."""
_POOLED, _MOMENTS = 1 + 3, 3 + 9
"""Numbers that `_pool` and `_moments` give for each channel."""


class QInputs(NamedTuple):
    """A view as the networks take it, with a cache of the voxels that have been made of it."""

    view: View
    state: Tensor
    one_path: bool
    """Whether each level will only ever be asked about one grid."""
    cache: dict[int, Tensor]


class QFunction(nn.Module):
    def __init__(self, config: C2farmConfig, spec: AgentSpec, compute: Compute) -> None:
        super().__init__()
        self._config, self._spec, self._compute = config, spec.observation, compute
        self.depth = len(config.voxel_sizes)
        self._relief = config.voxel_features == "relief"
        self._state = Proprioception(self._spec, self._relief, config.include_time)
        channels, state = self._relief + VOXEL_CHANNELS * self._spec.timesteps, self._state.size
        heads: list[list[int]] = [*[[]] * (self.depth - 1), [config.angle_bins] * 3 + [2]]
        self.levels = nn.ModuleList(
            VoxelUNet(channels, state, config.filters, sizes, config.activation, self._spec.goal_size)
            for sizes in heads
        )
        self.bounds = nn.Buffer(torch.tensor(spec.scene_bounds).view(2, 3).float(), persistent=False)

    def forward(self, inputs: QInputs, grids: list[Grid]) -> list[Tensor]:
        """Q values for every choice, given each level's grid."""
        return [q for level, grid in enumerate(grids) for q in self.at_level(level, inputs, grid)]

    def at_level(self, level: int, inputs: QInputs, grid: Grid) -> list[Tensor]:
        """Q values for the level's voxels and, at the last level, for the angles and the gripper."""
        voxels = inputs.cache.get(level)
        if voxels is None:
            voxels = self.voxels(level, inputs.view, grid)
        if level == 0 or inputs.one_path:
            inputs.cache[level] = voxels
        with self._compute.reduced_precision(voxels.device):
            return [q.float() for q in self.levels[level](voxels, inputs.state)]

    def inputs(self, view: View, *, one_path: bool = False) -> QInputs:
        """Under `relief`, with colours that other light changes little."""
        if self._relief:
            rgb = normalised_colours(view.rgb, foreground_mask(view.heights))
            view = View(rgb, view.cloud, view.valid, view.low_dim, view.table, view.goal)
        return QInputs(view, self._state(view), one_path, {})

    def voxels(self, level: int, view: View, grid: Grid) -> Tensor:
        """All cameras in one grid, with the frames of history stacked on its channels.

        `relief` adds each voxel's height above the table. Not its distance from the gripper: given that, it
        learns to grasp wherever it hovers, without looking.
        """
        crop, local = self._config.image_crop_size if level else None, self._config.voxel_positions == "local"
        parts = [
            voxelise(*each, grid, local=local).movedim(4, 1)
            for each in points_near(view, grid.centre, crop, self._spec)
        ]
        if self._relief:
            middles = torch.arange(grid.size, device=grid.low.device) + 0.5
            heights = (grid.low[:, 2:] + grid.edge[:, 2:] * middles - view.table[:, None]) / 0.15
            heights = heights.clamp(-2, 2 * height_range(self._spec))
            parts.insert(0, heights[:, None, None, None].expand_as(parts[0][:, :1]))
        return joined(parts, 1).movedim(1, 4).contiguous()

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
        return torch.cat(Action(position, bins_to_quaternion(angles, self._config.angle_bins), gripper), 1)

    def choices_for(self, action: Tensor, jitter: Tensor) -> tuple[list[Grid], Tensor]:
        """The grids and choices that lead to an action, with cubes moved by (B, depth - 1, 3) half-widths."""
        target, grids = Action.of(action), [self.scene(len(action))]
        for level, half_width in enumerate(self._config.bounds_offset, start=1):
            centre = grids[-1].centre_of(grids[-1].voxel_at(target.position))
            grids.append(self.cube(level, centre + half_width * jitter[:, level - 1]))
        voxels = torch.stack([grid.voxel_at(target.position) for grid in grids], 1)
        angles = quaternion_to_bins(target.quat_xyzw, self._config.angle_bins)
        return grids, torch.cat([voxels, angles, target.opens[:, None]], 1)


class VoxelUNet(nn.Module):
    """Gives Q values for its voxels, and for the choices of each further head.

    Convolutions are dear in 3D, so at the grid's full size each voxel is treated on its own. Features are
    (B, X, Y, Z, channels) throughout.
    """

    def __init__(
        self,
        inputs: int,
        state: int,
        filters: Sequence[int],
        heads: Sequence[int],
        activation: Activation,
        goal_size: int = 0,
    ) -> None:
        super().__init__()
        self._heads, self._goal_size = list(heads), goal_size
        first, *halved = filters
        deepest = halved[-1]
        self.embed = _Conv(inputs, first, 1, activation)
        self.down = nn.ModuleList(_Conv(a, b, 2, activation) for a, b in zip(filters, halved, strict=False))
        self.state_biases = nn.ModuleList(DenseBlock(state, width) for width in halved)
        self.mix = nn.ModuleList(_Conv(width, width, 3, activation) for width in halved)
        self.context = DenseBlock(deepest + state, deepest, activation, layer_norm=True)
        self.middle = _Conv(deepest, deepest, 3, activation)
        self.up = nn.ModuleList(_Conv(a, 8 * b, 1) for a, b in zip(halved[1:], halved, strict=False))
        self.merge = nn.ModuleList(_Conv(width, width, 1, activation) for width in halved[:-1])
        self.voxel_head = _Conv(halved[0], 8, 1, gain=_QUIET)
        self.skip_weights = DenseBlock(deepest, first, gain=_QUIET)
        if heads:
            pooled = _POOLED * (halved[0] + deepest) + _MOMENTS * first + state
            self.pooled_head = nn.Sequential(
                DenseBlock(pooled, 4 * deepest, activation, layer_norm=True),
                DenseBlock(4 * deepest, sum(heads), gain=_QUIET),
            )
        if goal_size:
            self.goal_weights = DenseBlock(goal_size, (inputs + 1) * first)

    def forward(self, voxels: Tensor, state: Tensor) -> list[Tensor]:
        """Q values (B, voxels), then (B, choices) for each head."""
        x = full = self._embed(voxels, state)
        skips = []
        for down, bias, mix in zip(self.down, self.state_biases, self.mix, strict=True):
            x = mix(down(x) + _everywhere(bias(state)))
            skips.append(x)
        context = self.context(torch.cat([x.flatten(1, 3).max(1).values, state], 1))
        x = deepest = self.middle(x + _everywhere(context))
        for level in reversed(range(len(self.up))):
            x = self.merge[level](skips[level] + _shuffle(self.up[level](x), skips[level].shape[1]))
        q = _shuffle(self.voxel_head(x), full.shape[1]).flatten(1)
        q = q + (self.skip_weights(context)[:, None] @ full.flatten(1, 3).mT).squeeze(1)
        if not self._heads:
            return [q]
        pooled = torch.cat([_pool(x), _pool(deepest), _moments(full, voxels[..., OCCUPANCY, None]), state], 1)
        return [q, *self.pooled_head(pooled).split(self._heads, 1)]

    def _embed(self, voxels: Tensor, state: Tensor) -> Tensor:
        """Each goal adds weights of its own. As a bias alone, it would hardly learn to pick out a colour."""
        if not self._goal_size:
            return self.embed(voxels)
        own = self.goal_weights(state[:, -self._goal_size :]).unflatten(1, (voxels.shape[4] + 1, -1))
        x = torch.baddbmm(
            own[:, :1] + self.embed.bias, voxels.flatten(1, 3), own[:, 1:] + self.embed.weight.T
        )
        return self.embed.activation(x).unflatten(1, voxels.shape[1:4])


class _Conv(nn.Module):
    """A convolution of side 1 or 3, which keeps the size, or of side 2, which halves it and rounds up."""

    def __init__(
        self, inputs: int, outputs: int, side: int, activation: Activation | None = None, *, gain: float = 1.0
    ) -> None:
        super().__init__()
        self._side = side
        # A dense layer over the window has the right initialisation, and its weights lie channels-last.
        window = DenseBlock(side**3 * inputs, outputs, activation, gain=gain)
        self.weight, self.bias = window.linear.weight, window.linear.bias
        self.activation = window.activation if activation else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        side = self._side
        if side == 2:
            # The windows do not overlap, so this is a dense layer, whose gradient is much the faster.
            x = functional.pad(x, (0, 0, 0, 1, 0, 1, 0, 1)) if x.shape[1] % 2 else x
            half = x.shape[1] // 2
            windows = x.reshape(len(x), half, 2, half, 2, half, -1).permute(0, 1, 3, 5, 2, 4, 6)
            return self.activation(functional.linear(windows.flatten(4), self.weight, self.bias))
        kernel = self.weight.unflatten(1, (side, side, side, -1)).movedim(4, 1)
        x = functional.conv3d(x.movedim(4, 1), kernel, self.bias, padding=side // 2)
        return self.activation(x).movedim(1, 4)


def _everywhere(vector: Tensor) -> Tensor:
    return vector[:, None, None, None]


def _shuffle(x: Tensor, size: int) -> Tensor:
    """Each voxel's channels spread over 2x2x2 voxels, in a grid cut to that size."""
    whole = 2 * x.shape[1]
    x = x.unflatten(4, (2, 2, -1)).permute(0, 1, 4, 2, 5, 3, 6).reshape(len(x), whole, whole, whole, -1)
    return x[:, :size, :size, :size]


def _pool(x: Tensor) -> Tensor:
    """Each channel's greatest value, and its spatial soft-argmax from -1 to 1."""
    channels = x.flatten(1, 3).mT.contiguous()
    where = channels.softmax(2) @ _coordinates(x)
    return torch.cat([channels.max(2).values, where.flatten(1)], 1)


def _moments(x: Tensor, occupied: Tensor) -> Tensor:
    """The mean and shape of where each channel is active, which shows how an object is turned."""
    weight = (x * occupied).flatten(1, 3).square()
    at = _coordinates(x)
    powers = torch.cat([at, (at[:, :, None] * at[:, None]).flatten(1), torch.ones_like(at[:, :1])], 1)
    sums, total = (weight.mT @ powers).split([12, 1], 2)
    mean, square = (sums / (total + 1e-3)).split([3, 9], 2)
    spread = square - (mean[..., None] * mean[:, :, None]).flatten(2)
    return torch.cat([mean, 4 * spread / (spread[..., ::4].sum(2, keepdim=True) + 1e-2)], 2).flatten(1)


def _coordinates(x: Tensor) -> Tensor:
    """Of each voxel (voxels, 3), from -1 to 1."""
    axis = torch.linspace(-1, 1, x.shape[1], device=x.device)
    return torch.cartesian_prod(axis, axis, axis)
