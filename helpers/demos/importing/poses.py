"""An episode's CSV of gripper poses, in whatever order of rows it was saved."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.columns import ArmColumns
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation
from armkit.helpers.tables import MissingColumnsError, Table

_TIME = re.compile(r"(?:t|time|stamp|time[ _]?stamp)(?:[ _(\[]+(s|secs?|seconds|ms|us|ns)[)\]]?)?")
_DATE = re.compile(rf"{_TIME.pattern}|date([ _]?time)?|utc|(recorded[ _])?at")
_COUNTERS = (
    re.compile(r"(frame|image|img)s?[ _-]?(id|idx|index|no\.?|nr\.?|num|number|count|#)?"),
    re.compile(r"(step|time[ _]?step|sample|seq)[ _-]?(id|idx|index|no\.?|nr\.?|num|number|#)?"),
    re.compile(r"index|idx|unnamed: 0"),
)
"""Names of frame numbers, the surest first."""
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
_COUNT = re.compile(r"(\d{1,15})([.,]0+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:")


def _sort_key(table: Table, time_column: str | None, others: Collection[str]) -> tuple[str | None, Any, bool]:
    """The column that orders the rows, if any; its values; and whether the column holds numeric times.

    It must be named as a time or a frame number, since any other may count down, or rank. `others` are the
    columns that are read as something else.
    """
    taken = {name.lower() for name in others}
    columns = {name: cells for name, cells in table.columns if name and name not in taken}
    if time_column and (dates := _dates(columns.get(time_column.lower(), []))):
        return time_column, dates, False
    clocks = (name for name in filter(_TIME.fullmatch, columns) if any(map(_NUMBER.fullmatch, columns[name])))
    if clock := time_column or next(clocks, None):
        return clock, table.numbers([clock])[:, 0], True
    for pattern in _COUNTERS:
        for name in filter(pattern.fullmatch, columns):
            if counts := _counts(columns[name]):
                return name, counts, False
    for name in filter(_DATE.fullmatch, columns):
        if dates := _dates(columns[name]):
            return name, dates, False
    # pandas writes its index first, with no name.
    first, cells = table.columns[0]
    if not first and (counts := _counts(cells)) and max(counts) - min(counts) == len(counts) - 1:
        return "the unnamed index", counts, False
    return None, range(len(table)), False


def _counts(cells: list[str]) -> list[float]:
    """Empty unless each row has a whole number of its own."""
    counts = [float(count[1]) for count in map(_COUNT.fullmatch, cells) if count]
    return counts if len(set(counts)) == len(cells) else []


def _dates(cells: list[str]) -> list[float]:
    """In seconds. Empty unless each is an ISO date and time."""
    try:
        moments = [datetime.fromisoformat(cell) for cell in cells if _ISO_DATE.match(cell)]
    except ValueError:
        return []
    seconds = [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments]
    return seconds if len(seconds) == len(cells) else []


@dataclass(frozen=True)
class Poses:
    """Rows in the order of time."""

    path: Path
    arm: Observation
    where: Callable[[int], str]
    """The file and line of a row."""
    sorted_by: str | None
    """The column that gave the order. None if the rows stay in the file's order."""
    times: FloatArray | None
    """In the file's own unit, if that column holds numeric times."""

    def __len__(self) -> int:
        return len(self.arm["gripper_pose"])

    @property
    def time_unit(self) -> str | None:
        """As the column's name states it."""
        if not (named := _TIME.fullmatch((self.sorted_by or "").lower())) or not named[1]:
            return None
        return "s" if named[1].startswith("s") else named[1]


def read_poses(path: Path, arm_columns: ArmColumns, time_column: str | None) -> Poses:
    names = [name for each in arm_columns.columns.values() for name in each]
    try:
        table = Table(path, [*names, time_column] if time_column else names)
    except MissingColumnsError as error:
        only_time = list(error.missing) == [time_column]
        advice = "Name yours with --time-column." if only_time else arm_columns.advice(error.missing)
        raise ArmkitError(f"{error} {advice}") from None
    arm = arm_columns.read(table)
    sorted_by, values, is_time = _sort_key(table, time_column, names)
    rows = np.argsort(values, kind="stable")
    arm = {name: column[rows] for name, column in arm.items()}
    return Poses(path, arm, lambda row: table.where(rows[row]), sorted_by, values[rows] if is_time else None)
