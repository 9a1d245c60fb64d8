"""A log of a robot's episodes, on disk from their first action on, so that none is lost or run twice."""

import json
import logging
import os
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from armkit.envs.switching import Variant
from armkit.helpers.files import write_atomically, writing
from armkit.runners.rollouts.jobs import Collector, Deferred, Pending, Rollout, RolloutJob

logger = logging.getLogger(__name__)

_FILE = "unfinished.csv"
_HEADER = "weights,scene,success,steps,invalid,clipped,aborted\n"
_ROW = re.compile(
    rb"^(\d+),(\d+),([01]),(\d+),([01]),(\d+)(?:,([01]))?"
    rb"(?:,:([^\s,]*),(\d*),:([^\s,]*))?(?:,::([^\s,]*))?\r?\n",
    re.MULTILINE,
)
"""With goals, the task, variation and sentence follow; last, the steps as JSON. All are percent-encoded."""
_DETAILS = ("invalid_reason", "timed_out", "trace", "control_steps", "seconds")
"""An earlier release wrote the first three."""

Key = tuple[int, int]
"""A checksum of the weights and the goal, and the scene's seed."""


def key_of(job: RolloutJob, weights: bytes | None) -> Key:
    if job.practice:  # Its scene is unique, and a resumed run reaches it with other weights.
        return 0, job.scene
    goal = repr((job.variant, job.goal)).encode() if job.variant else b""
    return zlib.crc32(goal, zlib.crc32(weights or b"", job.explore)), job.scene


def episode_log_files(folder: Path, name: str = _FILE) -> list[Path]:
    """The log, if there is one, and then the provisional result of each episode that was running."""
    return [*folder.glob(name), *sorted(folder.glob(f"{Path(name).stem}.[0-9]*-[0-9]*.csv"))]


def read_episode_log(folder: Path, name: str = _FILE) -> dict[Key, Rollout]:
    return dict(row for path in episode_log_files(folder, name) for row in _read(path).items())


class LoggingCollector:
    """A collector that runs no episode twice: one that was begun and not finished comes back as aborted."""

    def __init__(self, collector: Collector, folder: Path, name: str = _FILE) -> None:
        self._collector, self._path = collector, folder.absolute() / name
        self._known = read_episode_log(folder, name)
        self._announced = False

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        key = key_of(job, weights)
        if key in self._known:
            if not self._announced:
                logger.info(f"The episodes in {self._path} have been run, and are not run again.")
            self._announced = True
            return Deferred(lambda: self._known[key])
        provisional = ProvisionalResult(self._path.with_suffix(f".{key[0]}-{key[1]}.csv"), key)
        pending = self._collector.submit(replace(job, provisional=provisional), weights)
        return Deferred(lambda: self._log_result(pending, provisional), pending.done)

    def _log_result(self, pending: Pending, provisional: "ProvisionalResult") -> Rollout:
        try:
            rollout = pending.result()
        except BaseException:
            if begun := provisional.read():
                self._append(begun, provisional)
            raise
        self._append(rollout, provisional)
        return rollout

    def _append(self, rollout: Rollout, provisional: "ProvisionalResult") -> None:
        try:
            with self._path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                # A row that a crash has cut short must not run into the next.
                start = {b"": _HEADER, b"\n": ""}.get(file.read(), "?\n")
                file.write(f"{start}{_row(provisional.key, rollout)}".encode())
                file.flush()
                os.fsync(file.fileno())
            provisional.remove()
        except OSError as error:
            logger.warning(f"This episode's result could not be kept in {self._path}: {error.strerror}.")


@dataclass(frozen=True)
class ProvisionalResult:
    """What an episode counts as if it ends now: its row, in a file that any worker process can replace."""

    path: Path
    key: Key

    def read(self) -> Rollout | None:
        return _read(self.path).get(self.key) if self.path.exists() else None

    def write(self, rollout: Rollout) -> None:
        with writing(self.path):
            write_atomically(self.path, _row(self.key, rollout).encode())

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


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
    """Empty if they are missing or damaged, since the outcome counts without them."""
    try:
        return dict(zip(_DETAILS, json.loads(unquote(cell)), strict=False))
    except (ValueError, TypeError):
        return {}
