"""Scoring checkpoints during training, to choose the best."""

from collections.abc import Callable
from pathlib import Path

from armkit.helpers.seeds import scene_seed
from armkit.runners.checkpoints import POLICY_FILE, PROGRESS_FILE, Checkpoints
from armkit.runners.documents import read_document, write_document
from armkit.runners.players import Pending, Players
from armkit.runners.rollout import Job
from armkit.runners.scores import rates

Row = dict[str, float]


class Selection:
    """A checkpoint is saved before it is scored, so a run killed meanwhile can score it when resumed."""

    def __init__(self, run: Path, players: Players, *, seed: int, episodes: int) -> None:
        self._path, self._checkpoints, self._players = run / "selection.json", Checkpoints(run), players
        self._jobs = [Job(scene=scene_seed("selection", seed, i)) for i in range(episodes)]
        self._pending: list[Pending] = []
        self.under_way: int | None = None
        self.rows: list[Row] = read_document(self._path)["rows"] if self._path.exists() else []
        last = max(self._checkpoints.updates(), default=-1)
        self.rows = [row for row in self.rows if row["update"] <= last]

    @property
    def best(self) -> int | None:
        """The update with the highest score. A tie goes to the later, which has learnt from more."""
        saved = self._checkpoints.updates()
        rows = [row for row in self.rows if row["update"] in saved]
        return (
            int(max(rows, key=lambda row: (row["success_rate"], row["update"]))["update"]) if rows else None
        )

    def start(self, update: int) -> None:
        weights = (self._checkpoints.path(update) / POLICY_FILE).read_bytes()
        self._pending = [self._players.submit(job, weights) for job in self._jobs]
        self.under_way = update

    def finish(self, *, wait: bool, tick: Callable[[], None]) -> Row | None:
        """The score of the evaluation under way, if there is one and it is over or `wait` is set."""
        if self.under_way is None or not (wait or all(pending.done() for pending in self._pending)):
            return None
        rollouts = []
        for pending in self._pending:
            tick()
            rollouts.append(pending.result())
        progress = read_document(self._checkpoints.path(self.under_way) / PROGRESS_FILE)
        row = {key: progress[key] for key in ("update", "env_steps", "seconds")}
        self.rows.append({**row, **rates(rollouts), "episodes": len(rollouts)})
        write_document(self._path, {"rows": self.rows})
        self.under_way = None
        return self.rows[-1]
