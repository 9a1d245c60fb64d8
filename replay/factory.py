"""The buffer that a configuration asks for."""

from pathlib import Path

import torch

from armkit.helpers.observation import ObservationSpec
from armkit.replay.buffers import PrioritizedReplayBuffer, UniformReplayBuffer
from armkit.replay.config import ReplayConfig
from armkit.replay.layout import ReplayLayout


def create_replay(
    config: ReplayConfig,
    spec: ObservationSpec | ReplayLayout,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
    directory: Path | str | None = None,
    discount: float = 0.99,
) -> UniformReplayBuffer:
    """A prioritized or uniform buffer whose samples lie on `device`.

    With a `directory` (by default `config.path`) it is durable there, and reopens with what is there.
    """
    buffer_type = PrioritizedReplayBuffer if config.prioritisation else UniformReplayBuffer
    return buffer_type(config, spec, seed=seed, device=device, directory=directory, discount=discount)
