"""What follows from a run's budgets: its schedule, its cost in episodes, and how those are shared out."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from armkit.helpers.errors import ArmkitError
from armkit.runners.train.config import BUDGET_KEY, EPISODES_KEY, FrameworkConfig, RunConfig

SHARED_OUT = ("framework.eval_episodes", "framework.test_episodes")
"""They shrink to fit the budget, unless the user has set them."""
SCHEDULE = ("method.lr_decay_updates", "method.actor_q_start")
"""They keep their recipe's share of the updates that a run is first given, unless the user has set them."""
_BY_PAIRS = (
    BUDGET_KEY,
    *(f"framework.{key}" for key in ("demo_iterations", "save_freq", "eval_freq", "eval_episodes")),
)
MOST_TEST_EPISODES = 10_000
_FEWEST_TO_CHOOSE_BY = 5
"""Validation episodes. With fewer, the last checkpoint is a better choice than the luckiest."""


def fit_schedule(recipe: Mapping[str, Any], updates: int) -> dict[str, int]:
    """From a recipe's settings by dotted key."""
    return {key: math.ceil(recipe[key] * updates / recipe[BUDGET_KEY]) for key in SCHEDULE if key in recipe}


def fit_tasks(recipe: Mapping[str, Any], tasks: int) -> dict[str, int]:
    """A recipe's updates and validation scenes serve two tasks, and its test scenes one."""
    pairs = math.ceil(tasks / 2)
    fitted = {key: recipe[key] * pairs for key in (*_BY_PAIRS, *SCHEDULE) if key in recipe}
    return fitted | {
        "framework.test_episodes": min(recipe["framework.test_episodes"] * tasks, MOST_TEST_EPISODES)
    }


def fit_evaluation(framework: FrameworkConfig, given: Collection[str]) -> FrameworkConfig:
    """Validation and test get up to a fifth of the budget each, or a half if there is no practice."""
    if (most := framework.max_episodes) is None:
        return framework
    share = most // (5 if Budget(framework).practice_updates else 2)
    each = share // max(Budget(framework).validations, 1)
    fitted = {
        "eval_episodes": min(framework.eval_episodes, each if each >= _FEWEST_TO_CHOOSE_BY else 0),
        "test_episodes": min(framework.test_episodes, share),
    }
    return replace(framework, **{key: n for key, n in fitted.items() if f"framework.{key}" not in given})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Budget:
    framework: FrameworkConfig

    @property
    def practice_updates(self) -> int:
        framework = self.framework
        return (
            max(framework.training_iterations - framework.demo_iterations, 0) if framework.train_envs else 0
        )

    @property
    def validations(self) -> int:
        framework = self.framework
        if not (framework.eval_envs and framework.eval_freq and framework.eval_episodes):
            return 0
        return math.ceil(framework.training_iterations / framework.eval_freq) + bool(framework.init_from)

    @property
    def evaluation_episodes(self) -> int:
        return self.validations * self.framework.eval_episodes + self.framework.test_episodes

    @property
    def practice_episodes(self) -> float:
        """The most that the budget leaves."""
        return (self.framework.max_episodes or math.inf) - self.evaluation_episodes

    def practice_by(self, updates: int) -> float:
        """The most episodes after so many updates with practice: they are spread evenly over all of those."""
        if self.framework.max_episodes is None:
            return math.inf
        return math.ceil(self.practice_episodes * updates / self.practice_updates)

    def check(self, practised: int | None = None) -> None:
        """`practised` is given for a run that goes on."""
        if self.practice_episodes < (practised or 0):
            needed = self.evaluation_episodes + (practised or 0)
            so_far = f", besides the {practised} of practice so far" * bool(practised)
            other = f"lower {' or '.join(SHARED_OUT)}" if practised is None else "start a new run"
            raise ArmkitError(
                f"{EPISODES_KEY} is {self.framework.max_episodes}, and validation and test take "
                f"{self.evaluation_episodes} episodes{so_far}. Raise it to {needed} or more, or {other}."
            )


def describe_cost(config: RunConfig, *, demo_steps: int | None = None, practised: int = 0) -> str:
    """One line. `demo_steps` is how many actions a demo takes, if the demos have been read."""
    framework, budget = config.framework, Budget(config.framework)
    most = usual = budget.practice_updates
    if most and framework.replay_ratio is not None:
        steps = most * config.replay.batch_size / framework.replay_ratio
        most = math.ceil(steps + max(framework.transitions_before_train, framework.random_steps))
        usual = math.ceil(steps / (demo_steps or config.rlbench.episode_length))
    most, usual = (int(min(count, max(budget.practice_episodes, 0))) for count in (most, usual))
    length = "is as long as a demo" if demo_steps else "runs to rlbench.episode_length"
    practice = f"{most:,} of practice" + f" (about {usual:,} if each {length})" * (usual < most)
    return (
        f"This run costs at most {most + budget.evaluation_episodes:,} episodes in {config.backend.title}: "
        f"{practice}, {budget.validations * framework.eval_episodes:,} of validation and "
        f"{framework.test_episodes:,} of test. "
        + f"It has practised {practised:,} so far. " * bool(practised)
        + f"{EPISODES_KEY} sets the total."
    )
