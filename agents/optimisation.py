"""Gradient steps and target networks."""

import copy
import math
from collections.abc import Iterable
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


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
        self._adam = torch.optim.Adam(self._parameters, lr=lr, weight_decay=weight_decay, fused=True)

    def minimise(self, loss: Tensor, *, lr_scale: float = 1.0) -> Tensor:
        """One step on this optimiser's parameters alone. Returns the gradient's norm after clipping."""
        self._adam.zero_grad()
        loss.backward(inputs=self._parameters)
        if self._clip_by == "norm":
            norm = nn.utils.clip_grad_norm_(self._parameters, self._clip, foreach=True).clamp(max=self._clip)
        else:
            nn.utils.clip_grad_value_(self._parameters, self._clip, foreach=True)
            norm = nn.utils.get_total_norm([p.grad for p in self._parameters if p.grad is not None])
        self._adam.param_groups[0]["lr"] = self._lr * lr_scale
        self._adam.step()
        return norm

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


def target_copy(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def move_target(target: nn.Module, online: nn.Module, tau: float) -> None:
    """Move each target parameter the fraction `tau` of the way to its online twin."""
    for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
        slow.lerp_(fast, tau)
