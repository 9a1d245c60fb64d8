"""What a run logs: metrics as CSV tables and TensorBoard events, and where its time goes."""

import csv
import io
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from armkit.helpers.console import clock
from armkit.helpers.files import write_atomically
from armkit.runners.train.config import FrameworkConfig

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

Row = Mapping[str, object]
TRAIN_COLUMNS = ("update", "env_steps", "episodes", "seconds")
EVAL_COLUMNS = ("update", "env_steps", "seconds", "success_rate", "invalid_action_rate", "episodes")


class Table:
    """A CSV file whose columns grow when a row brings a new metric."""

    def __init__(self, path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
        self._path, self._rows = path, list(rows)
        self._columns = list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))
        self._rewrite()

    def append(self, row: Row) -> None:
        self._rows.append(row)
        if new := [key for key in row if key not in self._columns]:
            self._columns += new
            self._rewrite()
        else:
            with self._path.open("ab") as file:
                file.write(self._format([row]))

    def _rewrite(self) -> None:
        write_atomically(self._path, self._format([{key: key for key in self._columns}, *self._rows]))

    def _format(self, rows: Sequence[Row]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()


def rows_until(path: Path, update: int) -> list[Row]:
    """The whole rows of a table up to an update, without their empty cells."""
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [
        {key: cell for key, cell in row.items() if cell}
        for row in csv.DictReader(lines)
        if int(row["update"]) <= update
    ]


class MetricLogs:
    def __init__(self, run: Path, framework: FrameworkConfig, *, update: int, scores: Sequence[Row]) -> None:
        """Open the logs of a run that stands at `update`, forgetting anything logged after it."""
        self._train: Table | None = None
        self._eval: Table | None = None
        self._board: SummaryWriter | None = None
        if framework.csv_logging:
            self._train = Table(run / "train.csv", TRAIN_COLUMNS, rows_until(run / "train.csv", update))
            self._eval = Table(run / "eval.csv", EVAL_COLUMNS, scores)
        if framework.tensorboard_logging:
            from torch.utils import tensorboard

            self._board = tensorboard.SummaryWriter(str(run), purge_step=update + 1)

    def log_training(self, row: Mapping[str, float], pictures: Callable[[], dict[str, NDArray[Any]]]) -> None:
        if self._train:
            self._train.append(row)
        if self._board:
            for name in row.keys() - {"update"}:
                self._board.add_scalar(name, row[name], row["update"])
            for name, picture in pictures().items():
                self._board.add_image(name, picture, row["update"], dataformats="HWC")
            self._board.flush()

    def log_evaluation(self, row: Mapping[str, float]) -> None:
        if self._eval:
            self._eval.append(row)
        if self._board:
            for name in row.keys() - TRAIN_COLUMNS:
                self._board.add_scalar(f"eval/{name}", row[name], row["update"])
            self._board.flush()

    def close(self) -> None:
        if self._board:
            self._board.close()


class Stopwatch:
    def __init__(self) -> None:
        self.earlier = 0.0
        """Seconds that the run had taken before it was resumed."""
        self._start = time.monotonic()
        self._spent: defaultdict[str, float] = defaultdict(float)

    @property
    def elapsed(self) -> float:
        return self.earlier + time.monotonic() - self._start

    @contextmanager
    def measure(self, activity: str) -> Iterator[None]:
        """Time that an inner activity takes is not counted again."""
        start = time.monotonic() - sum(self._spent.values())
        try:
            yield
        finally:
            self._spent[activity] += time.monotonic() - sum(self._spent.values()) - start

    def summary(self) -> str:
        total = time.monotonic() - self._start
        shares = ", ".join(f"{activity} {seconds / total:.1%}" for activity, seconds in self._spent.items())
        return f"Took {clock(total)}: {shares}"
