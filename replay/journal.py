"""Where a buffer's episodes are kept so that it can return to them: append-only segment files, or memory."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import REPLAY_MANIFEST
from armkit.helpers.locks import Lock
from armkit.replay.packing import Packer
from armkit.replay.segments import (
    DamagedRecordError,
    Manifest,
    Record,
    Segment,
    damaged,
    decode_record,
    encode_record,
    read_manifest,
    segment_files,
    write_manifest,
)

SEGMENT_BYTES = 64 << 20
LOCK_FILE = "lock"

log = logging.getLogger(__name__)


class MemoryJournal:
    """For a buffer with no folder. A snapshot keeps its records alive, and ends with the process."""

    def __init__(self) -> None:
        self._snapshots: dict[str, list[Record]] = {}

    def recover(self) -> Iterable[Record]:
        return ()

    def append(self, record: Record, oldest: int) -> None:
        """The buffer's own copy is the only one."""

    def snapshot(self, key: str, records: Iterable[Record], oldest: int) -> None:
        self._snapshots[key] = list(records)

    def read_snapshot(self, key: str) -> Iterable[Record] | None:
        return self._snapshots.get(key)

    def return_to(self, key: str) -> None:
        """Nothing outlives the process, so there is nothing to record."""

    def keep_snapshots(self, keys: set[str]) -> None:
        self._snapshots = {key: records for key, records in self._snapshots.items() if key in keys}

    def flush(self) -> None:
        """There is no disk."""

    def close(self) -> None:
        self._snapshots.clear()

    abandon = close


