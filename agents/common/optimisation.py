"""Gradient steps and target networks."""

import copy
import math
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from armkit.agents.common.compute import concurrently

Network = TypeVar("Network", bound=nn.Module)
Terms = dict[str, Tensor]
"""A loss and its metrics by name, one value per sample."""
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class Optimiser:
    """Adam with L2 weight decay, gradient clipping, and a state made of tensors alone.

    It calls torch's function and not its class, which takes seconds to import a compiler that it never uses.
    """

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
        self._lr, self._weight_decay, self._clip, self._clip_by = lr, weight_decay, clip, clip_by
        self._state: dict[str, list[Tensor]] = {}

    def minimise(
        self, pieces: Iterable[Terms], *, lr_scale: float = 1.0, concurrent_parameters: int = 0
    ) -> Terms:
        """One step on the sum of every micro-batch's `loss`, moving this optimiser's parameters alone.

        Returns the pieces' terms joined and detached, and `grad_norm` after clipping. Pass a generator, so
        that only one micro-batch's activations exist at a time. The first `concurrent_parameters` get their
        gradients in one thread and the rest in another, which pays if they are two separate networks.
        """
        if not self._state:
            self._allocate()
        # Another optimiser may have taken the gradients, as SAC's decoder shares its critics' encoder.
        if self._parameters[0].grad is not self._gradients[0]:
            for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
                parameter.grad = gradient
        self._gradient.zero_()
        seen = []
        for terms in pieces:
            # A CUDA graph's outputs are overwritten by its next run.
            seen.append({name: value.detach().clone() for name, value in terms.items()})
            self._backward(terms["loss"].sum(), concurrent_parameters)
            del terms
        norm = self._clip_gradient()
        with torch.no_grad():
            adam(
                self._parameters,
                self._gradients,
                self._state["exp_avg"],
                self._state["exp_avg_sq"],
                [],
                self._state["step"],
                fused=self._gradient.device.type in ("cpu", "cuda"),
                lr=self._lr * lr_scale,
                weight_decay=self._weight_decay,
                **_ADAM,
            )
        return {name: torch.cat([terms[name] for terms in seen]) for name in seen[0]} | {"grad_norm": norm}

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{i}.{name}": value for name, values in self._state.items() for i, value in enumerate(values)
        }

    def load_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        self._state = {}
        if state_dict:
            self._allocate()
        for key, value in self.state_dict().items():
            value.copy_(state_dict[key])

    def _allocate(self) -> None:
        """The gradients are parts of one tensor, so that zeroing or clipping them all is one operation."""
        parameters, sizes = self._parameters, [each.numel() for each in self._parameters]
        self._gradient = parameters[0].new_zeros(sum(sizes))
        # The fused step needs gradients and moments in their parameter's memory layout.
        self._gradients = [
            part.as_strided(each.shape, each.stride())
            for part, each in zip(self._gradient.split(sizes), parameters, strict=True)
        ]
        self._state = {
            "step": [torch.zeros((), device=each.device if each.is_cuda else "cpu") for each in parameters],
            "exp_avg": [torch.zeros_like(each) for each in parameters],
            "exp_avg_sq": [torch.zeros_like(each) for each in parameters],
        }

    def _backward(self, loss: Tensor, split: int) -> None:
        first, rest = self._parameters[:split], self._parameters[split:]
        if not (first and rest):
            loss.backward(inputs=self._parameters)
            return
        with concurrently(partial(loss.backward, inputs=rest, retain_graph=True)) as finish:
            loss.backward(inputs=first, retain_graph=True)
            finish()

    def _clip_gradient(self) -> Tensor:
        """Returns its norm afterwards."""
        if self._clip_by == "value":
            return self._gradient.clamp_(-self._clip, self._clip).square().sum().sqrt()
        norm = self._gradient.square().sum().sqrt()
        self._gradient.mul_((self._clip / (norm + 1e-6)).clamp(max=1))
        return norm.clamp(max=self._clip)


def summarise(groups: dict[str, Terms]) -> dict[str, Tensor]:
    """Scalars for the logs. Each sample's loss is already weighted, so losses add; the rest average."""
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
