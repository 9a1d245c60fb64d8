"""Choosing among stored episodes by task and variation, without opening them."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from armkit.helpers.demos.layout import (
    VARIATION_FILE,
    DemoOrigin,
    find_episodes,
    read_origin,
    task_folder,
    variation_folder,
)
from armkit.helpers.demos.pickles import read_pickle
from armkit.helpers.demos.trajectory import Trajectory, read_trajectory, variation_number
from armkit.helpers.errors import ArmkitError, unknown_choice


def select_episodes(
    path: Path | str, task: str | None, variation: int | str | None, *, one_task: bool = True
) -> list[Path]:
    episodes = _of_task(path, task) if one_task or task else find_episodes(path)
    return _of_variation(episodes, variation, path)


def by_variation(episodes: Sequence[Path]) -> dict[int, list[Path]]:
    groups: dict[int, list[Path]] = {}
    for episode in episodes:
        groups.setdefault(episode_variation(episode), []).append(episode)
    return dict(sorted(groups.items()))


def variations_in_turn(episodes: Sequence[Path]) -> list[Path]:
    """Ordered so that the first few, however many, are spread evenly over the variations."""
    turns = itertools.zip_longest(*by_variation(episodes).values())
    return [episode for turn in turns for episode in turn if episode]


def stored_tasks(path: Path | str) -> list[str]:
    return sorted(set(map(episode_task, find_episodes(path))))


def episode_task(episode: Path, origin: DemoOrigin | None = None) -> str:
    """Pass its `origin` if that has been read already."""
    return _task(episode, origin) or episode.parent.name


def demo_origin(path: Path | str, *, task: str | None = None) -> DemoOrigin | None:
    """The origin of the first episode that `load_demos` would open; None for other people's demos."""
    return read_origin(_of_task(path, task)[0])


def _task(episode: Path, origin: DemoOrigin | None = None) -> str | None:
    origin = origin or read_origin(episode)
    return origin.task if origin else task_folder(episode)


def _of_task(path: Path | str, task: str | None) -> list[Path]:
    tasks = {episode: _task(episode) for episode in find_episodes(path)}
    names = sorted({name for name in tasks.values() if name})
    if task is not None and names:
        # Colosseum numbers a task's folders by the factor that each varies.
        numbered = [name for name in names if re.fullmatch(rf"{re.escape(task)}_\d+", name)]
        if task not in names and not numbered:
            raise ArmkitError(f"{unknown_choice('demos of task', task, names)} Looked in {path}.")
        names = [task] if task in names else numbered
    if len(names) > 1:
        raise ArmkitError(f"{path} holds several tasks: {', '.join(names)}. Name one, or its folder.")
    return [episode for episode, name in tasks.items() if name is None or name in names]


def episode_variation(episode: Path, trajectory: Trajectory | None = None) -> int:
    """From the cheapest source that has it, but never the pickled Demo's attribute: in PerAct that is 0."""
    file = episode / VARIATION_FILE
    if file.exists():
        return variation_number(read_pickle(file), file)
    if (number := variation_folder(episode)) is not None:
        return number
    return (trajectory or read_trajectory(episode)).variation() or 0


def _of_variation(episodes: list[Path], variation: int | str | None, path: Path | str) -> list[Path]:
    if variation == "all":
        return episodes
    groups = by_variation(episodes)
    listing = ", ".join(f"{len(own)} of variation {number}" for number, own in groups.items())
    if variation is None:
        if len(groups) > 1:
            raise ArmkitError(
                f"{path} mixes variations ({listing}), and the policy is not told which one is wanted. "
                "Set rlbench.variation to one of them, or to all; or tell it, with rlbench.goals=true."
            )
        return episodes
    if variation not in groups:
        raise ArmkitError(
            f"{path} has no demos of variation {variation!r} (it has {listing}). "
            "Set rlbench.variation to one of them, or to all."
        )
    return groups[int(variation)]