class DiskJournal:
    """A record's bytes never change, and a file goes only once neither the buffer nor a snapshot lists it.

    An episode is committed when its write returns. The segments are flushed to disk before the manifest is
    written, so the manifest never lists a byte that a power cut could lose.
    """

    def __init__(self, directory: Path, packer: Packer, *, mapped: bool) -> None:
        """Locks the folder. With `mapped`, records' frames become memory-mapped views of its files."""
        self._directory = directory
        self._packer = packer
        self._mapped = mapped
        self._unmapped: dict[str, list[tuple[Record, int]]] = {}
        """For each growing segment, its records whose frames are still in RAM, and where each ends."""
        with self._disk_errors():
            directory.mkdir(parents=True, exist_ok=True)
            self._lock = Lock(
                directory / LOCK_FILE,
                busy=f"The replay in {directory} is open in another run. Stop it, or use another folder.",
            )

    def recover(self) -> Iterator[Record]:
        """Every committed record, demos and practice each in order. Call it first. It needs no free space."""
        with self._disk_errors():
            manifest = read_manifest(self._directory, self._packer)
            if manifest is None:
                write_manifest(self._directory, manifest := Manifest(), self._packer)
        self._manifest = self._written = manifest
        segments = []
        for segment in self._manifest.segments:
            size, end = segment.size, segment.end
            for record, record_end in self._read(segment):
                size, end = record_end, record.end
                yield record
            if segment.growing:
                with self._disk_errors():
                    os.truncate(self._directory / segment.name, size)
                    _fsync(self._directory / segment.name, os.O_RDWR)
            segments.append(replace(segment, size=size, end=end, growing=False))
        self._manifest = replace(self._manifest, segments=tuple(segments))

    def append(self, record: Record, oldest: int) -> None:
        """Commit a record, or raise and change nothing. Practice before serial `oldest` has been evicted."""
        self._lock.check()
        with self._disk_errors():
            segment = next((s for s in self._manifest.segments if s.growing and s.demo == record.demo), None)
            if segment is None or segment.size >= SEGMENT_BYTES:
                segment = self._start_segment(record, oldest)
            data = encode_record(record)
            _write_at(self._directory / segment.name, segment.size, data)
        grown = replace(segment, size=segment.size + len(data), end=record.end)
        segments = tuple(grown if s is segment else s for s in self._manifest.segments)
        self._manifest = replace(self._manifest, segments=segments)
        if self._mapped:
            self._unmapped.setdefault(segment.name, []).append((record, grown.size))

    def snapshot(self, key: str, records: Iterable[Record], oldest: int) -> None:
        segments = self._needed(oldest)
        pins = self._manifest.pins | {key: tuple(replace(s, growing=False) for s in segments)}
        self._publish(replace(self._manifest, segments=segments, pins=pins))

    def read_snapshot(self, key: str) -> Iterable[Record] | None:
        if key not in self._manifest.pins:
            return None
        return (record for segment in self._manifest.pins[key] for record, _ in self._read(segment))

    def return_to(self, key: str) -> None:
        """Go on from a snapshot in new segments, which leaves later snapshots whole."""
        self._publish(replace(self._manifest, segments=self._manifest.pins[key]))
        self._unmapped.clear()

    def keep_snapshots(self, keys: set[str]) -> None:
        pins = {key: segments for key, segments in self._manifest.pins.items() if key in keys}
        self._publish(replace(self._manifest, pins=pins))

    def flush(self) -> None:
        self._publish(self._manifest)

    def close(self) -> None:
        try:
            self.flush()
        except ArmkitError as error:
            # Raising would hide whatever stopped the caller, and the episodes are found without the manifest.
            log.warning("%s", error)
        finally:
            self._lock.release()

    def abandon(self) -> None:
        """Let go of the folder without writing to it."""
        self._lock.release()

    def _needed(self, oldest: int) -> tuple[Segment, ...]:
        """The segments, less those whose practice has all been evicted."""
        return tuple(s for s in self._manifest.segments if s.demo or s.growing or s.end > oldest)

    def _start_segment(self, record: Record, oldest: int) -> Segment:
        made = self._manifest.segments_made
        name = f"{'demo' if record.demo else 'practice'}-{made:06d}.segment"
        segment = Segment(name=name, size=0, end=record.start, growing=True)
        (self._directory / name).write_bytes(b"")
        earlier = [replace(s, growing=False) if s.demo == record.demo else s for s in self._needed(oldest)]
        self._publish(replace(self._manifest, segments=(*earlier, segment), segments_made=made + 1))
        for full in earlier:
            if not full.growing and (records := self._unmapped.pop(full.name, None)):
                data = self._map(full.name)
                for held, end in records:
                    held.frames = data[end - held.frames.size : end].reshape(held.frames.shape)
        return segment

    def _publish(self, manifest: Manifest) -> None:
        self._lock.check()
        with self._disk_errors():
            if manifest != self._written:
                for segment in self._manifest.segments:
                    if segment.growing:
                        _fsync(self._directory / segment.name, os.O_RDWR)
                write_manifest(self._directory, manifest, self._packer)
                # Some network file systems refuse this, and the new manifest is in place either way.
                with suppress(OSError):
                    _fsync(self._directory, os.O_RDONLY)
            self._manifest = self._written = manifest
            listed = {s.name for segments in (manifest.segments, *manifest.pins.values()) for s in segments}
            for path in segment_files(self._directory):
                if path.name not in listed:
                    path.unlink()
            for path in self._directory.glob(f".{REPLAY_MANIFEST.file}.*.partial"):
                path.unlink()

    def _read(self, segment: Segment) -> Iterator[tuple[Record, int]]:
        """Each record, and the byte at which it ends."""
        path = self._directory / segment.name
        if not path.is_file():
            raise damaged(path, "is missing")
        with self._disk_errors():
            data = self._map(segment.name)
        offset = 0
        while offset < segment.size or (segment.growing and offset < len(data)):
            try:
                record, size = decode_record(data[offset:], self._packer, demo=segment.demo)
            except DamagedRecordError as error:
                problem = f"has an episode at byte {offset} that {error}"
                if offset < segment.size:
                    raise damaged(path, problem) from None
                log.warning("%s %s, as an interrupted write leaves it. It ends there now.", path, problem)
                return
            if not self._mapped:
                record.frames = record.frames.copy()
            offset += size
            yield record, offset

    def _map(self, name: str) -> NDArray[np.uint8]:
        path = self._directory / name
        # Unlike `mmap`, this keeps no descriptor open, of which a large replay would run out.
        try:
            return torch.from_file(
                str(path), shared=False, size=path.stat().st_size, dtype=torch.uint8
            ).numpy()
        except RuntimeError as error:
            raise OSError(str(error)) from error

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ArmkitError(
                f"Cannot use the replay in {self._directory}: {error.strerror or error}. Episodes already "
                "stored are safe. Free some space, or set replay.path to a writable folder with room."
            ) from error


def _write_at(path: Path, offset: int, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        written = 0
        while written < len(data):
            written += os.pwrite(descriptor, memoryview(data)[written:], offset + written)
    except BaseException:
        # Give the space back. Failing that, the next record overwrites the piece or reopening drops it.
        with suppress(OSError):
            os.ftruncate(descriptor, offset)
        raise
    finally:
        os.close(descriptor)


def _fsync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
