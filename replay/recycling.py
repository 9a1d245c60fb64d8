"""Memory for batches. The kernel takes longer to hand out a large batch's pages than we take to fill them."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

SPARE_BLOCKS = 16


class Recycler:
    """Lends arrays, and takes one back only when nothing refers to it: a batch that is kept never changes."""

    def __init__(self) -> None:
        self._spare: deque[NDArray[np.uint8]] = deque(maxlen=SPARE_BLOCKS)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        block = self._block(math.prod(shape) * np.dtype(dtype).itemsize)
        # Made from the buffer and not from the block, so that it is the base of every later view and tensor.
        loan = np.frombuffer(block.data, dtype)
        weakref.finalize(loan, self._spare.append, block)
        return loan.reshape(shape)

    def _block(self, size: int) -> NDArray[np.uint8]:
        # Not a loop over the deque, to which another thread may return a block meanwhile.
        for _ in range(len(self._spare)):
            block = self._spare.popleft()
            if len(block) == size:
                return block
            self._spare.append(block)
        return np.empty(size, np.uint8)
