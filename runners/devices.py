"""Choosing where torch computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from armkit.helpers.errors import ArmkitError


def choose_device(gpu: int | str | None, key: str) -> str:
    """The torch device that the setting `key` names."""
    count = torch.cuda.device_count()
    if gpu == "auto":
        return "cuda:0" if torch.cuda.is_available() else "cpu"
    if gpu is None or gpu == -1:
        return "cpu"
    if int(gpu) >= count:
        raise ArmkitError(f"{key}={gpu}, but torch finds {count} GPUs here. Use {key}=null for the CPU.")
    return f"cuda:{gpu}"


@contextmanager
def cpu_threads(count: int | None) -> Iterator[None]:
    """Let torch use `count` threads for a while. None changes nothing."""
    before = torch.get_num_threads()
    if count is None or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
