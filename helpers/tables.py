"""Reading a table of numbers, also one that a spreadsheet has saved again."""

import csv
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.files import read_limited

Numbers = dict[str, float]
"""A row, without its empty cells. A number that is written as a whole one is an int."""

_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")
"""Such as 1,234, where the mark may separate thousands or decimals."""
_NUMERIC = re.compile(r"[^a-z]*\d|[+-]?(nan|inf)$", re.IGNORECASE)
_FIX = "Restore the file, or remove it."
MAX_TABLE_BYTES = 64 * 2**20
_MOST_TITLE_LINES = 100


class MissingColumnsError(ArmkitError):
    def __init__(self, path: Path, missing: Sequence[str], header: Sequence[str]) -> None:
        there = ", ".join(name[:40] for name in header[:40] if name)
        message = f"{path} has no column {', '.join(missing)}. Its header is: {there}."
        if len(header) == 1:
            message += " Cells must be separated by commas, semicolons, tabs, bars or spaces."
        super().__init__(message)
        self.missing, self.header = missing, header


class Table:
    """The rows under the header that names all these columns, in any letter case. Others are ignored."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path = path
        if (data := read_limited(path, MAX_TABLE_BYTES)).startswith(b"PK\x03\x04"):
            raise ArmkitError(f"{path} is an Excel workbook or another archive. Save it as CSV.")
        try:
            (_, header), *self._rows = _cells_or_words(text_lines(data), columns, path)
        except csv.Error as error:
            raise ArmkitError(f"{path} is not a table ({error}). Save it as CSV.") from None
        names = list(map(_name, header))
        width = max(place for place, name in enumerate(names) if name) + 1
        for index, (_, row) in enumerate(self._rows):
            if len(row) < width or any(row[len(header) :]):
                cause = f"it has {len(row)} cells, and the header {len(header)}"
                if len(row) > width:
                    cause += ", as if decimal commas were not quoted"
                raise self._fault(index, cause)
        self.columns = [(names[place], [row[place] for _, row in self._rows]) for place in range(width)]
        """Each column's name, in lower case, and its cells."""
        self._marks = _decimal_marks([cell for name in columns for cell in self._column(name)])

    def __len__(self) -> int:
        return len(self._rows)

    def where(self, row: int) -> str:
        return f"{self.path}, line {self._rows[row][0]}"

    def numbers(
        self, columns: Sequence[str], words: Mapping[str, float] | None = None
    ) -> NDArray[np.float64]:
        """(rows, columns), all finite. `words` may stand for numbers."""
        values, words = np.empty((len(self), len(columns))), words or {}
        for place, name in enumerate(columns):
            for index, cell in enumerate(self._column(name)):
                try:
                    value = words[cell.lower()] if cell.lower() in words else _number(cell, self._marks)
                    if not math.isfinite(value):
                        raise ValueError(f"{cell!r} is no number")
                except ValueError as error:
                    raise self._fault(
                        index, f"in column {name}, {error if cell else 'the cell is empty'}"
                    ) from None
                values[index, place] = value
        return values

    def _column(self, name: str) -> list[str]:
        columns = [cells for each, cells in self.columns if each == _name(name)]
        if any(column != columns[0] for column in columns):
            raise ArmkitError(f"{self.path} has {len(columns)} columns named {name}. Rename all but one.")
        return columns[0]

    def _fault(self, row: int, cause: str) -> ArmkitError:
        return ArmkitError(f"{self.where(row)} cannot be read: {cause}. Fix or remove that line.")


def read_table(path: Path, column: str, *, whole_until: float) -> list[Numbers]:
    """The rows under the header that names `column`, in that column's order. Columns of text are left out.

    A last line with no newline counts only if its `column` is at most `whole_until`: it may be half written.
    """
    lines = text_lines(path.read_bytes())
    if not "".join(lines).strip():
        return []
    try:
        (_, header), *rows = _cells(lines, [column], path)
    except MissingColumnsError:
        raise DamagedError(f"{path} has no '{column}' column.", _FIX) from None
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


def text_lines(data: bytes) -> list[str]:
    return data.decode(json.detect_encoding(data), errors="replace").splitlines(keepends=True)


def _name(cell: str) -> str:
    """A column's name without a leading #, since NumPy writes a header as a comment."""
    return cell.strip().lstrip("#").strip().lower()


def _cells_or_words(lines: list[str], columns: Sequence[str], path: Path) -> Iterator[tuple[int, list[str]]]:
    """Spaces separate the cells only if nothing else does, since names and dates may have some."""
    misses = []
    for text in (lines, ("\t".join(line.lstrip("# ").split()) + "\n" for line in lines)):
        try:
            return _cells(list(text), columns, path)
        except MissingColumnsError as error:
            misses.append(error)
    nearest = min(misses, key=lambda miss: (len(miss.missing), len(miss.header) < 2))
    cells = [cell for cell in nearest.header if cell.strip()]
    if 2 * sum(bool(_NUMERIC.match(cell)) for cell in cells) > len(cells) > 1:
        raise ArmkitError(
            f"{path} has no header row. Add a first line that names each of its columns, in their order. "
            f"Those that are needed are {', '.join(columns)}."
        )
    raise nearest


def _cells(lines: list[str], columns: Sequence[str], path: Path) -> Iterator[tuple[int, list[str]]]:
    """From the header on, the number and cells of each line that has any."""
    nearest: tuple[tuple[int, int], list[str], list[str]] = ((0, 0), list(columns), [])
    filled = ((start, line) for start, line in enumerate(lines) if line.strip(",;\t| \r\n"))
    for (start, line), separator in itertools.product(itertools.islice(filled, _MOST_TITLE_LINES), ",;\t|"):
        header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        names = set(map(_name, header))
        missing = [column for column in columns if _name(column) not in names]
        if not missing and len(header) > 1:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            rows = ([cell.strip() for cell in row] for row in reader)
            return ((start + reader.line_num, row) for row in rows if any(row))
        likeness = len(columns) - len(missing), sum(map(bool, header)) if len(header) > 1 else 1
        if likeness > nearest[0]:
            nearest = likeness, missing, header
    raise MissingColumnsError(path, *nearest[1:])


def _decimal_marks(cells: list[str]) -> set[str]:
    """Which of the point and the comma some cell uses unambiguously as a decimal mark."""
    marks = (
        re.search(r"([.,])\d+(e[+-]?\d+|\s*%)?$", cell, re.I)
        for cell in cells
        if not _GROUPED.fullmatch(cell)
    )
    return {mark[1] for mark in marks if mark}


def _number(cell: str, marks: set[str]) -> float:
    cell = cell.replace("\N{MINUS SIGN}", "-")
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
