"""How a learner computes on its device: in micro-batches that fit a cache or a GPU, and compiled if asked."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import starmap
from typing import Any, TypeVar

import torch
from torch import Tensor

from armkit.agents.common.compute import Compute
from armkit.agents.common.optimisation import Terms
from armkit.agents.common.transitions import Transitions
from armkit.agents.common.view import View

Batched = TypeVar("Batched")
Result = TypeVar("Result")


def rows(batched: Batched, index: slice | Tensor) -> Batched:
    """Those rows of a batched tensor, or of each in a dataclass."""
    value: Any = batched
    if dataclasses.is_dataclass(value):
        changes = {field.name: rows(getattr(value, field.name), index) for field in dataclasses.fields(value)}
        return type(batched)(**changes)
    return batched if value is None else value[index]


@dataclass(frozen=True)
class Executor:
    compute: Compute
    device: torch.device
    separable: bool = True
    """False if samples affect each other, as under batch norm. Then the batch stays whole."""

    def compiled(self, function: Callable[..., Result]) -> Callable[..., Result]:
        if not self.compute.compile:
            return function
        mode = "reduce-overhead" if self.device.type == "cuda" else None
        return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)

    def reduced_precision(self) -> AbstractContextManager[object]:
        return self.compute.reduced_precision(self.device)

    def uses_second_thread(self) -> bool:
        """Whether independent work should run concurrently, as torch itself keeps to one core."""
        return not self._static_shapes() and torch.get_num_threads() == 1

    def losses(self, loss: Callable[..., Terms], batch: Transitions, *extras: Tensor) -> Iterator[Terms]:
        """`loss(batch, *extras)` of each micro-batch in turn, for `Optimiser.minimise`."""
        return starmap(loss, self.pieces(batch, *extras))

    def pieces(self, batch: Transitions, *extras: Tensor) -> Iterator[tuple[Any, ...]]:
        """Matching micro-batches of the transitions and of each extra tensor."""
        return self._split(batch.view, batch, *extras)

    @torch.no_grad()
    def next_values(self, value: Callable[..., Tensor], batch: Transitions, *extras: Tensor) -> Tensor:
        """`value(next_view, *extras)` as (B, n). Where shapes may vary, true ends are skipped and given 0."""
        inputs = (batch.next_view, *extras)
        if self._static_shapes() or not self.separable:
            return self._evaluate(value, *inputs)
        live = batch.discount.nonzero()[:, 0]
        if len(live) == 0:
            return torch.zeros_like(batch.discount)[:, None]
        values = self._evaluate(value, *(rows(each, live) for each in inputs))
        return values.new_zeros(len(batch.discount), values.shape[1]).index_copy_(0, live, values)

    def _static_shapes(self) -> bool:
        """Whether shapes must not depend on the data: that would stall a GPU, and break a compiled graph."""
        return self.compute.compile or self.device.type != "cpu"

    def _evaluate(self, value: Callable[..., Tensor], *inputs: Any) -> Tensor:
        # A CUDA graph's outputs are overwritten by its next run.
        return torch.cat([value(*piece).clone() for piece in self._split(inputs[0], *inputs)])

    def _split(self, view: View, *batched: Any) -> Iterator[tuple[Any, ...]]:
        total, _, height, width = view.rgb.shape
        size = self.compute.piece_size(self.device, total, height * width) if self.separable else total
        if size >= total:
            yield batched
            return
        for start in range(0, total, size):
            yield tuple(rows(each, slice(start, start + size)) for each in batched)
