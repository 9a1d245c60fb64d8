"""What becomes of a checkpoint once it is saved: it is scored if due, linked as best or last, and pruned."""

import logging
from dataclasses import dataclass

from armkit.helpers.errors import DamagedError
from armkit.helpers.files import set_aside
from armkit.runners.policy.checkpoints import POLICY_FILE, Checkpoints, read_tensors
from armkit.runners.train.config import FrameworkConfig
from armkit.runners.train.logs import MetricLogs, Stopwatch
from armkit.runners.train.stopping import Stop
from armkit.runners.train.validation import Validation

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Checkpointer:
    """It needs no learner, so a run that has made all its updates can end without a replay."""

    checkpoints: Checkpoints
    framework: FrameworkConfig
    validation: Validation | None
    has_env: bool
    logs: MetricLogs
    stop: Stop
    stopwatch: Stopwatch

    def is_scored(self, update: int) -> bool:
        is_source = update == 0 and self.framework.init_from is not None
        return self.validation is not None and (
            is_source or self.framework.falls_on(self.framework.eval_freq, update)
        )

    def set_aside_damaged(self) -> None:
        """Check the checkpoints that are yet to be scored, and the best, which the final test needs."""
        while self.validation:
            best = self.validation.best
            try:
                for update in self._unscored() + ([] if best is None else [best]):
                    checkpoint = self.checkpoints.path(update)
                    read_tensors(checkpoint / POLICY_FILE)
                return
            except DamagedError as error:
                logger.warning(
                    f"{error.problem} It is passed over, and kept in {set_aside(checkpoint).name}."
                )

    def link_and_prune(self) -> None:
        if updates := self.checkpoints.updates():
            scored_best = self.validation.best if self.validation else None
            best = updates[-1] if scored_best is None else scored_best
            self.checkpoints.link("last", updates[-1])
            # With no simulator and no held-out demos, nothing says that any checkpoint is good.
            if self.has_env or scored_best is not None:
                self.checkpoints.link("best", best)
            if keep := self.framework.keep_checkpoints:
                self.checkpoints.prune(keep={best, *updates[-keep:], *self._unscored()})

    def start_scoring(self) -> None:
        """Start to score each checkpoint that is due. With workers, the learner updates concurrently."""
        for update in self._unscored():
            if self.validation and update != self.validation.scoring:
                self.collect_score(wait=True)
                self.validation.start(update)
        self.collect_score(wait=False)

    def collect_score(self, *, wait: bool) -> None:
        if self.validation is None:
            return
        with self.stopwatch.measure("evaluation"):
            row = self.validation.finish(wait=wait, tick=self.stop.check)
        if row:
            self.logs.log_evaluation(row)
            self.link_and_prune()
            logger.info(f"Evaluation at update {row['update']}: {self.validation.evaluator.describe(row)}")

    def _unscored(self) -> list[int]:
        scored = {row["update"] for row in self.validation.rows} if self.validation else set()
        return [u for u in self.checkpoints.updates() if self.is_scored(u) and u not in scored]
