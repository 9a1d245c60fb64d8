"""Torch's global TF32 flags, set for a while.

From torch 2.9 there are two kinds: `allow_tf32` and `fp32_precision`. Reading an old flag raises if the new
ones disagree with it, and torch's compiler reads both kinds. So both are set, and both are put back.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 in a GPU's products and convolutions, whatever the caller's script has set."""
    backends: Any = torch.backends
    cudnn, products, layers = backends.cudnn, [], []
    if hasattr(backends, "fp32_precision"):
        products, layers = [backends.cuda.matmul, backends.mkldnn.matmul], [cudnn.conv, cudnn.rnn]
    new_flags = [(op, op.fp32_precision) for op in products + layers]
    # Under these values the old flag of products can always be read, and cuDNN's can if it is true.
    _set(products, "ieee")
    _set(layers, "tf32")
    old_products = torch.get_float32_matmul_precision()
    try:
        old_layers = cudnn.allow_tf32
    except RuntimeError:
        old_layers = False
    try:
        backends.cuda.matmul.allow_tf32 = cudnn.allow_tf32 = allowed
        _set(layers, "tf32" if allowed else "ieee")
        yield
    finally:
        torch.set_float32_matmul_precision(old_products)
        cudnn.allow_tf32 = old_layers
        for op, precision in new_flags:
            op.fp32_precision = "none"  # Inherit from the wider flags, if that gives what it was.
            if op.fp32_precision != precision:
                op.fp32_precision = precision


def _set(ops: list[Any], precision: str) -> None:
    for op in ops:
        op.fp32_precision = precision
