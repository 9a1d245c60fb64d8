"""Which of the demos in a folder a run learns from, and which a policy with goals is scored on."""

import itertools
import logging
from dataclasses import replace
from pathlib import Path

from armkit.envs.config import EnvConfig
from armkit.helpers.demos.reading import Demo, load_demos, open_demos, select_episodes, variations_in_turn
from armkit.helpers.errors import ArmkitError

logger = logging.getLogger(__name__)


def training_demos(path: Path | str, config: EnvConfig) -> list[Demo]:
    """The first `config.demos` of one task. With goals they are spread evenly over its variations."""
    if config.goals:
        return _opened(_episodes(path, config), path, config, config.demos)
    return load_demos(
        path, task=config.task, variation=config.variation, limit=config.demos, **config._reading
    )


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


def _episodes(path: Path | str, config: EnvConfig) -> list[Path]:
    return variations_in_turn(select_episodes(path, config.task, config._variation_or_all))


def _opened(episodes: list[Path], path: Path | str, config: EnvConfig, limit: int | None) -> list[Demo]:
    # A folder's name may add to the task's, as Colosseum's do.
    return [replace(demo, task=config.task) for demo in open_demos(episodes, path, limit, **config._reading)]
