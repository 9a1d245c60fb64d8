"""A whole update as one CUDA graph. Launching its thousands of kernels takes longer than running them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from armkit.agents.common.compute import Compute
from armkit.agents.common.inputs import PreprocessAgent
from armkit.agents.protocol import Agent, Batch

_REHEARSALS = 2
"""Updates that are made as usual first, since allocating, tuning and compiling cannot be recorded."""


def preprocessed(agent: Agent, device: torch.device, compute: Compute) -> Agent:
    recorded = device.type == "cuda" and compute.cuda_graph
    return (_RecordedAgent if recorded else PreprocessAgent)(agent, device=device)


class _RecordedAgent(PreprocessAgent):
    """For an agent whose `_update` takes the step as a tensor, draws from `_noise` and reads nothing back."""

    _agent: Any
    _recording: "_Recording | None" = None

    def update(self, step: int, batch: Batch) -> dict[str, Tensor]:
        with torch.cuda.device(self._device):
            if self._recording is None or self._recording.layout != _layout(batch):
                self._recording = _Recording(batch, self._agent._noise.generator)
            self._agent._noise.start(step)
            return self._recording.run(self._update, step, batch)

    def load_training_state(self, state: dict[str, Tensor]) -> None:
        self._recording = None  # The optimisers get new tensors.
        super().load_training_state(state)

    def _update(self, step: Tensor, batch: Batch) -> dict[str, Tensor]:
        return self._agent._update(step, self._prepare(batch))


class _Recording:
    """On the current device. A graph reads and writes fixed addresses, so both ends are copied."""

    def __init__(self, batch: Batch, generator: torch.Generator) -> None:
        self.layout = _layout(batch)
        self._step = torch.zeros((), dtype=torch.int64, device="cuda")
        self._batch = {key: torch.empty_like(value, device="cuda") for key, value in batch.items()}
        self._graph, self._stream, self._runs = torch.cuda.CUDAGraph(), torch.cuda.Stream(), 0
        self._generator = generator

    def run(self, update: Callable[[Tensor, Batch], Batch], step: int, batch: Batch) -> dict[str, Tensor]:
        self._step.fill_(step)
        for key, value in batch.items():
            self._batch[key].copy_(value)
        if self._runs < _REHEARSALS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._outputs = update(self._step, self._batch)
            torch.cuda.current_stream().wait_stream(self._stream)
        else:
            if self._runs == _REHEARSALS:
                self._graph.register_generator_state(self._generator)
                # Other threads may go on acting or sampling.
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._outputs = update(self._step, self._batch)
            self._graph.replay()
        self._runs += 1
        return {name: value.clone() for name, value in self._outputs.items()}


def _layout(batch: Batch) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {key: (value.shape, value.dtype) for key, value in batch.items()}
