"""What a run logs: metrics as CSV tables, TensorBoard events and to W&B."""

import csv
import io
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from armkit.helpers.errors import DamagedError
from armkit.helpers.files import set_aside, write_atomically
from armkit.helpers.tables import Numbers, read_table
from armkit.runners.train.context import Run
from armkit.runners.train.wandb_log import WandbLog

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

logger = logging.getLogger(__name__)

Row = Mapping[str, object]
TRAIN_COLUMNS = ("update", "env_steps", "episodes", "seconds")
EVAL_COLUMNS = ("update", "env_steps", "seconds", "success_rate", "invalid_action_rate", "episodes")


class Table:
    """A CSV file whose columns grow when a row brings a new metric."""

    def __init__(self, path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
        if path.exists() and path.stat().st_size and not _is_as_written(path, columns):
            logger.warning(
                f"{path} is not as the run wrote it, and is kept as {set_aside(path, 'edited').name}."
            )
        self._path, self._rows, self._columns = path, list(rows), _with_keys(columns, rows)
        self._rewrite()

    def append(self, row: Row) -> None:
        self._rows.append(row)
        if new := [key for key in row if key not in self._columns]:
            self._columns += new
            self._rewrite()
        else:
            with self._path.open("ab") as file:
                file.write(_csv(self._columns, [row], header=False))

    def _rewrite(self) -> None:
        write_atomically(self._path, _csv(self._columns, self._rows))


def _with_keys(columns: Sequence[str], rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))


def _csv(columns: Sequence[str], rows: Sequence[Row], *, header: bool = True) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def _is_as_written(path: Path, columns: Sequence[str]) -> bool:
    """Whether nobody has edited the file. An edited one may hold notes that rewriting would lose."""
    try:
        rows = read_table(path, "update", whole_until=-1)
    except DamagedError:
        return False
    return path.read_bytes().startswith(_csv(_with_keys(columns, rows), rows))


def recover_rows(path: Path, update: int) -> list[Numbers]:
    """A log's rows up to an update. One that cannot be read is set aside, and does not stop the run."""
    try:
        rows = read_table(path, "update", whole_until=update) if path.exists() else []
    except DamagedError as error:
        logger.warning(f"{error.problem} It is kept as {set_aside(path).name}, and begun again.")
        return []
    return [row for row in rows if row["update"] <= update]


def warn_of_lost_rows(path: Path, rows: Sequence[Numbers], update: int, period: int) -> None:
    """Warn if a log that gets a row every `period` updates ends before the checkpoint of `update`."""
    if update - (rows[-1]["update"] if rows else 0) >= period > 0:
        found = f"ends at update {rows[-1]['update']:.0f}" if rows else "is missing or empty"
        logger.warning(f"{path} {found}, though the run has come to update {update}.")


class MetricLogs:
    def __init__(self, run: Run, update: int, scores: Sequence[Row], wandb: WandbLog | None) -> None:
        """Open the logs of a run that is at `update`, forgetting anything logged after it."""
        self._train: Table | None = None
        self._eval: Table | None = None
        if run.framework.csv_logging:
            rows = recover_rows(run.folder / "train.csv", update)
            warn_of_lost_rows(run.folder / "train.csv", rows, update, run.framework.log_freq)
            self._train = Table(run.folder / "train.csv", TRAIN_COLUMNS, rows)
            self._eval = Table(run.folder / "eval.csv", EVAL_COLUMNS, scores)
        self._board = _open_tensorboard(run, update) if run.framework.tensorboard_logging else None
        self._wandb = wandb

    def log_training(self, row: Mapping[str, float], pictures: Callable[[], dict[str, NDArray[Any]]]) -> None:
        if self._train:
            self._train.append(row)
        if self._board or self._wandb:
            self._chart(row["update"], {name: row[name] for name in row if name != "update"}, pictures())

    def log_evaluation(self, row: Mapping[str, float]) -> None:
        if self._eval:
            self._eval.append(row)
        self._chart(
            row["update"], {f"eval/{name}": row[name] for name in row if name not in TRAIN_COLUMNS}, {}
        )

    def _chart(self, update: float, scalars: Numbers, pictures: Mapping[str, NDArray[Any]]) -> None:
        if self._wandb:
            self._wandb.log({"update": update, **scalars}, pictures)
        if self._board:
            for name, scalar in scalars.items():
                self._board.add_scalar(name, scalar, update)
            for name, picture in pictures.items():
                self._board.add_image(name, picture, update, dataformats="HWC")
            self._board.flush()


def _open_tensorboard(run: Run, update: int) -> "SummaryWriter":
    from torch.utils.tensorboard import SummaryWriter

    def on_thread_failure(failure: threading.ExceptHookArgs) -> None:
        # TensorBoard's writer would print a traceback for a full disk, which the next write raises anyway.
        if not (isinstance(failure.exc_value, OSError) and "tensorboard" in type(failure.thread).__module__):
            usual_hook(failure)

    usual_hook, threading.excepthook = threading.excepthook, on_thread_failure
    run.cleanup.callback(setattr, threading, "excepthook", usual_hook)
    return run.cleanup.enter_context(SummaryWriter(str(run.folder), purge_step=update + 1))
