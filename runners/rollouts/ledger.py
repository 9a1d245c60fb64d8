"""A robot's episodes, kept on disk from their first action on, so that none is lost or run twice."""

from __future__ import annotations

import json
import logging
import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from armkit.envs.switching import Variant
from armkit.helpers.files import write_atomically
from armkit.runners.rollouts.outcome import Deferred, Rollout
from armkit.runners.rollouts.video import writing

if TYPE_CHECKING:  # A report needs no torch.
    from armkit.runners.rollouts.rollout import Collector, Pending, RolloutJob

logger = logging.getLogger(__name__)

FILE = "unfinished.csv"
_HEADER = "weights,scene,success,steps,invalid,clipped,aborted\n"
_ROW = re.compile(
    rb"^(\d+),(\d+),([01]),(\d+),([01]),(\d+)(?:,([01]))?"
    rb"(?:,:([^\s,]*),(\d*),:([^\s,]*))?(?:,::([^\s,]*))?\r?\n",
    re.MULTILINE,
)
"""With goals, the task, variation and sentence follow; last, the steps as JSON. All are percent-encoded."""
_DETAILS = ("invalid_reason", "timed_out", "trace")

Key = tuple[int, int]
"""A checksum of the policy and of what it is told; and the scene."""


def key_of(job: RolloutJob, weights: bytes | None) -> Key:
    if job.practice:  # Its scene is its own, and a resumed run comes to it with other weights.
        return 0, job.scene
    told = repr((job.variant, job.goal)).encode() if job.variant else b""
    return zlib.crc32(told, zlib.crc32(weights or b"", job.explore)), job.scene


def ledger_files(folder: Path, name: str = FILE) -> list[Path]:
    """The ledger, if there is one, and then a file for each episode that was under way."""
    return [*folder.glob(name), *sorted(folder.glob(f"{Path(name).stem}.[0-9]*-[0-9]*.csv"))]


def read_ledger(folder: Path, name: str = FILE) -> dict[Key, Rollout]:
    return {key: rollout for path in ledger_files(folder, name) for key, rollout in _read(path).items()}


def clear_ledger(folder: Path) -> None:
    """Once its episodes are in a result."""
    with suppress(OSError):
        for path in ledger_files(folder):
            path.unlink()


class Ledger:
    """A collector that runs no episode twice: one that was begun and not finished comes back as aborted."""

    def __init__(self, collector: Collector, folder: Path, name: str = FILE) -> None:
        self._collector, self._path = collector, folder.absolute() / name
        self._known = read_ledger(folder, name)
        self._is_said = False

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        key = key_of(job, weights)
        if key in self._known:
            if not self._is_said:
                logger.info(f"The episodes in {self._path} have been run, and are not run again.")
            self._is_said = True
            return Deferred(lambda: self._known[key])
        draft = _Draft(self._path.with_suffix(f".{key[0]}-{key[1]}.csv"), key)
        return _Entered(self._path, draft, self._collector.submit(replace(job, draft=draft), weights))


@dataclass(frozen=True)
class _Draft:
    """An episode's row in a file of its own, which whichever process runs the episode can replace."""

    path: Path
    key: Key

    def read(self) -> Rollout | None:
        return _read(self.path).get(self.key) if self.path.exists() else None

    def write(self, rollout: Rollout) -> None:
        with writing(self.path):
            write_atomically(self.path, _row(self.key, rollout).encode())

    def withdraw(self) -> None:
        self.path.unlink(missing_ok=True)

    @property
    def is_at_hand(self) -> bool:
        return self.path.parent.is_dir()


@dataclass(frozen=True)
class _Entered:
    ledger: Path
    draft: _Draft
    pending: Pending

    def done(self) -> bool:
        return self.pending.done()

    def result(self) -> Rollout:
        try:
            rollout = self.pending.result()
        except BaseException:
            if begun := self.draft.read():
                self._enter(begun)
            raise
        self._enter(rollout)
        return rollout

    def _enter(self, rollout: Rollout) -> None:
        try:
            with self.ledger.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                # A row that a crash has cut short must not run into the next.
                start = {b"": _HEADER, b"\n": ""}.get(file.read(), "?\n")
                file.write(f"{start}{_row(self.draft.key, rollout)}".encode())
                file.flush()
                os.fsync(file.fileno())
            self.draft.withdraw()
        except OSError as error:
            logger.warning(f"This episode's result could not be kept in {self.ledger}: {error.strerror}.")


def _row(key: Key, rollout: Rollout) -> str:
    cells = (*key, rollout.success, rollout.steps, rollout.invalid, rollout.clipped, rollout.aborted)
    line = ",".join(str(int(cell)) for cell in cells)
    if rollout.variant and rollout.goal:
        task, variation = rollout.variant
        line += f",:{quote(task)},{'' if variation is None else variation},:{quote(rollout.goal)}"
    if rollout.trace:
        details = [getattr(rollout, name) for name in _DETAILS]
        line += f",::{quote(json.dumps(details, separators=(',', ':')))}"
    return f"{line}\n"


def _read(path: Path) -> dict[Key, Rollout]:
    rollouts = {}
    for *row, aborted, task, variation, goal, details in _ROW.findall(path.read_bytes()):
        weights, scene, success, steps, invalid, clipped = map(int, row)
        rollouts[weights, scene] = Rollout(
            scene=scene,
            success=bool(success),
            steps=steps,
            invalid=bool(invalid),
            clipped=clipped,
            aborted=aborted == b"1",
            variant=Variant(unquote(task), int(variation) if variation else None) if task else None,
            goal=unquote(goal) or None,
            **_read_details(details),
        )
    return rollouts


def _read_details(cell: bytes) -> dict[str, Any]:
    """The outcome counts without them."""
    try:
        return dict(zip(_DETAILS, json.loads(unquote(cell)), strict=True))
    except (ValueError, TypeError):
        return {}
