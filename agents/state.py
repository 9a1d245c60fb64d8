"""Networks, optimisers and generators as one flat dict of tensors."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from armkit.agents.optimisation import Optimiser

Parts = Mapping[str, nn.Module | Optimiser | torch.Generator]


def gather_state(parts: Parts) -> dict[str, Tensor]:
    """A copy on the CPU, which later updates do not change."""
    state = {}
    for name, part in parts.items():
        tensors = {"state": part.get_state()} if isinstance(part, torch.Generator) else part.state_dict()
        for key, value in tensors.items():
            state[f"{name}.{key}"] = value.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return state


def restore_state(parts: Parts, state: Mapping[str, Tensor]) -> None:
    for name, part in parts.items():
        tensors = {key.removeprefix(f"{name}."): v for key, v in state.items() if key.startswith(f"{name}.")}
        if isinstance(part, torch.Generator):
            part.set_state(tensors["state"].cpu())
        else:
            part.load_state_dict(tensors)
