"""The order in time of a table's rows, which a spreadsheet may have sorted by anything."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.tables import Table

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


@dataclass(frozen=True)
class RowOrder:
    rows: NDArray[np.intp]
    column: str | None = None
    """The column that gave the order. None if the rows stay in the file's order."""
    times: FloatArray | None = None
    """Sorted, in the file's own unit."""

    @property
    def time_unit(self) -> str | None:
        """As the column's name states it."""
        if not (named := _TIME.fullmatch((self.column or "").lower())) or not named[1]:
            return None
        return "s" if named[1].startswith("s") else named[1]


def row_order(table: Table, time_column: str | None, others: Collection[str]) -> RowOrder:
    """Sorts only by a column that is named as a time or a frame number: any other may count down, or rank.

    `others` are the columns that are read as something else.
    """
    taken = {name.lower() for name in others}
    texts = table.texts()
    columns = {name: cells for name, cells in texts if name and name not in taken}
    numeric = (
        name
        for name, cells in columns.items()
        if _TIME.fullmatch(name) and any(map(_NUMBER.fullmatch, cells))
    )
    if time_column and (dates := _dates(columns.get(time_column.lower(), []))):
        return _sorted_by(time_column, dates)
    if clock := time_column or next(numeric, None):
        times = table.numbers([clock])[:, 0]
        return RowOrder(np.argsort(times, kind="stable"), clock, np.sort(times))
    for pattern in _COUNTERS:
        for name, cells in columns.items():
            if pattern.fullmatch(name) and (counts := _counts(cells)):
                return _sorted_by(name, counts)
    for name, cells in columns.items():
        if _DATE.fullmatch(name) and (dates := _dates(cells)):
            return _sorted_by(name, dates)
    # pandas writes its index first, with no name.
    first, cells = texts[0]
    if not first and (counts := _counts(cells)) and max(counts) - min(counts) == len(counts) - 1:
        return _sorted_by("the unnamed index", counts)
    return RowOrder(np.arange(len(table)))


def _sorted_by(column: str, values: list[float]) -> RowOrder:
    return RowOrder(np.argsort(values, kind="stable"), column)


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
