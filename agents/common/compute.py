"""Where and how an agent computes, as opposed to what: device, threads, precision and micro-batches.

Checking a config needs this module, and takes less time than importing torch. So torch is imported late.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from armkit.agents.common.compiler import check_compiler, reset_compiler
from armkit.helpers.devices import gpu_fault, require_gpu
from armkit.helpers.memory import usable_cores

if TYPE_CHECKING:
    import torch

Precision = Literal["float32", "tf32", "bf16"]
Result = TypeVar("Result")

_CPU_PIXELS = 2**17
"""In a micro-batch of this many pixels, a CPU keeps a layer's activations in its cache."""
_LARGEST_KEPT_BLOCK = 31 * 2**20
"""Bytes: just under the most that glibc learns from."""


@dataclass(frozen=True, kw_only=True)
class Compute:
    micro_batch: int | None = None
    """Samples per forward pass. None is the whole batch on a GPU, and what fits the cache on a CPU."""
    precision: Precision = "tf32"
    """`tf32` affects GPUs only. `bf16` adds bfloat16 in the U-Nets and critics, on any device."""
    compile: bool = False
    """Whether the losses go through `torch.compile`, with CUDA graphs on a GPU."""
    acts_only: bool = False
    """The agent will never be updated, so it needs no critics, targets or optimisers."""

    def piece_size(self, device: torch.device | str, batch_size: int, pixels: int) -> int:
        return self.micro_batch or (max(_CPU_PIXELS // pixels, 1) if str(device) == "cpu" else batch_size)

    def prepare(self, device: torch.device) -> None:
        """Before an agent is built. Refuses a machine that cannot compile."""
        # glibc gives memory back to the kernel as soon as it has twice the largest block that was ever freed.
        # Without this one, every update would spend a quarter of its time on faulting the same pages in.
        np.empty(_LARGEST_KEPT_BLOCK, np.uint8)
        if self.compile:
            check_compiler(device)
            reset_compiler()

    def reduced_precision(self, device: torch.device) -> AbstractContextManager[object]:
        """Around layers that can bear it. World coordinates cannot: bfloat16 resolves a metre to 4 mm."""
        import torch

        return torch.autocast(device.type, torch.bfloat16) if self.precision == "bf16" else nullcontext()

    @contextmanager
    def updating(self, device: torch.device) -> Iterator[None]:
        """Around a whole update. Torch's global settings are put back afterwards."""
        if device.type != "cuda":
            yield
            return
        from torch.backends import cudnn

        from armkit.agents.common.tf32 import tf32

        before, cudnn.benchmark = cudnn.benchmark, True
        try:
            with tf32(self.precision != "float32"):
                yield
        finally:
            cudnn.benchmark = before


@contextmanager
def concurrently(work: Callable[[], Result], *, if_so: bool = True) -> Iterator[Callable[[], Result]]:
    """Does the work in a second thread, or else first. Gives a function that waits for the result.

    Torch's own threads spin while they wait for each other, which on a busy machine costs far more than they
    gain on small networks. This one sleeps, and cannot change a result.
    """
    if not if_so:
        result = work()
        yield lambda: result
        return
    future = _second_thread(os.getpid()).submit(work)
    try:
        yield future.result
    finally:
        wait([future])


@cache
def _second_thread(process: int) -> ThreadPoolExecutor:
    """For each process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(1, "concurrent")


def choose_device(gpu: int | str | None, key: str) -> str:
    """The torch device that the setting `key` names."""
    if gpu == "auto":
        import torch

        return "cuda:0" if not gpu_fault(0) and torch.cuda.device_count() else "cpu"
    if gpu is None or gpu == -1:
        return "cpu"
    require_gpu(int(gpu), f"{key}={gpu}", f"{key}=null")
    return f"cuda:{gpu}"


def default_threads() -> int:
    """Torch counts the host's cores, whatever share of them a container has."""
    import torch

    return min(torch.get_num_threads(), usable_cores())


@contextmanager
def cpu_threads(count: int | None) -> Iterator[None]:
    """Let torch use `count` threads for a while. None changes nothing."""
    import torch

    before = torch.get_num_threads()
    if count is None or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
