"""Networks and optimisers as one flat dict of tensors."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from armkit.agents.optimisation import Optimiser

Parts = Mapping[str, nn.Module | Optimiser]


def gather_state(parts: Parts) -> dict[str, Tensor]:
    """A copy on the CPU, which later updates do not change."""
    state = {}
    for name, part in parts.items():
        for key, value in part.state_dict().items():
            state[f"{name}.{key}"] = value.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return state


def restore_state(parts: Parts, state: Mapping[str, Tensor]) -> None:
    for name, part in parts.items():
        tensors = {key.removeprefix(f"{name}."): v for key, v in state.items() if key.startswith(f"{name}.")}
        part.load_state_dict(tensors)
