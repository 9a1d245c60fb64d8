"""An episode as it is stored, and its bytes in a segment file."""

import struct
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.replay.packing import Packer

MAGIC = b"ARMR"
HEADER = struct.Struct("<4sIQII")
"""Magic, CRC-32 of all that follows it, the first row's serial number, rows, frames."""
CHECKED_FROM = 8


class DamagedRecordError(Exception):
    """The message says what is wrong with the bytes."""


@dataclass(eq=False, slots=True)
class Record:
    demo: bool
    start: int
    """The serial number of its first row. Demos and practice are numbered apart."""
    rows: NDArray[np.void]
    frames: Any
    """(frames, bytes) uint8: an array in RAM or mapped from disk, or a tensor on a GPU."""
    checksum: int

    @property
    def end(self) -> int:
        return self.start + len(self.rows)

    @property
    def identity(self) -> tuple[bool, int, int]:
        return self.demo, self.start, self.checksum


def make_record(rows: NDArray[np.void], frames: NDArray[np.uint8], *, demo: bool, start: int) -> Record:
    checksum = zlib.crc32(HEADER.pack(MAGIC, 0, start, len(rows), len(frames))[CHECKED_FROM:])
    checksum = zlib.crc32(frames.data, zlib.crc32(rows.tobytes(), checksum))
    return Record(demo, start, rows, frames, checksum)


def encode_record(record: Record) -> bytes:
    header = HEADER.pack(MAGIC, record.checksum, record.start, len(record.rows), len(record.frames))
    return b"".join([header, record.rows.tobytes(), record.frames.data])


def decode_record(data: NDArray[np.uint8], packer: Packer, *, demo: bool) -> tuple[Record, int]:
    """The record at the start of `data`, whose frames remain a view of it, and its length in bytes."""
    if len(data) < HEADER.size:
        raise DamagedRecordError("is cut short")
    magic, checksum, start, row_count, frame_count = HEADER.unpack_from(data.data)
    if magic != MAGIC:
        raise DamagedRecordError("has no header")
    frames_at = HEADER.size + row_count * packer.row_type.itemsize
    size = frames_at + frame_count * packer.frame_type.itemsize
    if len(data) < size:
        raise DamagedRecordError("is cut short")
    if zlib.crc32(data[CHECKED_FROM:size].data) != checksum:
        raise DamagedRecordError("fails its checksum")
    rows = data[HEADER.size : frames_at].copy().view(packer.row_type)
    frames = data[frames_at:size].reshape(frame_count, packer.frame_type.itemsize)
    return Record(demo, start, rows, frames, checksum), size
