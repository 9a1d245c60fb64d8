"""What a buffer holds: whole episodes in numbered slots, and a sampler's weight for each slot.

Practice fills a ring buffer of slots from 0. Demos take the slots after the ring, and are never evicted.
Slots are reused, so a caller sees a serial number instead: from 0 up for practice, from -1 down for demos.
"""

import hashlib
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from armkit.helpers.errors import ArmkitError
from armkit.replay.clouds import rebuild_clouds, rebuild_clouds_on_cpu
from armkit.replay.config import ReplayConfig
from armkit.replay.packing import PackedStep, Packer, link_rows
from armkit.replay.samplers import BLOCK, PrioritizedSampler, Slots, UniformSampler, whole_blocks
from armkit.replay.segments import Record, make_record

Snapshot = dict[str, Tensor]


class Storage:
    def __init__(
        self, config: ReplayConfig, packer: Packer, sampler: UniformSampler, frame_device: torch.device | None
    ) -> None:
        self.config = config
        self.sampler = sampler
        self._packer = packer
        self.frames = FrameStore(packer.frame_type, frame_device)
        self.demos: list[Record] = []
        self.practice: deque[Record] = deque()
        self.first_demo_slot = whole_blocks(config.capacity)
        self.slot_count = self.first_demo_slot + BLOCK
        self._columns: dict[str, NDArray[Any]] = {
            name: np.zeros(self.slot_count, packer.row_type[name]) for name in packer.row_type.names or ()
        }
        sampler.grow(self.slot_count)

    @property
    def records(self) -> list[Record]:
        return [*self.demos, *self.practice]

    @property
    def demo_rows(self) -> int:
        return self.demos[-1].end if self.demos else 0

    @property
    def live(self) -> range:
        """The serial numbers of the practice rows that are still held."""
        return range(self.practice[0].start, self.practice[-1].end) if self.practice else range(0)

    @property
    def transitions(self) -> int:
        return self.demo_rows - len(self.demos) + len(self.live) - len(self.practice)

    def make_record(self, steps: Sequence[PackedStep], *, timeout: bool, demo: bool) -> Record:
        """The record that would come next. Nothing changes until it is inserted."""
        rows = np.frombuffer(bytearray().join(row.tobytes() for row, _ in steps), self._packer.row_type)
        link_rows(rows, timeout=timeout)
        rows["_frame"], frames = self.frames.number([frame for _, frame in steps], demo=demo)
        return make_record(rows, frames, demo=demo, start=self.demo_rows if demo else self.live.stop)

    def check_fits(self, record: Record) -> None:
        if not record.demo and len(record.rows) > self.config.capacity:
            raise ArmkitError(
                f"An episode of {len(record.rows)} observations does not fit in "
                f"replay.capacity={self.config.capacity}. Raise the capacity."
            )

    def insert(self, record: Record) -> Slots:
        """Evicts the oldest practice to make room, and returns the slots of the record's transitions."""
        self.check_fits(record)
        serials = np.arange(record.start, record.end)
        if record.demo:
            slots = self.first_demo_slot + serials
            self._grow(self.first_demo_slot + record.end)
            self.demos.append(record)
        else:
            slots = serials % self.config.capacity
            oldest = self.practice[0].start if self.practice else record.start
            self.practice.append(record)
            while record.end - self.practice[0].start > self.config.capacity:
                self.practice.popleft()
            emptied = np.arange(oldest, self.live.start) % self.config.capacity
            self.frames.remove(emptied)
            self.sampler.remove(emptied)
        self.frames.insert(record, slots)
        for name, column in self._columns.items():
            column[slots] = record.rows[name]
        if record.demo or self.config.sample_failures or (record.rows["reward"] > 0).any():
            self.sampler.add(slots[:-1])
        return slots[:-1]

    def draw(self, count: int) -> Slots:
        """The slots of a batch. With `replay.demo_fraction`, the demos come first."""
        sampler, fraction = self.sampler, self.config.demo_fraction
        if count < 1:
            raise ArmkitError(f"A batch needs at least one transition, not {count}.")
        if self.transitions == 0:
            raise ArmkitError("The replay buffer is empty. Add a whole episode before sampling.")
        has_practice = sampler.has_weight(0, self.first_demo_slot)
        if not (has_practice or self.demos):
            raise ArmkitError("The replay holds only failures. Add a demo, or set replay.sample_failures.")
        if fraction is None or not self.demos or not has_practice:
            return sampler.draw(count, 0, self.slot_count)
        demos = sampler.draw(round(fraction * count), self.first_demo_slot, self.slot_count)
        return np.concatenate([demos, sampler.draw(count - len(demos), 0, self.first_demo_slot)])

    def locate(self, indices: NDArray[np.int64]) -> tuple[Slots, NDArray[np.bool_]]:
        """The slot of each index, and whether that slot still holds its transition."""
        demo, live = indices < 0, self.live
        held = np.where(demo, indices >= -self.demo_rows, (indices >= live.start) & (indices < live.stop))
        slots = np.where(demo, self.first_demo_slot - 1 - indices, indices % self.config.capacity) * held
        return slots, held & (self._columns["_remaining"][slots] > 0)

    def priorities(self, indices: NDArray[np.int64]) -> tuple[Slots, NDArray[np.float32]]:
        """The slot of each index and its priority, which is 0 if it is evicted or never drawn."""
        slots, held = self.locate(indices)
        return slots, self.sampler.weights[slots] * held

    def read(self, slots: Slots, *, discount: float, device: torch.device) -> dict[str, Any]:
        """The transitions that start in `slots`, as tensors on the device; text stays in arrays."""
        config, columns = self.config, self._columns
        demo = slots >= self.first_demo_slot
        position, remaining = columns["_position"][slots], columns["_remaining"][slots]
        steps = np.minimum(remaining, config.n_step).astype(np.int64)

        def moved(offsets: NDArray[Any]) -> Slots:
            """The slots at offsets (..., B, K) from each, wrapping round the ring for practice."""
            shifted = slots[:, None] + offsets
            return np.where(demo[:, None], shifted, shifted % config.capacity)

        # Past the end, each step reads the final observation's row, whose reward is 0.
        ahead = np.arange(config.n_step)
        rewards = columns["reward"][moved(np.minimum(ahead, steps[:, None]))]
        terminal = steps == remaining
        oldest = self.live.start
        arrays = {
            "reward": (rewards * discount**ahead).sum(axis=1).astype(np.float32),
            "steps": steps,
            "terminal": terminal,
            "timeout": terminal & columns["_timeout"][slots],
            "demo": demo,
            "steps_to_success": columns["_to_success"][slots].astype(np.int64),
            "indices": np.where(
                demo, self.first_demo_slot - 1 - slots, oldest + (slots - oldest) % config.capacity
            ),
        }
        arrays |= {e.name: columns[e.name][slots] for e in self._packer.per_action}
        if isinstance(self.sampler, PrioritizedSampler):
            arrays["sampling_probabilities"] = self.sampler.weights[slots]
        batch = {name: _to_device(array, device) for name, array in arrays.items()}

        # A history that would reach back before the episode is padded with its first observation.
        history = np.arange(1 - config.timesteps, 1)
        offsets = np.stack([np.zeros_like(steps), steps])[..., None] + history
        for name, both in self._observe(moved(np.maximum(offsets, -position[:, None])), device).items():
            batch[name], batch[f"{name}_tp1"] = both[0], both[1]
        return batch

    def read_practice(self) -> dict[str, Any]:
        """Every transition of practice, oldest first, without its observations."""
        serials = np.arange(self.live.start, self.live.stop)
        serials = serials[self._columns["_remaining"][serials % self.config.capacity] > 0]
        slots = serials % self.config.capacity
        arrays = {
            name: self._columns[name][slots]
            for name in ("reward", *(e.name for e in self._packer.per_action))
        }
        arrays |= {"indices": serials, "terminal": self._columns["_remaining"][slots] == 1}
        return {name: _to_device(array, torch.device("cpu")) for name, array in arrays.items()}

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
        return self.config.capacity, isinstance(self.sampler, PrioritizedSampler)

    def _observe(self, slots: Slots, device: torch.device) -> dict[str, Any]:
        flat = slots.ravel()
        rays = {c: _to_device(self._columns[f"_{c}_rays"][flat], device) for c in self._packer.cameras}
        parts = self.frames.gather(flat, rays, device)
        for element in self._packer.row_observations:
            parts[element.name] = _to_device(self._columns[element.name][flat], device)
        return {name: part.reshape(*slots.shape, *part.shape[1:]) for name, part in parts.items()}

    def _grow(self, slot_count: int) -> None:
        if slot_count <= self.slot_count:
            return
        # Doubling the demos' part keeps the copying rare.
        grown = whole_blocks(2 * slot_count - self.first_demo_slot)
        used = (
            slice(min(self.live.stop, self.config.capacity)),
            slice(self.first_demo_slot, self.slot_count),
        )
        for name, column in self._columns.items():
            self._columns[name] = np.zeros((grown, *column.shape[1:]), column.dtype)
            for part in used:
                self._columns[name][part] = column[part]
        self.slot_count = grown
        self.sampler.grow(grown)


