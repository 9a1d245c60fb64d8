"""Scoring checkpoints during training, to choose the best."""

from collections.abc import Callable
from pathlib import Path

from armkit.runners.checkpoints import PROGRESS_FILE, Checkpoints
from armkit.runners.documents import read_document, write_document
from armkit.runners.judges import Judge, Row


class Selection:
    """A checkpoint is saved before it is scored, so a run killed meanwhile can score it when resumed."""

    def __init__(self, run: Path, judge: Judge) -> None:
        self._path, self._checkpoints, self.judge = run / "selection.json", Checkpoints(run), judge
        self.under_way: int | None = None
        self.rows: list[Row] = read_document(self._path)["rows"] if self._path.exists() else []
        last = max(self._checkpoints.updates(), default=-1)
        self.rows = [row for row in self.rows if row["update"] <= last]

    @property
    def best(self) -> int | None:
        """The update with the best score. A tie goes to the later, which has learnt from more."""
        saved = self._checkpoints.updates()
        rows = [row for row in self.rows if row["update"] in saved]
        return (
            int(max(rows, key=lambda row: (self.judge.merit(row), row["update"]))["update"]) if rows else None
        )

    def start(self, update: int) -> None:
        self.judge.start(self._checkpoints.path(update))
        self.under_way = update

    def finish(self, *, wait: bool, tick: Callable[[], None]) -> Row | None:
        """The score of the evaluation under way, if there is one and it is over or `wait` is set."""
        if self.under_way is None or not (wait or self.judge.done()):
            return None
        score = self.judge.score(tick)
        progress = read_document(self._checkpoints.path(self.under_way) / PROGRESS_FILE)
        row = {key: progress[key] for key in ("update", "env_steps", "seconds")}
        self.rows.append(row | score)
        write_document(self._path, {"rows": self.rows})
        self.under_way = None
        return self.rows[-1]
