"""What a buffer holds at one moment: its storage, and a sampler that is kept in step with it."""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError
from armkit.replay.samplers import PrioritizedSampler, Slots, UniformSampler
from armkit.replay.segments import Record
from armkit.replay.storage import Storage

Snapshot = dict[str, torch.Tensor]


class Contents:
    def __init__(self, storage: Storage, sampler: UniformSampler, records: Iterable[Record]) -> None:
        self.storage, self.sampler, self._config = storage, sampler, storage.config
        sampler.grow(storage.slot_count)
        for record in records:
            self.check_fits(record)
            self.insert(record)

    @property
    def records(self) -> list[Record]:
        return [*self.storage.demos, *self.storage.practice]

    def check_fits(self, record: Record) -> None:
        if not record.demo and len(record.rows) > self._config.capacity:
            raise ArmkitError(
                f"An episode of {len(record.rows)} observations does not fit in "
                f"replay.capacity={self._config.capacity}. Raise the capacity."
            )

    def insert(self, record: Record) -> Slots:
        """Returns the slots of its transitions."""
        emptied, filled = self.storage.insert(record)
        self.sampler.grow(self.storage.slot_count)
        self.sampler.remove(emptied)
        if record.demo or self._config.sample_failures or (record.rows["reward"] > 0).any():
            self.sampler.add(filled)
        return filled

    def draw(self, count: int) -> Slots:
        """The slots of a batch. With `replay.demo_fraction`, the demos come first."""
        storage, sampler, fraction = self.storage, self.sampler, self._config.demo_fraction
        if count < 1:
            raise ArmkitError(f"A batch needs at least one transition, not {count}.")
        if storage.transitions == 0:
            raise ArmkitError("The replay buffer is empty. Add a whole episode before sampling.")
        has_practice = sampler.has_weight(0, storage.first_demo_slot)
        if not (has_practice or storage.demos):
            raise ArmkitError("The replay holds only failures. Add a demo, or set replay.sample_failures.")
        if fraction is None or not storage.demos or not has_practice:
            return sampler.draw(count, 0, storage.slot_count)
        demos = sampler.draw(round(fraction * count), storage.first_demo_slot, storage.slot_count)
        return np.concatenate([demos, sampler.draw(count - len(demos), 0, storage.first_demo_slot)])

    def priorities(self, indices: NDArray[np.int64]) -> tuple[Slots, NDArray[np.float32]]:
        """The slot of each index and its priority, which is 0 if it is evicted or never drawn."""
        slots, held = self.storage.locate(indices)
        return slots, self.sampler.weights[slots] * held

    def snapshot(self) -> Snapshot:
        # It names the episodes by a digest of their content, so that equal runs write equal checkpoints.
        digest = hashlib.sha256(np.array([record.identity for record in self.records], "<i8").tobytes())
        return self.sampler.state() | {
            "episodes": torch.tensor(list(digest.digest()), dtype=torch.uint8),
            "settings": torch.tensor(self._settings(), dtype=torch.int64),
        }

    def check_same_settings(self, state: Snapshot) -> None:
        capacity, prioritised = state["settings"].tolist()
        if (capacity, prioritised) != self._settings():
            raise ArmkitError(
                f"That snapshot was taken with replay.capacity={capacity} and "
                f"replay.prioritisation={str(bool(prioritised)).lower()}. Use the same settings."
            )

    def _settings(self) -> tuple[int, bool]:
        return self._config.capacity, isinstance(self.sampler, PrioritizedSampler)


def snapshot_key(state: Snapshot) -> str:
    """The name under which a journal keeps the snapshot's episodes."""
    if not {"episodes", "settings", "generator"} <= state.keys():
        raise ArmkitError("That is not a replay snapshot. Pass what pin() returned.")
    return bytes(state["episodes"].tolist()).hex()
