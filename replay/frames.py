"""The frame store: each image once, in RAM, mapped from disk or on a GPU."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from armkit.replay.depth import rebuild_clouds, rebuild_clouds_on_cpu
from armkit.replay.records import Record
from armkit.replay.recycling import Recycler


class FrameStore:
    """Finds the frame of each slot. A frame lies in the record of the first episode that showed it."""

    def __init__(self, frame_type: np.dtype[np.void], device: torch.device | None) -> None:
        """With a `device`, frames are moved there; without, they stay where their record has them."""
        self._fields = {name: field[:2] for name, field in (frame_type.fields or {}).items()}
        self._frame_bytes = frame_type.itemsize
        self._device = device
        self._memory = Recycler()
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
            fresh: dict[bytes, int] = {}
            unseen: list[NDArray[np.void]] = []
            for i, frame in enumerate(frames):
                digest = _digest(frame)
                if digest not in self._demo_numbers and digest not in fresh:
                    fresh[digest] = self.demo_frames + len(unseen)
                    unseen.append(frame)
                numbers[i] = fresh[digest] if digest in fresh else self._demo_numbers[digest]
            frames = unseen
        block = np.empty((len(frames), self._frame_bytes), np.uint8)
        for target, frame in zip(block, frames, strict=True):
            target[:] = frame.view(np.uint8) if self._frame_bytes else 0
        return numbers, block

    def insert(self, record: Record, slots: NDArray[np.int64]) -> None:
        places = [(record, i) for i in range(len(record.frames))]
        if record.demo:
            for i, frame in enumerate(record.frames, self.demo_frames):
                self._demo_numbers[_digest(frame.cpu().numpy() if isinstance(frame, Tensor) else frame)] = i
            self._demo_places += places
            places = self._demo_places
        if self._device is not None:
            record.frames = torch.as_tensor(record.frames).to(self._device)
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
        if self._device is None:
            target = self._memory.empty((len(pieces) * field.itemsize,), np.uint8)
            data = torch.from_numpy(np.concatenate(pieces, out=target))
        else:
            data = torch.cat(pieces)
        return data.view(torch.from_numpy(np.empty(0, field.base)).dtype).view(len(pieces), *field.shape)

    def _clouds(self, pieces: list[Any], field: np.dtype[Any], rays: Tensor) -> Tensor:
        if self._device is not None or rays.device.type != "cpu":
            return rebuild_clouds(self._join(pieces, field).to(rays.device), rays)
        clouds = torch.from_numpy(self._memory.empty((len(pieces), 3, *field.shape), np.float32))
        rebuild_clouds_on_cpu([piece.view(np.uint16) for piece in pieces], rays, clouds)
        return clouds


def _digest(frame: NDArray[Any]) -> bytes:
    return hashlib.sha256(frame.tobytes()).digest()
