"""A run that is planned, and not yet begun."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from armkit.helpers.formats import RUN_CONFIG
from armkit.runners.train.config import RunConfig
from armkit.runners.train.run_folder import RunGroup

if TYPE_CHECKING:
    from armkit.runners.play.rollout import EnvFactory
    from armkit.runners.train.loop import TrainingLoop


@dataclass(frozen=True)
class Job:
    """What one command, or one combination of a sweep, trains. It can be sent to another machine."""

    config: RunConfig
    sweep_label: str = ""
    loop: type[TrainingLoop] | None = None
    """That of `framework.runner`, if it is not armkit's own."""
    make_env: EnvFactory | None = None
    """In place of the backend's."""
    run: Path | None = None
    """The run to resume, if it was named by its folder and not by `framework.logdir`."""

    def resumed(self) -> Path | None:
        """The first run that it goes on with, if that has begun."""
        run = self.run or RunGroup(self.config, self.sweep_label).resumed()
        return run if run and RUN_CONFIG.exists_in(run) else None

    def claim(self) -> Iterable[tuple[Path, int, int]]:
        """For each seed in turn: its folder, the seed, and the first seed of the series."""
        if self.run is None:
            return RunGroup(self.config, self.sweep_label).claim()
        seed = self.config.framework.start_seed
        if seed is None:
            raise RUN_CONFIG.damaged(self.run / RUN_CONFIG.file, "it names no seed")
        return [(self.run, seed, seed)]
