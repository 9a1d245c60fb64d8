"""Scoring a policy with goals task by task and variation by variation, in scenes or against demos."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from armkit.envs.config import EnvConfig
from armkit.helpers.demos.reading import Demo, open_demos, select_episodes, variations_in_turn
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import Document

logger = logging.getLogger(__name__)


def scored_demos(path: Path, config: EnvConfig) -> list[Demo]:
    """Those of any of a policy's tasks. Tasks and variations take turns, so the first few are a sample."""
    variation = "all" if config.variation is None else config.variation
    found, lacking = dict[str, list[Path]](), dict[str, ArmkitError]()
    for each in config._each_task:
        try:
            found[each.task] = variations_in_turn(select_episodes(path, each.task, variation))
        except ArmkitError as error:
            lacking[each.task] = error
    if not found:
        raise lacking[config.task]
    for task, cause in lacking.items():
        logger.warning(f"{task} is left out: {cause}")
    numbered = {
        demo.path: (index, replace(demo, task=task))
        for task, episodes in found.items()
        for index, demo in enumerate(open_demos(episodes, path, None, **config._reading))
    }
    return [demo for _, demo in sorted(numbered.values(), key=lambda pair: pair[0])]


def by_variant(episodes: Sequence[Document], score: Callable[[Sequence[Document]], Document]) -> Document:
    """The `by_task` and `by_variation` of a result."""

    def grouped(*keys: str) -> list[Document]:
        groups: dict[tuple[object, ...], list[Document]] = {}
        for episode in episodes:
            groups.setdefault(tuple(episode[key] for key in keys), []).append(episode)
        rows = [
            {**dict(zip(keys, values, strict=True)), "episodes": len(group), **score(group)}
            for values, group in groups.items()
        ]
        return sorted(rows, key=lambda row: (row["task"], row.get("variation") or 0))

    return {"by_task": grouped("task"), "by_variation": grouped("task", "variation")}


def labelled_groups(document: Document) -> Iterator[tuple[str, Document]]:
    """For a table: each task, and under it its variations if there are several."""
    for task in document["by_task"]:
        yield task["task"], task
        own = [row for row in document["by_variation"] if row["task"] == task["task"]]
        for row in own if len(own) > 1 else ():
            yield f"  variation {'unknown' if row['variation'] is None else row['variation']}", row
