"""Networks and optimisers as one flat dict of tensors."""

from abc import ABC, abstractmethod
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


class SavedInParts(ABC):
    """The saving and loading of an `Agent`, given its networks and optimisers by name."""

    def policy_state(self) -> dict[str, Tensor]:
        return gather_state(self._policy_parts())

    def load_policy_state(self, state: dict[str, Tensor]) -> None:
        restore_state(self._policy_parts(), state)

    def training_state(self) -> dict[str, Tensor]:
        return gather_state(self._training_parts())

    def load_training_state(self, state: dict[str, Tensor]) -> None:
        restore_state(self._training_parts(), state)

    @abstractmethod
    def _policy_parts(self) -> Parts: ...

    @abstractmethod
    def _training_parts(self) -> Parts: ...
