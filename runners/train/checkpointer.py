"""What becomes of a checkpoint once it is saved: it is scored if due, linked as best or last, and pruned.

A checkpoint is saved before it is scored, so a run that is killed in between scores it when it is resumed.
"""

import logging
from dataclasses import dataclass

from armkit.helpers.errors import DamagedError
from armkit.helpers.files import set_aside
from armkit.helpers.formats import PROGRESS, VALIDATION_SCORES
from armkit.runners.policy.checkpoints import POLICY_FILE, Checkpoints, Score, read_tensors
from armkit.runners.train.context import Run
from armkit.runners.train.logs import MetricLogs, recover_rows
from armkit.runners.train.validation import Evaluator

logger = logging.getLogger(__name__)


def recover_scores(checkpoints: Checkpoints) -> list[Score]:
    """The run's validation scores up to its last checkpoint. Any later ones are deleted."""
    run, saved, scores = checkpoints.run, checkpoints.updates(), checkpoints.scores()
    last = max(saved, default=-1)
    if not scores and (logged := recover_rows(run / "eval.csv", last)):
        logger.warning(f"{run / VALIDATION_SCORES.file} is missing, so the checkpoints are scored again.")
        scores = [row for row in logged if row["update"] not in saved]
    kept = [row for row in scores if row["update"] <= last]
    if kept != scores:
        # Otherwise they would be taken for the scores of new checkpoints of the same updates.
        VALIDATION_SCORES.write(run, {"rows": kept})
    return kept


@dataclass
class Checkpointer:
    """It needs no trainer, so a run that has made all its updates can end without a replay."""

    run: Run
    evaluator: Evaluator | None
    scores: list[Score]
    logs: MetricLogs
    _scoring: int | None = None
    """The update whose checkpoint is being scored."""

    def is_scored(self, update: int) -> bool:
        framework, length = self.run.framework, self.run.length
        is_source = update == 0 and framework.init_from is not None
        return self.evaluator is not None and (is_source or length.falls_on(framework.eval_freq, update))

    def set_aside_damaged(self) -> None:
        """Check the checkpoints that are yet to be scored, and the best, which the final test needs."""
        while self.evaluator:
            best = self.run.checkpoints.best(self.scores)
            try:
                for update in self._unscored() + ([] if best is None else [best]):
                    checkpoint = self.run.checkpoints.path(update)
                    read_tensors(checkpoint / POLICY_FILE)
                return
            except DamagedError as error:
                logger.warning(f"{error.problem} It is skipped, and kept in {set_aside(checkpoint).name}.")

    def link_and_prune(self) -> None:
        if updates := self.run.checkpoints.updates():
            scored_best = self.run.checkpoints.best(self.scores)
            best = updates[-1] if scored_best is None else scored_best
            self.run.checkpoints.link("last", updates[-1])
            # With no simulator and no held-out demos, nothing says that any checkpoint is good.
            if self.run.backend.has_env or scored_best is not None:
                self.run.checkpoints.link("best", best)
            if keep := self.run.framework.keep_checkpoints:
                self.run.checkpoints.prune(keep={best, *updates[-keep:], *self._unscored()})

    def start_scoring(self) -> None:
        """Start to score each checkpoint that is due. With workers, the learner updates concurrently."""
        for update in self._unscored():
            if self.evaluator and update != self._scoring:
                self.collect_score(wait=True)
                self.evaluator.start(self.run.checkpoints.path(update))
                self._scoring = update
        self.collect_score(wait=False)

    def collect_score(self, *, wait: bool) -> None:
        """Save and log the score of the running evaluation, if it has ended or `wait` is set."""
        if self.evaluator is None:
            return
        with self.run.stopwatch.measure("evaluation"):
            if self._scoring is None or not (wait or self.evaluator.done()):
                return
            score = self.evaluator.score(self.run.stop.check)
            progress = PROGRESS.read(self.run.checkpoints.path(self._scoring))
            row = {key: progress[key] for key in ("update", "env_steps", "seconds")} | score
            self.scores.append(row)
            VALIDATION_SCORES.write(self.run.folder, {"rows": self.scores})
            self._scoring = None
        self.logs.log_evaluation(row)
        self.link_and_prune()
        logger.info(f"Evaluation at update {row['update']}: {self.evaluator.describe(row)}")

    def _unscored(self) -> list[int]:
        scored = {row["update"] for row in self.scores}
        return [u for u in self.run.checkpoints.updates() if self.is_scored(u) and u not in scored]
