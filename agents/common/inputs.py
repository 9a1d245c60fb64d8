"""Replay's raw tensors made ready for networks."""

from typing import Any, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

from armkit.agents.common.scene import sum_of_three
from armkit.agents.protocol import ActResult, Agent, Batch, Reviewer


class PreprocessAgent:
    """Wraps an agent, which then sees float tensors on its device.

    RGB is scaled to -1..1 and history is stacked on channels, oldest first. Clouds stay in world metres, with
    holes at 0 and marked False in `<camera>_valid` (batch, timesteps, H, W). Proprioception and pixels are
    the latest frame's. Keys that end in `_tp1` are dropped for an agent whose `reads_next_state` is False.
    """

    def __init__(self, agent: Agent, *, device: torch.device | str = "cpu") -> None:
        self._agent, self._device = agent, torch.device(device)
        self._reads_next_state = getattr(agent, "reads_next_state", True)  # It is no part of `Agent`.

    def act(self, observation: Batch, *, generator: torch.Generator | None = None) -> ActResult:
        return self._agent.act(self._prepare(observation), generator=generator)

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        return self._agent.update(step, self._prepare(batch))

    def review(self, practice: Batch) -> None:
        cast(Reviewer, self._agent).review(practice)

    def pictures(self) -> dict[str, NDArray[Any]]:
        return self._agent.pictures()

    def policy_state(self) -> dict[str, Tensor]:
        return self._agent.policy_state()

    def load_policy_state(self, state: dict[str, Tensor]) -> None:
        self._agent.load_policy_state(state)

    def training_state(self) -> dict[str, Tensor]:
        return self._agent.training_state()

    def load_training_state(self, state: dict[str, Tensor]) -> None:
        self._agent.load_training_state(state)

    def _prepare(self, batch: Batch) -> Batch:
        prepared = {}
        for key, raw in batch.items():
            if key.endswith("_tp1") and not self._reads_next_state:
                continue
            value, name = raw.to(self._device), key.removesuffix("_tp1")
            if name.endswith("_rgb"):
                value = value.flatten(1, 2).to(torch.float32, copy=True).div_(127.5).sub_(1.0)
            elif name.endswith("_point_cloud"):
                prepared[key.replace("_point_cloud", "_valid")] = (
                    sum_of_three(value, 2)[:, :, 0].abs_() < torch.inf
                )
                value = value.flatten(1, 2).float().nan_to_num(0.0, 0.0, 0.0)
            elif name in ("low_dim_state", "memory") or name.endswith("_pixel_coord"):
                value = value[:, -1]
            prepared[key] = value
        return prepared