def snapshot_key(state: Snapshot) -> str:
    """The name under which a journal keeps the snapshot's episodes."""
    if not {"episodes", "settings", "generator"} <= state.keys():
        raise ArmkitError("That is not a replay snapshot. Pass what pin() returned.")
    return bytes(state["episodes"].tolist()).hex()


def _to_device(array: NDArray[Any], device: torch.device) -> Tensor | Any:
    return array if array.dtype.kind in "SU" else torch.from_numpy(array).to(device)


class FrameStore:
    """Holds each image once, in the record of the first episode that has it: in RAM, on disk or on a GPU."""

    def __init__(self, frame_type: np.dtype[np.void], device: torch.device | None) -> None:
        """With a `device`, frames are moved there; without, they stay where their record has them."""
        self._fields = {name: field[:2] for name, field in (frame_type.fields or {}).items()}
        self._frame_bytes = frame_type.itemsize
        self._device = device
        self._places: dict[int, tuple[Record, int]] = {}
        self._demo_places: list[tuple[Record, int]] = []
        self._demo_numbers: dict[bytes, int] = {}

    @property
    def demo_frames(self) -> int:
        return len(self._demo_places)

    def number(
        self, frames: Sequence[NDArray[np.void]], *, demo: bool
    ) -> tuple[list[int], NDArray[np.uint8]]:
        """A number for each frame of a new episode, and the frames that its record has to hold.

        Augmented demos show the same images again and again, so their numbers run across all demos.
        """
        numbers = list(range(len(frames)))
        if demo:
            digests = list(map(_digest, frames))
            unseen = {
                d: frame for d, frame in zip(digests, frames, strict=True) if d not in self._demo_numbers
            }
            new_numbers = {digest: number for number, digest in enumerate(unseen, self.demo_frames)}
            numbers = [new_numbers[d] if d in unseen else self._demo_numbers[d] for d in digests]
            frames = list(unseen.values())
        block = np.empty((len(frames), self._frame_bytes), np.uint8)
        for target, frame in zip(block, frames, strict=True):
            target[:] = frame.view(np.uint8) if self._frame_bytes else 0
        return numbers, block

    def placed(self, frames: Any) -> Any:
        """A record's frames, moved to this store's device if it has one."""
        return frames if self._device is None else torch.as_tensor(frames).to(self._device)

    def insert(self, record: Record, slots: NDArray[np.int64]) -> None:
        places = [(record, i) for i in range(len(record.frames))]
        if record.demo:
            for i, frame in enumerate(record.frames, self.demo_frames):
                self._demo_numbers[_digest(frame.cpu().numpy() if isinstance(frame, Tensor) else frame)] = i
            self._demo_places += places
            places = self._demo_places
        record.frames = self.placed(record.frames)
        self._places.update(zip(slots.tolist(), (places[i] for i in record.rows["_frame"]), strict=True))

    def remove(self, slots: NDArray[np.int64]) -> None:
        for slot in slots.tolist():
            del self._places[slot]

    def gather(
        self, slots: NDArray[np.int64], rays: Mapping[str, Tensor], device: torch.device
    ) -> dict[str, Tensor]:
        """The frames in `slots` (N,) as (N, ...) on the device, with a cloud for each camera's rays."""
        if not self._fields:
            return {}
        frames = [record.frames[i] for record, i in map(self._places.__getitem__, slots.tolist())]
        depths = {f"_{camera}_depth": camera for camera in rays}
        gathered = {}
        for name, (field, offset) in self._fields.items():
            part = slice(offset, offset + field.itemsize)
            pieces = [frame[part] for frame in frames]
            if camera := depths.get(name):
                gathered[f"{camera}_point_cloud"] = self._clouds(pieces, field, rays[camera])
            else:
                gathered[name] = self._join(pieces, field).to(device)
        return gathered

    def _join(self, pieces: list[Any], field: np.dtype[Any]) -> Tensor:
        data = torch.from_numpy(np.concatenate(pieces)) if self._device is None else torch.cat(pieces)
        return data.view(torch.from_numpy(np.empty(0, field.base)).dtype).view(len(pieces), *field.shape)

    def _clouds(self, pieces: list[Any], field: np.dtype[Any], rays: Tensor) -> Tensor:
        if self._device is not None or rays.device.type != "cpu":
            return rebuild_clouds(self._join(pieces, field).to(rays.device), rays)
        clouds = torch.from_numpy(np.empty((len(pieces), 3, *field.shape), np.float32))
        rebuild_clouds_on_cpu([piece.view(np.uint16) for piece in pieces], rays, clouds)
        return clouds


def _digest(frame: NDArray[Any]) -> bytes:
    return hashlib.sha256(frame.tobytes()).digest()
