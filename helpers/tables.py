"""Reading a table of numbers, also one that a spreadsheet has saved again."""

import csv
import itertools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from armkit.helpers.errors import DamagedError

Numbers = dict[str, float]
"""A row, without its empty cells. A number that is written as a whole one is an int."""

_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")
"""Such as 1,234, where the mark may part thousands or decimals."""
_NUMERIC = re.compile(r"[^a-z]*\d|[+-]?(nan|inf)$", re.IGNORECASE)
_FIX = "Restore the file, or remove it."


def read_table(path: Path, column: str, *, whole_until: float) -> list[Numbers]:
    """The rows under the header that names `column`, in that column's order. Columns of text are left out.

    A last line with no end counts only if its `column` is at most `whole_until`: it may be half written.
    """
    data = path.read_bytes()
    lines = data.decode(json.detect_encoding(data), errors="replace").splitlines(keepends=True)
    if not "".join(lines).strip():
        return []
    try:
        (_, header), *rows = _cells(lines, column, path)
    except csv.Error as error:
        raise DamagedError(f"{path} is not a table ({error}).", _FIX) from error
    if column not in header:
        header = [name.lower() for name in header]
    unended = len(lines) if not lines[-1].endswith(("\n", "\r")) else None
    notes = {
        name
        for i, name in enumerate(header)
        if not any(_NUMERIC.match("".join(row[i : i + 1])) for _, row in rows)
    } - {column}
    marks = _decimal_marks([cell for _, row in rows for cell in row])
    table = []
    for line, row in rows:
        try:
            if len(row) != len(header):
                raise ValueError(f"it has {len(row)} cells, and the header {len(header)}")
            cells = zip(header, row, strict=True)
            numbers = {name: _number(cell, marks) for name, cell in cells if cell and name not in notes}
            if not math.isfinite(numbers.get(column, math.nan)):
                raise ValueError(f"it has no {column}")
        except ValueError as error:
            if line == unended:
                break
            raise DamagedError(f"{path}, line {line} cannot be read: {error}.", "Fix or remove it.") from None
        if line != unended or numbers[column] <= whole_until:
            table.append(numbers)
    return sorted(table, key=lambda numbers: numbers[column])


def _cells(lines: list[str], column: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """From the header on, the number and cells of each line that has any."""
    for (start, line), separator in itertools.product(enumerate(lines), ",;\t|"):
        names = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=separator))]
        if column in names and len(names) > 1:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader)
            return ((start + reader.line_num, row) for row in rows if any(row))
    raise DamagedError(f"{path} has no '{column}' column.", _FIX)


def _decimal_marks(cells: list[str]) -> set[str]:
    """Those that some cell proves to be one."""
    marks = (
        re.search(r"([.,])\d+(e[+-]?\d+|\s*%)?$", cell, re.I)
        for cell in cells
        if not _GROUPED.fullmatch(cell)
    )
    return {mark[1] for mark in marks if mark}


def _number(cell: str, marks: set[str]) -> float:
    if cell.endswith("%"):
        return _number(cell[:-1].strip(), marks) / 100
    if marks == {","}:
        cell = re.sub(r"\.(?=\d{3}\b)", "", cell)
    elif marks == {"."}:
        cell = re.sub(r",(?=\d{3}\b)", "", cell)
    elif _GROUPED.fullmatch(cell) and (marks or "," in cell):
        raise ValueError(f"{cell} may have thousands or decimals")
    try:
        return int(cell) if re.fullmatch(r"[+-]?\d{1,18}", cell) else float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"{cell[:40]!r} is no number") from None
