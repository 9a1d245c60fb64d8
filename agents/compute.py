"""How an update is computed, as opposed to what it computes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Literal, ParamSpec, TypeVar

import torch

Precision = Literal["float32", "tf32", "bf16"]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_CPU_PIXELS = 2**17
"""In a micro-batch of this many pixels, a CPU keeps a layer's activations in its cache."""


@dataclass(frozen=True, kw_only=True)
class Compute:
    micro_batch: int | None = None
    """Samples per forward pass. None is the whole batch on a GPU, and what fits the cache on a CPU."""
    precision: Precision = "tf32"
    """`tf32` affects GPUs only. `bf16` adds bfloat16 in the U-Nets and critics, on any device."""
    compile: bool = False
    """Whether the losses go through `torch.compile`, with CUDA graphs on a GPU."""

    def piece_size(self, device: torch.device, batch_size: int, pixels: int) -> int:
        return self.micro_batch or (max(_CPU_PIXELS // pixels, 1) if device.type == "cpu" else batch_size)

    def static_shapes(self, device: torch.device) -> bool:
        """Whether shapes must not depend on the data: that would stall a GPU, and break a compiled graph."""
        return self.compile or device.type != "cpu"

    def compiled(
        self, function: Callable[Arguments, Result], device: torch.device
    ) -> Callable[Arguments, Result]:
        if not self.compile:
            return function
        mode = "reduce-overhead" if device.type == "cuda" else None
        return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)

    def reduced_precision(self, device: torch.device) -> AbstractContextManager[object]:
        """Around layers that can bear it. World coordinates cannot: bfloat16 resolves a metre to 4 mm."""
        return torch.autocast(device.type, torch.bfloat16) if self.precision == "bf16" else nullcontext()

    @contextmanager
    def updating(self, device: torch.device) -> Iterator[None]:
        """Around a whole update. Torch's global settings are put back afterwards."""
        if device.type != "cuda":
            yield
            return
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark
        matmul.allow_tf32 = cudnn.allow_tf32 = self.precision != "float32"
        cudnn.benchmark = True
        try:
            yield
        finally:
            matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before
