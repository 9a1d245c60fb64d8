"""C2F-ARM's policy: a search through the levels of voxels for the best Q value. There is no actor."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from armkit.agents.c2farm.config import C2farmConfig
from armkit.agents.c2farm.networks import QFunction, QInputs
from armkit.agents.c2farm.voxels import Grid
from armkit.agents.common.compute import Compute
from armkit.agents.common.noise import with_gumbel_noise
from armkit.agents.common.outputs import Decision
from armkit.agents.common.view import View
from armkit.agents.protocol import AgentSpec, Batch


class VoxelPolicy(nn.Module):
    def __init__(self, config: C2farmConfig, spec: AgentSpec, compute: Compute) -> None:
        super().__init__()
        self._config, self._spec = config, spec
        self.q = QFunction(config, spec, compute)

    def forward(self, observation: Batch, generator: torch.Generator | None = None) -> Decision:
        config, inputs = self._config, self.q.inputs(self.view(observation))
        explore = partial(with_gumbel_noise, temperature=config.exploration_temperature, generator=generator)
        choices, value = search(self.q, inputs, config.breadth(acting=True), explore)
        return Decision(self.q.action_of(choices), value)

    def view(self, batch: Batch, suffix: str = "") -> View:
        return View.of(batch, self._spec, suffix, axis=1, timed=self._config.include_time)


def search(
    q_function: QFunction, inputs: QInputs, breadth: int, perturb: Callable[[Tensor], Tensor] = lambda q: q
) -> tuple[Tensor, Tensor]:
    """Each sample's best row of choices and its value, by Q values that have gone through `perturb`.

    Of the `breadth` best voxels of a level, it takes the one with the highest mean of its own value and its
    best child's. That mean is then the value which the level above sees. A breadth above 1 is tree expansion.
    """

    def best_in(level: int, grid: Grid) -> tuple[Tensor, Tensor]:
        heads = [perturb(q) for q in q_function.at_level(level, inputs, grid)]
        if level == q_function.depth - 1:
            return torch.stack([q.argmax(1) for q in heads], 1), heads[0].amax(1)
        own, voxels = heads[0].topk(min(breadth, grid.size**3))
        cubes = (q_function.cube(level + 1, grid.centre_of(voxel)) for voxel in voxels.unbind(1))
        choices, values = zip(*(best_in(level + 1, cube) for cube in cubes), strict=True)
        value, branch = ((own + torch.stack(values, 1)) / 2).max(1)
        branches = torch.cat([voxels[:, :, None], torch.stack(choices, 1)], 2)
        return branches.take_along_dim(branch[:, None, None], 1)[:, 0], value

    return best_in(0, q_function.scene(len(inputs.state)))
