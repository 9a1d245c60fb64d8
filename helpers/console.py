"""What a person at the terminal sees: log lines on standard error, a progress bar, and tables."""

import csv
import io
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from armkit.helpers.files import discard_output


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, numeric: bool = False) -> str:
    """Plain text that is never wrapped. With `numeric`, all columns but the first are aligned right."""
    columns = (Column(name, justify="right" if numeric and i else "left") for i, name in enumerate(header))
    table, text = Table(*columns, box=None, pad_edge=False), io.StringIO()
    for row in rows:
        table.add_row(*map(Text, row))
    Console(file=text, width=sys.maxsize, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def csv_cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 6)
    if isinstance(value, bool):
        return int(value)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value


def csv_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> str:
    """A table of these columns, or by default of all that the rows have."""
    text, columns = io.StringIO(), columns or list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([csv_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Bar:
    """One bar that moves through the stages of a job. It draws nothing where there is no terminal."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None, note="", visible=False)

    def begin(self, stage: str, total: int, done: int = 0) -> None:
        self._progress.reset(
            self._task, description=stage, total=total, completed=done, visible=True, note=""
        )

    def set_total(self, total: int) -> None:
        self._progress.update(self._task, total=total)

    def advance(self, note: str = "") -> None:
        self._progress.update(self._task, advance=1, note=note)

    def close(self) -> None:
        """Clear the bar, before anything is printed that does not go through the log."""
        self._progress.update(self._task, visible=False, refresh=True)


class _AboveTheBar(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        # What the caller prints or raises is marked `file_only`, so that it does not show twice.
        if not getattr(record, "file_only", False):
            self._console.out(self.format(record), highlight=False)


class _LogFile(logging.FileHandler):
    """Ignores a full disk, which the next save reports once, instead of reporting it for every line."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


class _NeverFailingStream:
    """An output stream that discards what it is given once its terminal or reader has gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding():
            self._stream.flush()

    @contextmanager
    def _discarding(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            with suppress(OSError):
                discard_output(self._stream)


@contextmanager
def optional_output() -> Iterator[None]:
    """Let nothing within fail because it cannot print."""
    # A stream is None if the process was started without it.
    out, err = (stream and cast(TextIO, _NeverFailingStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield


@contextmanager
def display(log_file: Path | None = None, *, bar: bool = True) -> Iterator[Bar]:
    """Show armkit's log, and append it to `log_file`. A bar would draw over a robot's questions."""
    console = Console(stderr=True)
    handlers: list[logging.Handler] = [_AboveTheBar(console)]
    if log_file:
        handlers.append(_LogFile(log_file, encoding="utf-8", errors="backslashreplace"))
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("armkit")
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = handlers, False
    logger.setLevel(logging.INFO)
    progress = Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=None),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        refresh_per_second=2,
        speed_estimate_period=60,
        transient=True,
        redirect_stdout=False,
        disable=not (bar and console.is_terminal),
    )
    try:
        with optional_output(), progress:
            yield Bar(progress)
    finally:
        for handler in handlers:
            handler.close()
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
