"""The training loop: practise, update, log, save, evaluate."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from armkit.helpers.console import Bar, clock
from armkit.runners.play.worker_pool import WorkerError
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.train.config import FrameworkConfig
from armkit.runners.train.learner import Learner
from armkit.runners.train.logs import MetricLogs, Stopwatch
from armkit.runners.train.practice import Environments, Practice
from armkit.runners.train.stopping import Stop, StopRequested
from armkit.runners.train.validation import Validation

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class TrainingLoop:
    """armkit's own runner. Another replaces `_start_practice` and `_train`, and keeps the rest."""

    folder: Path
    device: str
    framework: FrameworkConfig
    learner: Learner
    environments: Environments | None
    validation: Validation | None
    checkpoints: Checkpoints
    logs: MetricLogs
    bar: Bar
    stop: Stop
    stopwatch: Stopwatch

    def __post_init__(self) -> None:
        self._progress = self.learner.progress
        self._practice = self._start_practice()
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

    def _start_practice(self) -> Practice | None:
        return self.environments.practice(self.learner) if self.environments else None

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
        return self.validation is not None and self._falls_on(self.framework.eval_freq, update)

    def _practise(self) -> None:
        if self._practice:
            with self.stopwatch.measure("practice"):
                for rollout in self._practice.due(self._progress):
                    self.learner.add_rollout(rollout)
                    self.stop.check()

    def _save(self) -> None:
        # If there is one already, a resumed run collects again the episodes that have come since.
        if self._progress.update not in self.checkpoints.updates():
            self._progress.seconds = round(self.stopwatch.elapsed, 2)
            with self.stopwatch.measure("saving"):
                self.learner.save(self.checkpoints)
                self._tidy_checkpoints()

    def _unscored(self) -> list[int]:
        scored = [row["update"] for row in self.validation.rows] if self.validation else []
        return [u for u in self.checkpoints.updates() if self._is_scored(u) and u not in scored]

    def _tidy_checkpoints(self) -> None:
        if updates := self.checkpoints.updates():
            best = (self.validation and self.validation.best) or updates[-1]
            self.checkpoints.link("last", updates[-1])
            # With no simulator and no held-out demos, nothing says that any checkpoint is good.
            if self.environments or (self.validation and self.validation.best):
                self.checkpoints.link("best", best)
            if keep := self.framework.keep_checkpoints:
                self.checkpoints.prune(keep={best, *updates[-keep:], *self._unscored()})

    def _evaluate(self) -> None:
        """Start scoring each checkpoint that is due. Workers do it while the learner goes on."""
        for update in self._unscored():
            if self.validation and update != self.validation.under_way:
                self._collect_score(wait=True)
                self.validation.start(update)
        self._collect_score(wait=False)

    def _collect_score(self, *, wait: bool) -> None:
        if self.validation is None:
            return
        with self.stopwatch.measure("evaluation"):
            row = self.validation.finish(wait=wait, tick=self.stop.check)
        if row:
            self.logs.log_evaluation(row)
            self._tidy_checkpoints()
            logger.info(f"Evaluation at update {row['update']}: {self.validation.evaluator.describe(row)}")

    def _success_note(self) -> str:
        notes = []
        if practice := self._progress.practice_metrics():
            notes.append(f"practice success {practice['practice/success_rate']:.0%}")
        if self.validation and self.validation.rows:
            notes.append(self.validation.evaluator.brief(self.validation.rows[-1]))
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
