"""Which of the demos in a folder a run learns from, and which it is scored on."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from armkit.envs.config import EnvConfig
from armkit.helpers.demos.reading import Demo, open_demos
from armkit.helpers.demos.selection import by_variation, select_episodes, variations_in_turn
from armkit.helpers.errors import ArmkitError

logger = logging.getLogger(__name__)


def with_all_demos(path: Path | str, config: EnvConfig) -> EnvConfig:
    """The config that takes all the demos there are now, and no others once more are added."""
    counts = _counts({each.task: _selected(path, each) for each in config.each_task})
    return replace(config, demos=_most_of_a_task(counts), demo_counts=counts)


def with_same_split(path: Path | str, config: EnvConfig) -> EnvConfig:
    """The config that holds out the demos that it does now, even once more are added."""
    there = {each.task: _selected(path, each) for each in config.each_task}
    has_enough = all(len(episodes) >= config.demos for episodes in there.values())
    return replace(config, demo_counts=_counts(there)) if has_enough else config


def with_demos_as_of(moment: float, path: Path | str, config: EnvConfig) -> EnvConfig:
    """For a run that took the first `demos` at that POSIX time, if later ones would now change its choice.

    Only the folders' dates tell which are later. Where a copy has lost those, the config stays as it is.
    """
    taken, differs = {}, False
    for each in config.each_task:
        now = _episodes(path, each) if each.goals else select_episodes(path, each.task, each.variation_or_all)
        then = [episode for episode in now if episode.stat().st_mtime < moment]
        taken[each.task] = then if config.holdout else then[: config.demos]
        if len(taken[each.task]) < config.demos:
            return config
        differs |= then != now and (bool(config.holdout) or len(by_variation(now)) > 1)
    return replace(config, demo_counts=_counts(taken)) if differs else config


def with_ever_fewer_demos(path: Path | str, config: EnvConfig) -> Iterator[EnvConfig]:
    """The configs that choose from all the demos, then all but the newest, and so on while enough remain."""
    there = {each.task: _selected(path, each) for each in config.each_task}
    dated = [(episode.stat().st_mtime, task, episode) for task, own in there.items() for episode in own]
    for _, task, episode in sorted(dated, reverse=True):
        if len(there[task]) < config.demos:
            return
        yield replace(config, demo_counts=_counts(there))
        there[task].remove(episode)


def took_all_demos(config: EnvConfig) -> bool:
    """False if `demos` has been changed since, as in an edited copy of a run's config."""
    return config.demos == _most_of_a_task(config.demo_counts)


def has_counts(config: EnvConfig) -> bool:
    """Whether `demo_counts` says which episodes the run chooses from. Not if `demos` has outgrown it."""
    return took_all_demos(config) or (
        bool(config.holdout) and config.demos < _most_of_a_task(config.demo_counts)
    )


def training_demos(path: Path | str, config: EnvConfig) -> list[Demo]:
    """The first `config.demos` of one task that are not held out. With goals, of each variation in turn."""
    if counted := _counted(path, config):
        return _opened(_split(counted, path, config)[0][: config.demos], path, config)
    episodes, held_out = _split(_selected(path, config), path, config)
    # The held-out ones count towards what the folder must have.
    if config.demos > len(episodes) + len(held_out):
        return _opened(episodes + held_out, path, config, limit=config.demos)
    return _opened(episodes[: config.demos], path, config)


def held_out_demos(path: Path | str, config: EnvConfig) -> list[Demo]:
    """Those of each task that `config.holdout` keeps from training."""
    demos: list[Demo] = []
    for each in config.each_task:
        _, held_out = _split(_counted(path, each) or _selected(path, each), path, each)
        demos += _opened(held_out, path, each)
    return demos


def scored_demos(path: Path, config: EnvConfig) -> list[Demo]:
    """Those of any of a policy's tasks. Tasks and variations take turns, so the first few are a sample."""
    found, lacking = dict[EnvConfig, list[Path]](), dict[str, ArmkitError]()
    for each in config.each_task:
        try:
            found[each] = _episodes(path, each)
        except ArmkitError as error:
            lacking[each.task] = error
    if not found:
        raise lacking[config.task]
    for task, cause in lacking.items():
        logger.warning(f"{task} is left out: {cause}")
    turns = itertools.zip_longest(*(_opened(episodes, path, each) for each, episodes in found.items()))
    # An episode outside the layout fits every task, and counts once.
    return list({demo.path: demo for turn in turns for demo in turn if demo is not None}.values())


def _counts(by_task: Mapping[str, list[Path]]) -> tuple[tuple[str, int, int], ...]:
    return tuple(
        (task, variation, len(own))
        for task, episodes in by_task.items()
        for variation, own in by_variation(episodes).items()
    )


def _most_of_a_task(counts: tuple[tuple[str, int, int], ...]) -> int:
    totals = Counter[str]()
    for task, _, count in counts:
        totals[task] += count
    return max(totals.values(), default=0)


def _selected(path: Path | str, config: EnvConfig) -> list[Path]:
    return _episodes(path, config) if config.goals else select_episodes(path, config.task, config.variation)


def _counted(path: Path | str, config: EnvConfig) -> list[Path]:
    """The task's episodes that `demo_counts` stands for: each variation's first. Empty if it has none."""
    counts = {variation: count for task, variation, count in config.demo_counts if task == config.task}
    if not (counts and has_counts(config)):
        return []
    episodes = select_episodes(path, config.task, config.variation_or_all)
    found, taken = by_variation(episodes), set[Path]()
    for variation, count in counts.items():
        if len(own := found.get(variation, [])) < count:
            raise ArmkitError(
                f"The run took {count} demos of {config.task}, variation {variation}, and {path} has "
                f"{len(own)}. Put them back; or for a new run, drop rlbench.demos and rlbench.demo_counts."
            )
        taken.update(own[:count])
    episodes = [episode for episode in episodes if episode in taken]
    return variations_in_turn(episodes) if config.goals else episodes


def _split(episodes: list[Path], path: Path | str, config: EnvConfig) -> tuple[list[Path], list[Path]]:
    """The training and the held-out episodes. The last of each variation are held out, whatever the seed."""
    if not config.holdout:
        return episodes, []
    rank = {
        episode: (place + 0.5) / len(own)
        for own in by_variation(episodes).values()
        for place, episode in enumerate(own)
        if place  # Every variation keeps one to learn from.
    }
    if not rank:
        raise ArmkitError(
            f"rlbench.holdout needs two episodes of one variation of {config.task}, and {path} has only one "
            "of each. Record more, or leave it out."
        )
    count = max(round(config.holdout * len(episodes)), 1)
    held_out = set(sorted(rank, key=rank.__getitem__)[-count:])
    training = [each for each in episodes if each not in held_out]
    return training, [each for each in episodes if each in held_out]


def _episodes(path: Path | str, config: EnvConfig) -> list[Path]:
    return variations_in_turn(select_episodes(path, config.task, config.variation_or_all))


def _opened(
    episodes: list[Path], path: Path | str, config: EnvConfig, limit: int | None = None
) -> list[Demo]:
    demos = open_demos(episodes, path, limit, **config.demo_reading)
    # A folder may be named after its task with a suffix, as Colosseum's are.
    return [replace(demo, task=config.task) for demo in demos] if config.goals else demos
