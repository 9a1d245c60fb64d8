"""Which of the demos in a folder a run learns from, and which it is scored on."""

import itertools
import logging
from dataclasses import replace
from pathlib import Path

from armkit.envs.config import EnvConfig
from armkit.helpers.demos.reading import Demo, by_variation, open_demos, select_episodes, variations_in_turn
from armkit.helpers.errors import ArmkitError

logger = logging.getLogger(__name__)


def training_demos(path: Path | str, config: EnvConfig) -> list[Demo]:
    """The first `config.demos` of one task that are not held out. With goals, of each variation in turn."""
    episodes, held_out = _split(path, config)
    # The held-out ones count towards what the folder must have.
    enough = config.demos <= len(episodes) + len(held_out)
    return _opened(
        episodes[: config.demos] if enough else episodes + held_out,
        path,
        config,
        None if enough else config.demos,
    )


def held_out_demos(path: Path | str, config: EnvConfig) -> list[Demo]:
    """Those of each task that `config.holdout` keeps from training."""
    return [demo for each in config._each_task for demo in _opened(_split(path, each)[1], path, each, None)]


def scored_demos(path: Path, config: EnvConfig) -> list[Demo]:
    """Those of any of a policy's tasks. Tasks and variations take turns, so the first few are a sample."""
    found, lacking = dict[EnvConfig, list[Path]](), dict[str, ArmkitError]()
    for each in config._each_task:
        try:
            found[each] = _episodes(path, each)
        except ArmkitError as error:
            lacking[each.task] = error
    if not found:
        raise lacking[config.task]
    for task, cause in lacking.items():
        logger.warning(f"{task} is left out: {cause}")
    turns = itertools.zip_longest(*(_opened(episodes, path, each, None) for each, episodes in found.items()))
    # An episode outside the layout fits every task, and counts once.
    return list({demo.path: demo for turn in turns for demo in turn if demo is not None}.values())


def _split(path: Path | str, config: EnvConfig) -> tuple[list[Path], list[Path]]:
    """Into training and held-out episodes. Those are each variation's last, whatever the seed."""
    episodes = (
        _episodes(path, config) if config.goals else select_episodes(path, config.task, config.variation)
    )
    if not config.holdout:
        return episodes, []
    lateness = {
        episode: (place + 0.5) / len(own)
        for own in by_variation(episodes)
        for place, episode in enumerate(own)
        if place  # Every variation keeps one to learn from.
    }
    if not lateness:
        raise ArmkitError(
            f"rlbench.holdout needs two episodes of one variation of {config.task}, and {path} has only one "
            "of each. Record more, or leave it out."
        )
    count = max(round(config.holdout * len(episodes)), 1)
    held_out = set(sorted(lateness, key=lateness.__getitem__)[-count:])
    return [each for each in episodes if each not in held_out], [
        each for each in episodes if each in held_out
    ]


def _episodes(path: Path | str, config: EnvConfig) -> list[Path]:
    return variations_in_turn(select_episodes(path, config.task, config._variation_or_all))


def _opened(episodes: list[Path], path: Path | str, config: EnvConfig, limit: int | None) -> list[Demo]:
    demos = open_demos(episodes, path, limit, **config._reading)
    # A folder's name may add to the task's, as Colosseum's do.
    return [replace(demo, task=config.task) for demo in demos] if config.goals else demos
