"""A table of the report, which the page shows and which can be saved as CSV and LaTeX."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from armkit.helpers.console import csv_cell, csv_text

Row = dict[str, Any]
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", '"': "''"}
)


class Cell(NamedTuple):
    text: str = ""
    aside: str = ""
    """In smaller letters: an interval, say."""


class Column(NamedTuple):
    header: str
    cell: Callable[[Row], Cell]
    is_text: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    """Part of its files' names."""
    title: str
    note: str
    rows: Sequence[Row]
    """Plain values, as the CSV has them."""
    columns: Sequence[Column]

    @property
    def shown(self) -> list[tuple[Column, list[Cell]]]:
        """Each column that has anything to say, with its cells."""
        filled = ((column, [column.cell(row) for row in self.rows]) for column in self.columns)
        return [(column, cells) for column, cells in filled if any(cell.text for cell in cells)]

    def csv(self) -> str:
        # A heading may be a user's name for an experiment.
        return csv_text([{str(csv_cell(key)): value for key, value in row.items()} for row in self.rows])

    def latex(self) -> str:
        """A `tabular`, which needs the package booktabs."""
        columns, cells = zip(*self.shown, strict=True)
        header, *rows = (
            " & ".join(map(_latex_cell, row)) + r" \\"
            for row in ([Cell(column.header) for column in columns], *zip(*cells, strict=True))
        )
        alignment = "".join("l" if column.is_text else "r" for column in columns)
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join(
            [f"% {_one_line(self.note)}", rf"\begin{{tabular}}{{{alignment}}}", *body, "\\end{tabular}\n"]
        )


def text(header: str, key: str) -> Column:
    return Column(header, lambda row: Cell("" if row.get(key) is None else str(row[key])), is_text=True)


def number(
    header: str, key: str, form: str = ",.0f", unit: float = 1.0, *, mean: str = "", no_interval: str = ""
) -> Column:
    """A row's `mean` or else its `key`, with the interval from `<key>_low` to `<key>_high` if it has one."""

    def cell(row: Row) -> Cell:
        middle, low, high = (
            "" if row.get(name) is None else f"{unit * row[name]:{form}}"
            for name in (mean or key, f"{key}_low", f"{key}_high")
        )
        aside = f"{low} to {high}".replace("%", "") if low else no_interval
        return Cell(middle, aside) if middle else Cell()

    return Column(header, cell)


def _one_line(words: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", words).split())


def _latex_cell(cell: Cell) -> str:
    main, aside = (
        re.sub(r"(?<![\w-])-(?=\d)", "$-$", _one_line(part).translate(_LATEX)).replace("--", "-{}-")
        for part in cell
    )
    return (main or "--") + (rf" {{\scriptsize ({aside})}}" if aside else "")
