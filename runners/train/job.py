"""A run that is planned, and not yet begun."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RUN_CONFIG
from armkit.helpers.settings import flatten
from armkit.runners.train.budget import Budget, OverBudgetError, fit_evaluation, most_episodes
from armkit.runners.train.config import EPISODES_KEY, RunConfig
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
    sharing: int = 1
    """How many of the command's runs share `framework.max_episodes`, its own seeds among them."""
    command_cost: str = ""
    """What all the command's runs cost together, if there are several."""

    @property
    def run_config(self) -> RunConfig:
        """With one run's share of the episodes."""
        framework = self.config.framework
        if framework.max_episodes is None or self.sharing == 1:
            return self.config
        share = max(framework.max_episodes // self.sharing, 1)
        return replace(self.config, framework=replace(framework, max_episodes=share))

    def for_run(self, run: Path) -> Job:
        """One that began with the whole budget for itself keeps it, shared out as it was."""
        config = self.config
        if self.sharing == 1 or not RUN_CONFIG.exists_in(run):
            return self
        if flatten(RUN_CONFIG.read(run)).get(EPISODES_KEY) != config.framework.max_episodes:
            return self
        config = replace(config, given=config.given - {EPISODES_KEY})
        note = f"This run began with all of {EPISODES_KEY} for itself, and keeps that."
        return replace(self, config=config, sharing=1, command_cost=note)

    @contextmanager
    def naming_the_total(self) -> Iterator[None]:
        """The user gave the total, so a run that outgrows its share asks for more of that."""
        try:
            yield
        except OverBudgetError as error:
            if self.sharing == 1:
                raise
            raise _too_few(self, error.needed) from error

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


def share_episodes(jobs: Sequence[Job]) -> list[Job]:
    """A robot's time is one total, so the runs of a command that have the same budget share it evenly."""
    runs = Counter[int | None]()
    for job in jobs:
        if job.config.backend._is_robot:
            runs[job.config.framework.max_episodes] += job.config.framework.seeds
    jobs = [_shared(job, runs[job.config.framework.max_episodes]) for job in jobs]
    costly = [job for job in jobs if is_costly(job.config)]
    if (count := sum(job.config.framework.seeds for job in costly)) < 2:
        return jobs
    total = sum(job.config.framework.seeds * most_episodes(job.run_config) for job in costly)
    cost = f"The {count} runs of this command cost at most {total:,} episodes in all."
    return [replace(job, command_cost=cost) for job in jobs]


def is_costly(config: RunConfig) -> bool:
    """Whether a run says beforehand how many episodes it takes."""
    return config.backend._is_robot or (config.backend.has_env and config.framework.max_episodes is not None)


def _shared(job: Job, sharing: int) -> Job:
    config, total = job.config, job.config.framework.max_episodes
    if total is None or sharing < 2 or not config.backend._is_robot:
        return job
    job = replace(job, sharing=sharing)
    if total < sharing:
        raise _too_few(job, 1)
    fitted = fit_evaluation(job.run_config.framework, config.given)
    if not fitted.resume:
        with job.naming_the_total():
            Budget(fitted).check()
    return replace(job, config=replace(config, framework=replace(fitted, max_episodes=total)))


def _too_few(job: Job, needed: int) -> ArmkitError:
    return ArmkitError(
        f"{EPISODES_KEY} is {job.config.framework.max_episodes} for all the {job.sharing} runs of this "
        f"command, and one of them needs {needed}. Raise it to {needed * job.sharing} or more."
    )
