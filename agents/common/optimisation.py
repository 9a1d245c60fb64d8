"""Gradient steps, target networks, and saving both as flat dicts of tensors."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)
Terms = dict[str, Tensor]
"""A loss and its metrics by name, one value per sample."""


class Optimiser:
    """Adam with L2 weight decay, gradient clipping, and a state made of tensors alone."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        lr: float,
        weight_decay: float = 0.0,
        clip: float = math.inf,
        clip_by: Literal["value", "norm"] = "value",
    ) -> None:
        self._parameters = list(parameters)
        self._lr, self._clip, self._clip_by = lr, clip, clip_by
        fused = self._parameters[0].device.type in ("cpu", "cuda")
        self._adam = torch.optim.Adam(self._parameters, lr=lr, weight_decay=weight_decay, fused=fused)

    def minimise(self, pieces: Iterable[Terms], *, lr_scale: float = 1.0) -> Terms:
        """One step on the sum of every micro-batch's `loss`, moving this optimiser's parameters alone.

        Returns the pieces' terms joined and detached, and `grad_norm` after clipping. Pass a generator, so
        that only one micro-batch's activations exist at a time.
        """
        # Gradients keep their own memory: one taken over from a CUDA graph would be lost at its next run.
        for parameter in self._parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        self._adam.zero_grad(set_to_none=False)
        seen = []
        for terms in pieces:
            # A CUDA graph's outputs are overwritten by its next run.
            seen.append({name: value.detach().clone() for name, value in terms.items()})
            terms["loss"].sum().backward(inputs=self._parameters)
        if self._clip_by == "norm":
            norm = nn.utils.clip_grad_norm_(self._parameters, self._clip).clamp(max=self._clip)
        else:
            nn.utils.clip_grad_value_(self._parameters, self._clip)
            norm = nn.utils.get_total_norm([p.grad for p in self._parameters if p.grad is not None])
        self._adam.param_groups[0]["lr"] = self._lr * lr_scale
        self._adam.step()
        return {name: torch.cat([terms[name] for terms in seen]) for name in seen[0]} | {"grad_norm": norm}

    def state_dict(self) -> dict[str, Tensor]:
        state = self._adam.state_dict()["state"]
        return {f"{index}.{name}": value for index, entry in state.items() for name, value in entry.items()}

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in state_dict.items():
            index, name = key.split(".")
            parameter = self._parameters[int(index)]
            # The fused step needs the moments in their parameter's memory layout.
            like = value if name == "step" else parameter
            state.setdefault(int(index), {})[name] = torch.empty_like(like).copy_(value)
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state})


def summarise(groups: dict[str, Terms]) -> dict[str, Tensor]:
    """Scalars for the logs. A sample's loss is its share of the batch's, so losses add; the rest average."""
    return {
        f"{group}/{name}": value.sum() if name.endswith("loss") else value.mean()
        for group, terms in groups.items()
        for name, value in terms.items()
    }


def target_copy(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def move_target(target: nn.Module, online: nn.Module, tau: float) -> None:
    """Move each target parameter the fraction `tau` of the way to its online twin."""
    if parameters := list(target.parameters()):
        torch._foreach_lerp_(parameters, list(online.parameters()), tau)  # type: ignore[arg-type]


Parts = Mapping[str, nn.Module | Optimiser]
"""An agent's networks and optimisers. Their names begin the keys of its checkpoints."""


class SavedInParts(ABC):
    """The saving and loading of an `Agent`, given its networks and optimisers by name."""

    def policy_state(self) -> dict[str, Tensor]:
        return _gather_state(self._policy_parts())

    def load_policy_state(self, state: dict[str, Tensor]) -> None:
        _restore_state(self._policy_parts(), state)

    def training_state(self) -> dict[str, Tensor]:
        return _gather_state(self._training_parts())

    def load_training_state(self, state: dict[str, Tensor]) -> None:
        _restore_state(self._training_parts(), state)

    @abstractmethod
    def _policy_parts(self) -> Parts: ...

    @abstractmethod
    def _training_parts(self) -> Parts: ...


def _gather_state(parts: Parts) -> dict[str, Tensor]:
    """A copy on the CPU, which later updates do not change."""
    state = {}
    for name, part in parts.items():
        for key, value in part.state_dict().items():
            state[f"{name}.{key}"] = value.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return state


def _restore_state(parts: Parts, state: Mapping[str, Tensor]) -> None:
    for name, part in parts.items():
        tensors = {key.removeprefix(f"{name}."): v for key, v in state.items() if key.startswith(f"{name}.")}
        part.load_state_dict(tensors)
