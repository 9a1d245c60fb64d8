"""A robot's finished evaluation episodes, kept on disk so that an interrupted evaluation goes on."""

import json
import logging
import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from armkit.envs.switching import Variant
from armkit.runners.play.rollout import Collector, Deferred, Pending, Rollout, RolloutJob

logger = logging.getLogger(__name__)

FILE = "unfinished.csv"
_HEADER = "weights,scene,success,steps,invalid,clipped\n"
_ROW = re.compile(
    rb"^(\d+),(\d+),([01]),(\d+),([01]),(\d+)(?:,:([^\s,]*),(\d*),:([^\s,]*))?(?:,::([^\s,]*))?\r?\n",
    re.MULTILINE,
)
"""With goals, the task, variation and sentence follow; last, the steps as JSON. All are percent-encoded."""
_DETAILS = ("invalid_reason", "timed_out", "trace")


class Ledger:
    """A collector that runs no episode twice. Each is known by its scene and a checksum of its policy."""

    def __init__(self, collector: Collector, folder: Path) -> None:
        self._collector, self._path = collector, folder / FILE
        self._known: dict[tuple[int, int], Rollout] = {}
        for *row, task, variation, goal, details in _ROW.findall(
            self._path.read_bytes() if self._path.exists() else b""
        ):
            weights, scene, success, steps, invalid, clipped = map(int, row)
            self._known[weights, scene] = Rollout(
                scene=scene,
                success=bool(success),
                steps=steps,
                invalid=bool(invalid),
                clipped=clipped,
                variant=Variant(unquote(task), int(variation) if variation else None) if task else None,
                goal=unquote(goal) or None,
                **_read_details(details),
            )
        if self._known:
            logger.warning(
                f"The evaluation episodes in {self._path} are not run again. Delete it to repeat them."
            )

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        told = repr((job.variant, job.goal)).encode() if job.variant else b""
        key = zlib.crc32(told, zlib.crc32(weights or b"", job.explore)), job.scene
        if key in self._known:
            return Deferred(lambda: self._known[key])
        return _Noted(self, key[0], self._collector.submit(job, weights))

    def note(self, weights: int, rollout: Rollout) -> None:
        row = (weights, rollout.scene, rollout.success, rollout.steps, rollout.invalid, rollout.clipped)
        line = ",".join(str(int(cell)) for cell in row)
        if rollout.variant and rollout.goal:
            task, variation = rollout.variant
            line += f",:{quote(task)},{'' if variation is None else variation},:{quote(rollout.goal)}"
        if rollout.trace:
            line += (
                f",::{quote(json.dumps([getattr(rollout, key) for key in _DETAILS], separators=(',', ':')))}"
            )
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                # A row that a crash has cut short must not run into the next.
                start = {b"": _HEADER, b"\n": ""}.get(file.read(), "?\n")
                file.write(f"{start}{line}\n".encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            logger.warning(f"This episode's result could not be kept in {self._path}: {error.strerror}.")


def _read_details(cell: bytes) -> dict[str, Any]:
    """The outcome counts without them."""
    try:
        return dict(zip(_DETAILS, json.loads(unquote(cell)), strict=True))
    except (ValueError, TypeError):
        return {}


def clear_ledger(folder: Path) -> None:
    """Once its episodes are in a result."""
    with suppress(OSError):
        (folder / FILE).unlink()


@dataclass(frozen=True)
class _Noted:
    ledger: Ledger
    weights: int
    pending: Pending

    def done(self) -> bool:
        return self.pending.done()

    def result(self) -> Rollout:
        rollout = self.pending.result()
        self.ledger.note(self.weights, rollout)
        return rollout
