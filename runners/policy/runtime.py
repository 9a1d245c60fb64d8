"""Running a policy's network with torch, for a `Policy`, which knows only NumPy."""

import torch

from armkit.agents.protocol import ActResult, Agent
from armkit.helpers.observation import Observation


class TorchRuntime:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    @torch.no_grad()
    def run(self, inputs: Observation, generator: torch.Generator | None) -> ActResult:
        batch = {key: torch.from_numpy(value) for key, value in inputs.items()}
        return self.agent.act(batch, generator=generator)

    def generator(self, seed: int) -> torch.Generator:
        return torch.Generator().manual_seed(seed)
