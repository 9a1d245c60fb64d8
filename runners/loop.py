"""The training loop: practise, update, log, save, evaluate."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from armkit.runners.checkpoints import Checkpoints
from armkit.runners.config import FrameworkConfig
from armkit.runners.display import Bar, clock
from armkit.runners.learner import Learner
from armkit.runners.metric_logs import MetricLogs
from armkit.runners.practice import Practice
from armkit.runners.selection import Selection
from armkit.runners.stopping import Stop, StopRequested
from armkit.runners.stopwatch import Stopwatch
from armkit.runners.worker_pool import WorkerError

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class TrainingLoop:
    framework: FrameworkConfig
    learner: Learner
    practice: Practice | None
    selection: Selection | None
    checkpoints: Checkpoints
    logs: MetricLogs
    bar: Bar
    stop: Stop
    stopwatch: Stopwatch

    def __post_init__(self) -> None:
        self._progress = self.learner.progress
        self._last_log = self._progress.update, self.stopwatch.elapsed

    def run(self) -> None:
        """Train to the end of the budget. A request to stop, or a worker's failure, saves first."""
        framework, progress = self.framework, self._progress
        self.bar.begin("Training", framework.training_iterations, progress.update)
        try:
            self._tidy_checkpoints()
            self._evaluate()
            self._train()
            self._collect_score(wait=True)
        except (StopRequested, WorkerError):
            self._save()
            logger.info("Saved at update %d. Continue with framework.resume=true.", progress.update)
            raise

    def _train(self) -> None:
        while self._progress.update < self.framework.training_iterations:
            self._step(lambda: self.learner.update(self.stopwatch))

    def _step(self, update: Callable[[], None]) -> None:
        framework, progress = self.framework, self._progress
        self.stop.check()
        self._practise()
        with self.stopwatch.measure("updates"):
            update()
        self.bar.advance(self._success_note())
        if self._falls_on(framework.log_freq, progress.update):
            self._log()
        if self._falls_on(framework.save_freq, progress.update) or self._is_scored(progress.update):
            self._save()
            self._evaluate()
        self._collect_score(wait=False)

    def _falls_on(self, period: int, update: int) -> bool:
        return update > 0 and (update % period == 0 or update == self.framework.training_iterations)

    def _is_scored(self, update: int) -> bool:
        return self.selection is not None and self._falls_on(self.framework.eval_freq, update)

    def _practise(self) -> None:
        if self.practice:
            with self.stopwatch.measure("practice"):
                for rollout in self.practice.due(self._progress):
                    self.learner.remember(rollout)
                    self.stop.check()

    def _save(self) -> None:
        # If there is one already, a resumed run plays again the episodes that have come since.
        if self._progress.update not in self.checkpoints.updates():
            self._progress.seconds = round(self.stopwatch.elapsed, 2)
            with self.stopwatch.measure("saving"):
                self.learner.save(self.checkpoints)
                self._tidy_checkpoints()

    def _unscored(self) -> list[int]:
        scored = [row["update"] for row in self.selection.rows] if self.selection else []
        return [u for u in self.checkpoints.updates() if self._is_scored(u) and u not in scored]

    def _tidy_checkpoints(self) -> None:
        if updates := self.checkpoints.updates():
            best = (self.selection and self.selection.best) or updates[-1]
            self.checkpoints.link("last", updates[-1])
            # With no simulator and no held-out demos, nothing says that any checkpoint is good.
            if self.learner.card.rlbench.backend != "none" or (self.selection and self.selection.best):
                self.checkpoints.link("best", best)
            if keep := self.framework.keep_checkpoints:
                self.checkpoints.prune(keep={best, *updates[-keep:], *self._unscored()})

    def _evaluate(self) -> None:
        """Start scoring each checkpoint that is due. Workers do it while the learner goes on."""
        for update in self._unscored():
            if self.selection and update != self.selection.under_way:
                self._collect_score(wait=True)
                self.selection.start(update)
        self._collect_score(wait=False)

    def _collect_score(self, *, wait: bool) -> None:
        if self.selection is None:
            return
        with self.stopwatch.measure("evaluation"):
            row = self.selection.finish(wait=wait, tick=self.stop.check)
        if row:
            self.logs.log_evaluation(row)
            self._tidy_checkpoints()
            logger.info(f"Evaluation at update {row['update']}: {self.selection.judge.describe(row)}")

    def _success_note(self) -> str:
        notes = []
        if practice := self._progress.practice_metrics():
            notes.append(f"practice success {practice['practice/success_rate']:.0%}")
        if self.selection and self.selection.rows:
            notes.append(self.selection.judge.brief(self.selection.rows[-1]))
        return ", ".join(notes)

    def _log(self) -> None:
        progress, elapsed, budget = self._progress, self.stopwatch.elapsed, self.framework.training_iterations
        row = {
            "update": progress.update,
            "env_steps": progress.env_steps,
            "episodes": progress.episodes,
            "seconds": round(elapsed, 2),
            **progress.practice_metrics(),
            "replay/transitions": len(self.learner.replay),
            **progress.take_means(),
        }
        with self.stopwatch.measure("logging"):
            self.logs.log_training(row, self.learner.agent.pictures)
        pace = (elapsed - self._last_log[1]) / (progress.update - self._last_log[0])
        self._last_log = progress.update, elapsed
        parts = [
            f"Update {progress.update}/{budget}",
            f"{progress.episodes} episodes",
            self._success_note(),
            f"elapsed {clock(elapsed)}",
            f"remaining {clock(pace * (budget - progress.update))}",
        ]
        logger.info(", ".join(filter(None, parts)))
