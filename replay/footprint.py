"""How much room a buffer needs, and where it fits."""

from __future__ import annotations

import shutil
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from armkit.helpers.errors import ArmkitError
from armkit.helpers.memory import free_ram, ram_limit
from armkit.replay.config import ReplayConfig
from armkit.replay.packing import Packer
from armkit.replay.segments import segment_files

if TYPE_CHECKING:
    import torch

Place = Literal["in RAM", "on disk", "on the GPU"]

BOOKKEEPING_BYTES = 400
"""Roughly what an observation's Python objects and sampling weight take."""
AUTOMATIC_GPU_SHARE = 0.5
"""The rest is left to the learner."""


@dataclass(frozen=True, kw_only=True)
class Footprint:
    place: Place
    """Where the frames are sampled from."""
    observation_bytes: int
    capacity: int
    room: dict[Place, int]
    """The bytes that were free for the buffer in each place that holds its frames."""

    def __str__(self) -> str:
        return (
            f"up to {format_bytes(self.capacity * self.observation_bytes)} {' and '.join(self.room)} "
            f"({self.capacity:,} observations of {format_bytes(self.observation_bytes)})"
        )

    def check(self, demo_frames: int = 0) -> None:
        """Refuse a buffer that would outgrow its room, with the setting to change."""
        need = (self.capacity + demo_frames) * self.observation_bytes
        for place, free in self.room.items():
            if need <= free:
                continue
            fitting = free // self.observation_bytes - demo_frames
            smaller = f"replay.capacity={fitting} or less" if fitting >= 2 else "fewer rlbench.demos"
            elsewhere = {
                "in RAM": "replay.use_disk=true",
                "on disk": "replay.path to a larger disk",
                "on the GPU": "replay.use_gpu=false",
            }[place]
            raise ArmkitError(
                f"The replay needs {format_bytes(need)} {place}, where {format_bytes(free)} is free. "
                f"Set {smaller}, or {elsewhere}."
            )


def plan_footprint(
    config: ReplayConfig, packer: Packer, device: torch.device, directory: Path | None
) -> Footprint:
    import torch

    if config.use_disk and directory is None:
        raise ArmkitError("replay.use_disk=true needs a folder. Set replay.path.")
    if config.use_gpu and device.type != "cuda":
        raise ArmkitError(f"replay.use_gpu=true, but the learner is on '{device}'. Set replay.use_gpu=null.")
    check_batch(config, packer, device, config.batch_size)
    each = observation_bytes(packer)
    room: dict[Place, int] = {}
    if device.type == "cuda" and not config.use_disk and config.use_gpu is not False:
        torch.cuda.empty_cache()  # What an earlier seed left cached would count as used.
        free = torch.cuda.mem_get_info(device)[0]
        if config.use_gpu or config.capacity * each <= AUTOMATIC_GPU_SHARE * free:
            room["on the GPU"] = free
    if not room and not config.use_disk:
        room["in RAM"] = free_ram()
    if directory is not None:
        room["on disk"] = _free_disk(directory)
    footprint = Footprint(place=next(iter(room)), observation_bytes=each, capacity=config.capacity, room=room)
    footprint.check()
    return footprint


def observation_bytes(packer: Packer) -> int:
    # A row is held twice: in its record, and in the columns that are sampled.
    return packer.frame_type.itemsize + 2 * packer.row_type.itemsize + BOOKKEEPING_BYTES


def batch_bytes(config: ReplayConfig, packer: Packer, count: int) -> int:
    """The least that a sample of `count` transitions takes on its device."""
    # Two bytes of depth become three floats of a cloud.
    clouds = sum(5 * packer.frame_type[f"_{camera}_depth"].itemsize for camera in packer.cameras)
    small = sum(packer.row_type[element.name].itemsize for element in packer.row_observations)
    observations = 2 * int(config.timesteps) * (packer.frame_type.itemsize + clouds + small)
    return int(count) * (observations + packer.row_type["action"].itemsize)


def check_batch(config: ReplayConfig, packer: Packer, device: torch.device, count: int) -> None:
    """Refuse a sample that could never be drawn."""
    import torch

    # The slots of each step ahead and each frame of history are worked out in RAM, in several arrays.
    slots = 3 * 8 * int(count) * max(int(config.n_step), 2 * int(config.timesteps))
    batch = batch_bytes(config, packer, count)
    needs = [(max(slots, batch) if device.type == "cpu" else slots, ram_limit(), "in RAM")]
    if device.type == "cuda":
        needs.append((batch, torch.cuda.mem_get_info(device)[1], "on the GPU"))
    for need, limit, place in needs:
        if need > limit:
            raise ArmkitError(
                f"A batch needs at least {format_bytes(need)} {place}, where the limit is "
                f"{format_bytes(limit)}. Lower replay.batch_size ({count}), replay.timesteps "
                f"({config.timesteps}) or replay.n_step ({config.n_step})."
            )


def format_bytes(count: int) -> str:
    if count >= 10**15:
        return f"{Decimal(int(count)) / 10**9:.1e} GB"
    scale, unit = next((pair for pair in ((1e9, "GB"), (1e6, "MB")) if count >= pair[0]), (1e3, "kB"))
    return f"{count / scale:,.1f} {unit}"


def _free_disk(directory: Path) -> int:
    # A replay that a full disk stopped must still open.
    if segment_files(directory):
        return sys.maxsize
    return shutil.disk_usage(next(path for path in (directory, *directory.parents) if path.exists())).free
