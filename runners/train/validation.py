"""Evaluating checkpoints during training, to choose the best: on validation scenes, or on held-out demos."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from armkit.helpers.formats import PROGRESS, VALIDATION_SCORES
from armkit.helpers.seeds import scene_seed
from armkit.runners.evaluate.demos import HeldOutDemos, all_keypoints, format_errors, mean_errors
from armkit.runners.evaluate.scenes import rates
from armkit.runners.play.rollout import Collector, Pending, RolloutJob
from armkit.runners.policy.acting import Policy
from armkit.runners.policy.checkpoints import POLICY_FILE, Checkpoints, read_policy

Row = dict[str, float]


class Evaluator(Protocol):
    def start(self, checkpoint: Path) -> None: ...

    def done(self) -> bool:
        """Whether `score` would not wait for another process."""

    def score(self, tick: Callable[[], None]) -> Row: ...

    def rank(self, row: Row) -> float:
        """Higher is better."""

    def brief(self, row: Row) -> str:
        """For the progress bar."""

    def describe(self, row: Row) -> str:
        """For the log."""


class SceneEvaluator:
    def __init__(self, collector: Collector, *, seed: int, episodes: int) -> None:
        self._collector = collector
        self._jobs = [RolloutJob(scene=scene_seed("validation", seed, i)) for i in range(episodes)]
        self._pending: list[Pending] = []

    def start(self, checkpoint: Path) -> None:
        weights = (checkpoint / POLICY_FILE).read_bytes()
        self._pending = [self._collector.submit(job, weights) for job in self._jobs]

    def done(self) -> bool:
        return all(pending.done() for pending in self._pending)

    def score(self, tick: Callable[[], None]) -> Row:
        rollouts = []
        for pending in self._pending:
            tick()
            rollouts.append(pending.result())
        return {**rates(rollouts), "episodes": len(rollouts)}

    def rank(self, row: Row) -> float:
        return row["success_rate"]

    def brief(self, row: Row) -> str:
        return f"eval {row['success_rate']:.0%}"

    def describe(self, row: Row) -> str:
        return (
            f"success {row['success_rate']:.0%} of {row['episodes']} scenes, "
            f"invalid actions {row['invalid_action_rate']:.1%}"
        )


class DemoEvaluator:
    def __init__(self, demos: HeldOutDemos, device: str) -> None:
        self._demos, self._device = demos, device

    def start(self, checkpoint: Path) -> None:
        saved = read_policy(checkpoint, device=self._device)
        self._policy = Policy(saved.agent, saved.metadata.spec)

    def done(self) -> bool:
        return True

    def score(self, tick: Callable[[], None]) -> Row:
        episodes = self._demos.score(self._policy, tick)
        means = mean_errors(all_keypoints(episodes))
        return {"episodes": len(episodes), **{name: mean for name, mean in means.items() if mean is not None}}

    def rank(self, row: Row) -> float:
        return -row["pose_error"]

    def brief(self, row: Row) -> str:
        return f"eval pose error {row['pose_error']:.4f}"

    def describe(self, row: Row) -> str:
        return f"mean errors on {row['episodes']} demo(s): {format_errors(row)}"


class Validation:
    """A checkpoint is saved before it is scored, so a run killed meanwhile can score it when resumed."""

    def __init__(self, run: Path, evaluator: Evaluator) -> None:
        self._run, self._checkpoints, self.evaluator = run, Checkpoints(run), evaluator
        self.under_way: int | None = None
        self.rows: list[Row] = VALIDATION_SCORES.read(run)["rows"] if VALIDATION_SCORES.exists_in(run) else []
        last = max(self._checkpoints.updates(), default=-1)
        self.rows = [row for row in self.rows if row["update"] <= last]

    @property
    def best(self) -> int | None:
        """The update with the best score. A tie goes to the later, which has learnt from more."""
        saved = self._checkpoints.updates()
        rows = [row for row in self.rows if row["update"] in saved]
        return (
            int(max(rows, key=lambda row: (self.evaluator.rank(row), row["update"]))["update"])
            if rows
            else None
        )

    def start(self, update: int) -> None:
        self.evaluator.start(self._checkpoints.path(update))
        self.under_way = update

    def finish(self, *, wait: bool, tick: Callable[[], None]) -> Row | None:
        """The score of the evaluation under way, if there is one and it is over or `wait` is set."""
        if self.under_way is None or not (wait or self.evaluator.done()):
            return None
        score = self.evaluator.score(tick)
        progress = PROGRESS.read(self._checkpoints.path(self.under_way))
        row = {key: progress[key] for key in ("update", "env_steps", "seconds")}
        self.rows.append(row | score)
        VALIDATION_SCORES.write(self._run, {"rows": self.rows})
        self.under_way = None
        return self.rows[-1]
