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
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.train.budget import Budget, OverBudgetError, describe_cost, fit_evaluation, most_episodes
from armkit.runners.train.config import EPISODES_KEY, RunConfig
from armkit.runners.train.resuming import continuing, following, with_budget_of
from armkit.runners.train.run_folder import RunGroup

if TYPE_CHECKING:
    from armkit.runners.rollouts.rollout import EnvFactory
    from armkit.runners.train.loop import TrainingLoop


@dataclass(frozen=True)
class Job:
    """What one command, or one combination of a sweep, trains. It can be sent to another machine."""

    config: RunConfig
    sweep_label: str = ""
    loop: type[TrainingLoop] | None = None
    """The training loop of `framework.runner`, if it is not armkit's own."""
    make_env: EnvFactory | None = None
    """Makes the environments, in place of the backend."""
    run: Path | None = None
    """The run to resume, if it was named by its folder and not by `framework.logdir`."""
    sharing: int = 1
    """How many of the command's runs share `framework.max_episodes`, its own seeds among them."""
    command_cost: str = ""
    """What all the command's runs cost together, if there are several."""
    begun: Path | None = None
    """A run of the command that had begun when it was resumed. Those that had not inherit from it."""

    @property
    def run_config(self) -> RunConfig:
        """With one run's share of the episodes."""
        framework = self.config.framework
        if framework.max_episodes is None or self.sharing == 1:
            return self.config
        share = max(framework.max_episodes // self.sharing, 1)
        return replace(self.config, framework=replace(framework, max_episodes=share))

    @property
    def series(self) -> Path | None:
        """`begun`, if that is a seed of this job's experiment and not of another in the sweep."""
        is_own = self.begun and self.begun.parent == self._group.folder
        return self.begun if is_own else None

    def for_run(self, run: Path | None) -> Job:
        """The job for one run. If that, or another seed, began with the whole budget, it is not divided."""
        config, model = self.config, _if_begun(run) or self.begun
        if self.sharing == 1 or model is None:
            return self
        if flatten(RUN_CONFIG.read(model)).get(EPISODES_KEY) != config.framework.max_episodes:
            return self
        return replace(self, config=replace(config, given=config.given - {EPISODES_KEY}), sharing=1)

    def config_for(self, run: Path | None, seed: int | None = None) -> RunConfig:
        """The config of one seed. If its run has begun, `continuing` still has to be applied."""
        framework = replace(self.run_config.framework, seeds=1, start_seed=seed, resume=False)
        config = replace(self.config, framework=framework)
        if _if_begun(run) or self.begun is None:
            return config
        return following(self.begun, config) if self.series else with_budget_of(self.begun, config)

    def planned(self) -> list[tuple[Path | None, RunConfig]]:
        """For each seed, its run if that has begun, and its config. Refuses what a run cannot resume with."""
        planned = []
        for run in self.runs():
            config = self.for_run(run).config_for(run)
            planned.append((run, continuing(run, config) if run else config))
        return planned

    def costs(self) -> list[tuple[int, str]]:
        """For each run that reports its cost: the most episodes that it takes, and a line that says so."""
        costs = []
        for run, config in self.planned():
            spent = _spent_on_robot(run, config) if run and config.backend.is_robot else 0
            if is_costly(config):
                costs.append((most_episodes(config, spent), describe_cost(config, spent=spent)))
        return costs

    @contextmanager
    def naming_the_total(self) -> Iterator[None]:
        """The user gave the total, so a run that outgrows its share asks for more of that."""
        try:
            yield
        except OverBudgetError as error:
            if self.sharing == 1:
                raise
            raise _too_few(self, error.needed) from error

    def runs(self) -> list[Path | None]:
        """For each seed, the run that it goes on with, if that has begun."""
        if self.run:
            return [_if_begun(self.run)]
        begun = self._group.resumed()
        return [begun.get(place) for place in range(self.config.framework.seeds)]

    @property
    def _group(self) -> RunGroup:
        return RunGroup(self.config.by_key(), self.sweep_label)

    def claim(self) -> Iterable[tuple[Path, int, int]]:
        """For each seed in turn: its folder, the seed, and the first seed of the series."""
        if self.run is None:
            return self._group.claim()
        seed = self.config.framework.start_seed
        if seed is None:
            raise RUN_CONFIG.damaged(self.run / RUN_CONFIG.file, "it names no seed")
        return [(self.run, seed, seed)]


def share_episodes(jobs: Sequence[Job]) -> list[Job]:
    """A robot's time is one total, so the runs of a command that have the same budget share it evenly."""
    runs = Counter[int | None]()
    for job in jobs:
        if _shares_budget(job):
            runs[job.config.framework.max_episodes] += job.config.framework.seeds
    jobs = [_shared(job, runs[job.config.framework.max_episodes]) for job in jobs]
    if sum(job.config.framework.seeds for job in jobs) < 2:
        return jobs
    costs = [most for job in jobs for most, _ in job.costs()]
    if len(costs) < 2:
        return jobs
    cost = f"The {len(costs)} runs of this command cost at most {sum(costs):,} episodes in all."
    if any(job.for_run(run).sharing < job.sharing for job in jobs for run in job.runs()):
        cost += f" They began with all of {EPISODES_KEY} for each run, and keep that."
    return [replace(job, command_cost=cost) for job in jobs]


def is_costly(config: RunConfig) -> bool:
    """Whether a run says beforehand how many episodes it takes."""
    return config.backend.is_robot or (config.backend.has_env and config.framework.max_episodes is not None)


def _spent_on_robot(run: Path, config: RunConfig) -> int:
    """The episodes that an unfinished run has used, and that are not in its plan."""
    if max(Checkpoints(run).updates(), default=0) >= config.framework.training_iterations:
        return 0
    from armkit.runners.train.robot_use import episodes_outside_plan  # It loads torch.

    return episodes_outside_plan(run, config.framework)


def _if_begun(run: Path | None) -> Path | None:
    return run if run and RUN_CONFIG.exists_in(run) else None


def _shares_budget(job: Job) -> bool:
    """A budget that is inherited from a saved run is already one run's share."""
    return job.config.backend.is_robot and (EPISODES_KEY in job.config.given or not (job.run or job.series))


def _shared(job: Job, sharing: int) -> Job:
    config, total = job.config, job.config.framework.max_episodes
    if total is None or sharing < 2 or not _shares_budget(job):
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
