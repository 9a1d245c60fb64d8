"""What follows from a run's budgets: its schedule, its cost in episodes, and how those are shared out."""

import math
from bisect import bisect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from armkit.helpers.errors import ArmkitError
from armkit.runners.train.config import BUDGET_KEY, CEILING_KEY, EPISODES_KEY, FrameworkConfig, RunConfig

SHARED_OUT = ("framework.eval_episodes", "framework.test_episodes")
"""These shrink to fit `framework.max_episodes`, unless the user has set them."""
SCHEDULE = ("method.lr_decay_updates", "method.actor_q_start")
"""A recipe's values of these are scaled to the updates that a run is first given."""
_BY_PAIRS = (
    BUDGET_KEY,
    CEILING_KEY,
    "method.lr_restart_updates",
    *(f"framework.{key}" for key in ("demo_iterations", "save_freq", "eval_freq", "eval_episodes")),
)
MOST_TEST_EPISODES = 10_000
_FEWEST_TO_CHOOSE_BY = 5
"""With fewer validation episodes than this, the scores are too noisy to choose a checkpoint by."""


def fit_schedule(recipe: Mapping[str, Any], updates: int) -> dict[str, int]:
    """The `SCHEDULE` settings of a recipe, by dotted key, scaled to this many updates."""
    return {key: math.ceil(recipe[key] * updates / recipe[BUDGET_KEY]) for key in SCHEDULE if key in recipe}


def fit_tasks(recipe: Mapping[str, Any], tasks: int) -> dict[str, int]:
    """Scale a recipe to several tasks. Its updates and validation suffice for two, and its test for one."""
    pairs = math.ceil(tasks / 2)
    fitted = {key: recipe[key] * pairs for key in (*_BY_PAIRS, *SCHEDULE) if recipe.get(key)}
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


class OverBudgetError(ArmkitError):
    """`max_episodes` leaves a run fewer episodes than it needs."""

    def __init__(self, message: str, needed: int) -> None:
        super().__init__(message)
        self.needed = needed


@dataclass(frozen=True)
class Budget:
    """How a run's episodes divide into practice, validation and test."""

    framework: FrameworkConfig
    spent: int = 0
    """Episodes of evaluation that a robot ran before the run was extended, and that are not in its plan."""
    extension: int = 0
    """The most updates that the run may add to its planned ones."""

    @classmethod
    def of(cls, config: RunConfig, spent: int = 0) -> "Budget":
        """For the longest that the run may become."""
        return cls(config.framework, spent, _longest_extension(config))

    @property
    def updates(self) -> int:
        return self.framework.training_iterations + self.extension

    @property
    def practice_updates(self) -> int:
        return max(self.updates - self.framework.demo_iterations, 0) if self.framework.train_envs else 0

    @property
    def validations(self) -> int:
        framework = self.framework
        if not (framework.eval_envs and framework.eval_freq and framework.eval_episodes):
            return 0
        ends = {framework.training_iterations, self.updates}
        off_period = sum(end % framework.eval_freq > 0 for end in ends)
        return self.updates // framework.eval_freq + off_period + bool(framework.init_from)

    @property
    def evaluation_episodes(self) -> int:
        return self.validations * self.framework.eval_episodes + self.framework.test_episodes

    @property
    def practice_episodes(self) -> float:
        """The most episodes that the budget leaves for practice."""
        return (self.framework.max_episodes or math.inf) - self.evaluation_episodes - self.spent

    def practice_by(self, updates: int) -> float:
        """The most practice episodes after `updates` updates with practice. They are spread evenly."""
        if self.framework.max_episodes is None:
            return math.inf
        return math.ceil(self.practice_episodes * updates / self.practice_updates)

    def check(self, practised: int | None = None) -> None:
        """Refuse a budget that is too small. A resumed run passes the episodes that it has practised."""
        if self.practice_episodes < (practised or 0):
            used = self.spent + (practised or 0)
            needed = self.evaluation_episodes + used
            so_far = f", besides the {used} used so far" if used else ""
            other = f"lower {' or '.join(SHARED_OUT)}" if practised is None else "start a new run"
            raise OverBudgetError(
                f"{EPISODES_KEY} is {self.framework.max_episodes}, and validation and test take "
                f"{self.evaluation_episodes} episodes{so_far}. Raise it to {needed} or more, or {other}.",
                needed,
            )


