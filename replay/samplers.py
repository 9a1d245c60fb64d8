"""Which slots a batch is drawn from. A sampler knows nothing of what they hold."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Slots = NDArray[np.int64]

BLOCK = 128
"""Slots whose weights are summed together. A draw picks a block, then a slot in it: two array operations,
where a sum tree takes one for each level."""
SMALLEST_PRIORITY = float(np.finfo(np.float32).tiny)


def whole_blocks(slot_count: int) -> int:
    return -(-slot_count // BLOCK) * BLOCK


class UniformSampler:
    """Independent draws, in which every transition weighs 1 and any other slot 0."""

    def __init__(self, seed: int) -> None:
        self._generator = np.random.Generator(np.random.PCG64(seed))
        self.weights = np.zeros(0, np.float32)
        self._block_sums = np.zeros(0)

    def grow(self, slot_count: int) -> None:
        if extra := slot_count - len(self.weights):
            self.weights = np.pad(self.weights, (0, extra))
            self._block_sums = np.pad(self._block_sums, (0, extra // BLOCK))

    def add(self, slots: Slots) -> None:
        self._assign(slots, 1.0)

    def remove(self, slots: Slots) -> None:
        self._assign(slots, 0.0)

    def prioritise(self, slots: Slots, priorities: NDArray[np.float32]) -> None:
        """Uniform draws ignore priorities."""

    def has_weight(self, start: int, stop: int) -> bool:
        return bool(self._block_sums[start // BLOCK : stop // BLOCK].any())

    def draw(self, count: int, start: int, stop: int) -> Slots:
        """`count` slots from `start` to `stop`, both multiples of `BLOCK`, with some weight between them."""
        sums = self._block_sums[start // BLOCK : stop // BLOCK]
        blocks = np.flatnonzero(sums)
        ends = np.cumsum(sums[blocks])
        targets = self._quantiles(count) * ends[-1]
        found = np.searchsorted(ends[:-1], targets, side="right")
        targets -= np.where(found > 0, ends[found - 1], 0.0)
        blocks = blocks[found] + start // BLOCK
        within = np.cumsum(self.weights.reshape(-1, BLOCK)[blocks], axis=1, dtype=np.float64)
        # Rounding must not carry a target past the block's last weighted slot.
        targets = np.minimum(targets, np.nextafter(within[:, -1], 0))
        return blocks * BLOCK + (within > targets[:, None]).argmax(axis=1)

    def state(self) -> dict[str, Tensor]:
        inner = self._generator.bit_generator.state["state"]
        words = b"".join(inner[key].to_bytes(16, "little") for key in ("state", "inc"))
        return {"generator": torch.tensor(list(words), dtype=torch.uint8)}

    def load_state(self, state: dict[str, Tensor]) -> None:
        words = bytes(state["generator"].tolist())
        inner = {"state": int.from_bytes(words[:16], "little"), "inc": int.from_bytes(words[16:], "little")}
        self._generator.bit_generator.state = {**self._generator.bit_generator.state, "state": inner}

    def _quantiles(self, count: int) -> NDArray[np.float64]:
        return self._generator.random(count)

    def _assign(self, slots: Slots, weights: float | NDArray[np.float32]) -> None:
        # Summed afresh, never adjusted: the sums depend on the weights alone, so a restored sampler is exact.
        blocks = np.unique(slots // BLOCK)
        changed = self.weights.reshape(-1, BLOCK)[blocks]
        changed[np.searchsorted(blocks, slots // BLOCK), slots % BLOCK] = weights
        # Both are stored with no call in between, so Ctrl-C cannot leave them out of step.
        self.weights[slots], self._block_sums[blocks] = weights, changed.astype(np.float64).sum(axis=1)


class PrioritizedSampler(UniformSampler):
    """Stratified draws in proportion to priority. A new transition has the highest priority seen."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._highest = 1.0

    def add(self, slots: Slots) -> None:
        self._assign(slots, self._highest)

    def prioritise(self, slots: Slots, priorities: NDArray[np.float32]) -> None:
        # A weight of 0 is kept for slots with no transition, so that a batch can always be drawn.
        self._assign(slots, np.maximum(priorities, SMALLEST_PRIORITY))
        self._highest = float(priorities.max(initial=self._highest))

    def state(self) -> dict[str, Tensor]:
        return super().state() | {
            "priorities": torch.from_numpy(self.weights[self.weights > 0]),
            "highest_priority": torch.tensor([self._highest], dtype=torch.float32),
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        super().load_state(state)
        self._assign(np.flatnonzero(self.weights), state["priorities"].cpu().numpy())
        self._highest = float(state["highest_priority"])

    def _quantiles(self, count: int) -> NDArray[np.float64]:
        return (np.arange(count) + self._generator.random(count)) / count
