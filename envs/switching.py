"""One environment that switches between the tasks and variations of a policy with goals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env, FrameSink, record
from armkit.helpers.seeds import child_seed


class Variant(NamedTuple):
    task: str
    variation: int | None
    """None leaves it to the environment."""


def variants_of(config: EnvConfig, shown: Iterable[Variant], *, has_variations: bool) -> list[Variant]:
    """Each of the config's tasks, in the variation that it names, or else in those that demos showed."""
    shown, variants = list(dict.fromkeys(shown)), []
    for task in config.task_names:
        if not has_variations:
            variants.append(Variant(task, None))
        elif isinstance(config.variation, int):
            variants.append(Variant(task, config.variation))
        else:
            variants += sorted(each for each in shown if each.task == task) or [Variant(task, 0)]
    return variants


def in_turn(variants: Sequence[Variant], episodes: int) -> list[Variant | None]:
    """For each episode: the tasks take turns, and so do a task's variations."""
    by_task: dict[str, list[Variant]] = defaultdict(list)
    for variant in variants:
        by_task[variant.task].append(variant)
    if not (tasks := list(by_task.values())):
        return [None] * episodes
    turns = (divmod(episode, len(tasks)) for episode in range(episodes))
    return [tasks[task][turn % len(tasks[task])] for turn, task in turns]


def draw_variant(scene: int, shares: Sequence[float]) -> int:
    """The index of a variant, drawn from the scene's seed with a probability in proportion to its share."""
    rng = np.random.default_rng(child_seed(scene, "variant"))
    return int(rng.choice(len(shares), p=np.divide(shares, sum(shares))))


def open_env(make_env: Callable[[EnvConfig], Env], config: EnvConfig) -> Env:
    return cast(Env, SwitchingEnv(make_env, config)) if config.goals else make_env(config)


class SwitchingEnv:
    """It closes one environment before it opens the next, since a robot or a simulator may allow only one.

    An environment stays open if it has `can_coexist`, or is reused if its `switch_to(config)` returns True.
    A user's environment is inside an `AdaptedEnv`, so its own members are never taken for these.
    """

    def __init__(self, make_env: Callable[[EnvConfig], Env], config: EnvConfig) -> None:
        self._make_env, self._config = make_env, config
        self._chosen = config.each_task[0]
        self._open = {self._chosen: make_env(self._chosen)}
        self._sink: FrameSink | None = None

    def choose(self, variant: Variant) -> None:
        variation = self._config.variation if variant.variation is None else variant.variation
        config = replace(self._chosen, task=variant.task, variation=variation)
        if config not in self._open:
            last: Any = self._open.get(self._chosen)
            if hasattr(last, "switch_to") and last.switch_to(config):
                self._open[config] = self._open.pop(self._chosen)
            elif not getattr(last, "can_coexist", False):
                self.close()
        self._chosen = config
        if self._sink is not None:
            record(self._current(), self._sink)

    def record(self, sink: FrameSink | None) -> None:
        """Recording starts at the next `choose`, and stops at once."""
        self._sink = sink
        if sink is None:
            for env in self._open.values():
                record(env, None)

    def close(self) -> None:
        with ExitStack() as closing:
            while self._open:
                closing.callback(self._open.popitem()[1].close)

    def _current(self) -> Env:
        if self._chosen not in self._open:
            self._open[self._chosen] = self._make_env(self._chosen)
        return self._open[self._chosen]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._current(), name)