def _practice_cost(config: RunConfig, budget: Budget, demo_steps: int | None = None) -> tuple[int, int]:
    """The most episodes of practice, and the number to expect."""
    framework = config.framework
    most = usual = budget.practice_updates
    if most and framework.replay_ratio is not None:
        steps = most * config.replay.batch_size / framework.replay_ratio
        most = math.ceil(steps + max(framework.transitions_before_train, framework.random_steps))
        usual = math.ceil(steps / (demo_steps or config.rlbench.episode_length))
    allowed = max(budget.practice_episodes, 0)
    return int(min(most, allowed)), int(min(usual, allowed))


def _longest_extension(config: RunConfig) -> int:
    """Up to `max_iterations`, or as far as `max_episodes` covers the most that it could cost."""
    framework = config.framework
    if not (framework.max_iterations and config.can_extend):
        return 0
    most, period = framework.max_iterations - framework.training_iterations, framework.eval_freq
    if framework.max_episodes is None or not config.backend.has_env:
        return most

    def cost(extension: int) -> int:
        budget = Budget(replace(framework, max_episodes=None), extension=min(extension, most))
        return _practice_cost(config, budget)[0] + budget.evaluation_episodes

    return min(period * bisect(range(period, most + period, period), framework.max_episodes, key=cost), most)


def most_episodes(config: RunConfig, spent: int) -> int:
    budget = Budget.of(config, spent)
    return _practice_cost(config, budget)[0] + budget.evaluation_episodes + spent


def check_learns_first(config: RunConfig) -> None:
    framework = config.framework
    if (
        config.backend.is_robot
        and framework.train_envs
        and not (framework.demo_iterations or framework.init_from)
    ):
        raise ArmkitError(
            "With framework.demo_iterations=0, networks that have learned nothing would drive "
            f"{config.backend.title}. Raise it, or start from trained weights with framework.init_from. If "
            "it is a simulator, give it a Backend with simulated=True."
        )


def describe_cost(
    config: RunConfig, *, demo_steps: int | None = None, practised: int = 0, spent: int = 0
) -> str:
    """With how far a robot explores. `demo_steps` is how many actions a demo takes, if that is known."""
    framework, budget = config.framework, Budget.of(config, spent)
    most, usual = _practice_cost(config, budget, demo_steps)
    length = "is as long as a demo" if demo_steps else "runs to rlbench.episode_length"
    practice = f"{most:,} of practice" + (f" (about {usual:,} if each {length})" if usual < most else "")
    earlier = f"{spent:,} of its earlier evaluations, " if spent else ""
    so_far = f"It has practised {practised:,} so far. " if practised else ""
    exploration = config.method.describe_exploration() if most and config.backend.is_robot else None
    if exploration and framework.random_steps:
        exploration += (
            f" The first {framework.random_steps} actions are random, and may go anywhere within them."
        )
    return (
        f"This run costs at most {most + budget.evaluation_episodes + spent:,} episodes in "
        f"{config.backend.title}: {practice}, {earlier}{budget.validations * framework.eval_episodes:,} of "
        f"validation and {framework.test_episodes:,} of test. {so_far}{EPISODES_KEY} sets the total."
    ) + (f"\n{exploration}" if exploration else "")


def why_no_practice(config: RunConfig, budget: Budget) -> str | None:
    """None if the run is to practise."""
    framework = config.framework
    if not config.backend.has_env:
        return f"rlbench.backend={config.backend.name} has no environment"
    if not framework.train_envs:
        return "framework.train_envs is 0"
    if not budget.practice_updates:
        return (
            f"{BUDGET_KEY} is {framework.training_iterations}, and practice begins after "
            f"framework.demo_iterations={framework.demo_iterations}"
        )
    return None if budget.practice_episodes > 0 else f"evaluation takes all of {EPISODES_KEY}"
