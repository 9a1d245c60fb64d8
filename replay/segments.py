"""A replay on disk: each episode's bytes in a segment file, and the manifest that lists the segments."""

import json
import struct
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.files import write_atomically
from armkit.helpers.formats import REPLAY_MANIFEST, json_checksum
from armkit.replay.packing import Packer

MAGIC = b"ARMR"
HEADER = struct.Struct("<4sIQII")
"""Magic, CRC-32 of all that follows it, the first row's serial number, rows, frames."""
CHECKED_FROM = 8
SEGMENT_PATTERNS = ("demo-*.segment", "practice-*.segment")


class DamagedRecordError(Exception):
    """The message says what is wrong with the bytes."""


@dataclass(eq=False, slots=True)
class Record:
    demo: bool
    start: int
    """The serial number of its first row. Demos and practice are numbered separately."""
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


@dataclass(frozen=True, kw_only=True)
class Segment:
    name: str
    size: int
    """Bytes of whole records."""
    end: int
    """The serial number after its last row."""
    growing: bool
    """More records may follow `size`."""

    @property
    def demo(self) -> bool:
        return self.name.startswith("demo")


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Which bytes of which segment files make up the buffer, and each snapshot that `pin` took."""

    segments: tuple[Segment, ...] = ()
    pins: dict[str, tuple[Segment, ...]] = field(default_factory=dict)
    segments_made: int = 0


def segment_files(directory: Path) -> list[Path]:
    return [path for pattern in SEGMENT_PATTERNS for path in directory.glob(pattern)]


def damaged(path: Path, problem: str) -> DamagedError:
    return DamagedError(
        f"The replay is damaged: {path} {problem}.",
        f"Put back a copy of it, or delete {path.parent} to start afresh.",
    )


def write_manifest(directory: Path, manifest: Manifest, packer: Packer) -> None:
    document = REPLAY_MANIFEST.stamp({"layout": _describe(packer), **asdict(manifest)})
    text = json.dumps(document | {"checksum": json_checksum(document)}, indent=1)
    write_atomically(directory / REPLAY_MANIFEST.file, text.encode())


def read_manifest(directory: Path, packer: Packer) -> Manifest | None:
    """None if the folder holds no replay yet."""
    path = directory / REPLAY_MANIFEST.file
    if not path.exists():
        if segment_files(directory):
            raise damaged(path, "is missing")
        return None
    try:
        written = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, "cannot be read") from error
    document = REPLAY_MANIFEST.lift(written, path)
    if written.pop("checksum", None) != json_checksum(written):
        raise damaged(path, "fails its checksum")
    if document["layout"] != _describe(packer):
        stored, wanted = ({*d["row"], *d["frame"]} for d in (document["layout"], _describe(packer)))
        raise ArmkitError(
            f"The replay in {directory} holds other elements, or in another order (stored: "
            f"{'; '.join(sorted(stored - wanted)) or 'the same'}; wanted: "
            f"{'; '.join(sorted(wanted - stored)) or 'the same'}). Use the same settings, or another folder."
        )
    return Manifest(
        segments=tuple(Segment(**entry) for entry in document["segments"]),
        pins={key: tuple(Segment(**entry) for entry in kept) for key, kept in document["pins"].items()},
        segments_made=document["segments_made"],
    )


def _describe(packer: Packer) -> dict[str, list[str]]:
    return {
        part: [f"{name} {dtype[name].base.str} {list(dtype[name].shape)}" for name in dtype.names or ()]
        for part, dtype in {"row": packer.row_type, "frame": packer.frame_type}.items()
    }
