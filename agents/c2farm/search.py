"""Choosing an action, level by level. Tree expansion is this search with a breadth above 1."""

from collections.abc import Callable

import torch
from torch import Tensor

from armkit.agents.c2farm.q_function import QFunction
from armkit.agents.c2farm.voxels import Grid
from armkit.agents.view import View


def search(
    q_function: QFunction, view: View, breadth: int, perturb: Callable[[Tensor], Tensor] = lambda q: q
) -> Tensor:
    """The best row of choices for each sample, by Q values that have gone through `perturb`.

    Of the `breadth` best voxels of a level, it takes the one with the highest mean of its own value and its
    best child's. That mean is then the value which the level above sees.
    """

    def best_in(level: int, grid: Grid) -> tuple[Tensor, Tensor]:
        heads = [perturb(q) for q in q_function.at_level(level, view, grid)]
        if level == q_function.depth - 1:
            return torch.stack([q.argmax(1) for q in heads], 1), heads[0].amax(1)
        own, voxels = heads[0].topk(min(breadth, grid.size**3))
        cubes = (q_function.cube(level + 1, grid.centre_of(voxel)) for voxel in voxels.unbind(1))
        choices, values = zip(*(best_in(level + 1, cube) for cube in cubes), strict=True)
        value, branch = ((own + torch.stack(values, 1)) / 2).max(1)
        branches = torch.cat([voxels[:, :, None], torch.stack(choices, 1)], 2)
        return branches.take_along_dim(branch[:, None, None], 1)[:, 0], value

    return best_in(0, q_function.scene(len(view.rgb)))[0]
