"""The training loop: practise, update, log, save, evaluate."""

import logging
from collections.abc import Callable
from contextlib import suppress

from armkit.helpers.console import clock
from armkit.helpers.errors import ArmkitError
from armkit.helpers.signals import StopRequested
from armkit.runners.train.checkpointer import Checkpointer
from armkit.runners.train.context import Run
from armkit.runners.train.practice import Environments, Practice
from armkit.runners.train.trainer import Trainer

logger = logging.getLogger(__name__)


class TrainingLoop:
    """armkit's own runner. A subclass for another runner overrides `_start_practice` and `_train`."""

    def __init__(
        self, run: Run, trainer: Trainer, environments: Environments | None, checkpointer: Checkpointer
    ) -> None:
        self.folder, self.device = run.folder, run.device
        self.framework, self.backend, self._length = run.framework, run.backend, run.length
        self.bar, self.stop, self.stopwatch = run.bar, run.stop, run.stopwatch
        self.trainer, self.environments, self.checkpointer = trainer, environments, checkpointer
        self._checkpoints, self._progress = run.checkpoints, trainer.progress
        self._practice = self._start_practice()
        self._mid_update = False
        self._last_log = self._progress.update, self.stopwatch.elapsed

    def run(self) -> None:
        """Train to the end of the budget. A request to stop, or a failure between updates, saves first."""
        length, progress = self._length, self._progress
        if length.extends and progress.update < (planned := self.framework.training_iterations):
            logger.info(f"Training for {planned} updates, and up to {length.most} while validation improves.")
        self.bar.begin("Training", length.next_end(progress.update), progress.update)
        try:
            if progress.update == 0 and self._saves_before_training:
                self._save()
            self.checkpointer.link_and_prune()
            self.checkpointer.start_scoring()
            while self._goes_on():
                end = length.next_end(progress.update)
                self.bar.set_total(end)
                self._train(end)
        except StopRequested:
            self._save_for_resuming()
            raise
        except (Exception, SystemExit):
            if not self._mid_update:
                # The first failure is the one to report.
                with suppress(ArmkitError, OSError):
                    self._save_for_resuming()
            raise

    @property
    def _saves_before_training(self) -> bool:
        """A checkpoint at update 0 lets `init_from`'s weights be scored, and a robot's episodes be kept."""
        framework = self.framework
        practises_first = (
            self.environments and framework.train_envs and framework.demo_iterations < framework.save_freq
        )
        return bool(framework.init_from or (practises_first and not self.backend.repeats_seeds))

    def _start_practice(self) -> Practice | None:
        return self.environments.practice(self.trainer) if self.environments else None

    def _goes_on(self) -> bool:
        """Where the run may end, this waits for the score, so that timing never decides."""
        update = self._progress.update
        if self._length.may_end_at(update):
            self.checkpointer.collect_score(wait=True)
        if (decision := self._length.decide(update, self.checkpointer.scores)) is None:
            return True
        if self._length.extends:
            logger.info(decision.message)
        return not decision.stops

    def _train(self, end: int) -> None:
        while self._progress.update < end:
            self._step(lambda: self.trainer.update(self.stopwatch))

    def _step(self, update: Callable[[], None]) -> None:
        framework, progress = self.framework, self._progress
        self.stop.check()
        self._collect_practice()
        self._mid_update = True
        with self.stopwatch.measure("updates"):
            update()
        self.bar.advance(self._success_note())
        if self._length.falls_on(framework.log_freq, progress.update):
            self._log()
        self._mid_update = False
        is_save_due = self._length.falls_on(framework.save_freq, progress.update)
        if is_save_due or self.checkpointer.is_scored(progress.update):
            self._save()
            self.checkpointer.start_scoring()
        self.checkpointer.collect_score(wait=False)

    def _collect_practice(self) -> None:
        if self._practice:
            with self.stopwatch.measure("practice"):
                for rollout in self._practice.due():
                    self.trainer.add_rollout(rollout)
                    if not self.backend.simulated:
                        self.trainer.replay.flush()
                    self.stop.check()

    def _save(self) -> None:
        # If this update has a checkpoint, a resumed run keeps or repeats the episodes that came after it.
        if self._progress.update not in self._checkpoints.updates():
            self._progress.seconds = round(self.stopwatch.elapsed, 2)
            with self.stopwatch.measure("saving"):
                self.trainer.save(self._checkpoints)
                self.checkpointer.link_and_prune()
                self.trainer.release_old_snapshots(self._checkpoints)

    def _save_for_resuming(self) -> None:
        self._save()
        logger.info("Saved at update %d. Continue with framework.resume=true.", self._progress.update)

    def _success_note(self) -> str:
        notes = []
        if practice := self._progress.practice_metrics():
            notes.append(f"practice success {practice['practice/success_rate']:.0%}")
        if self.checkpointer.evaluator and self.checkpointer.scores:
            notes.append(self.checkpointer.evaluator.brief(self.checkpointer.scores[-1]))
        return ", ".join(notes)

    def _log(self) -> None:
        progress, elapsed = self._progress, self.stopwatch.elapsed
        end = self._length.next_end(progress.update - 1)
        row = {
            "update": progress.update,
            "env_steps": progress.env_steps,
            "episodes": progress.episodes,
            "seconds": round(elapsed, 2),
            **progress.practice_metrics(),
            **({"practice/aborted_episodes": self.trainer.aborted} if self.trainer.aborted else {}),
            "replay/transitions": len(self.trainer.replay),
            **progress.take_means(),
        }
        with self.stopwatch.measure("logging"):
            self.checkpointer.logs.log_training(row, self.trainer.agent.pictures)
        pace = (elapsed - self._last_log[1]) / (progress.update - self._last_log[0])
        self._last_log = progress.update, elapsed
        parts = [
            f"Update {progress.update}/{end}",
            f"{progress.episodes} episodes",
            self._success_note(),
            f"elapsed {clock(elapsed)}",
            f"remaining {clock(pace * (end - progress.update))}",
        ]
        logger.info(", ".join(filter(None, parts)))
