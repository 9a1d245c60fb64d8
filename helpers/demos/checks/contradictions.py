"""Steps that a policy could not tell apart, and from which the demos go on differently."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from os.path import commonpath
from pathlib import Path

import numpy as np

from armkit.helpers.camera import shown
from armkit.helpers.demos.checks.forks import Summary, forks, pasts_differ, sketch_of
from armkit.helpers.demos.look_alikes import (
    APART,
    SIDE,
    Step,
    images_alike,
    images_of,
    look_alikes,
    memory_needed,
    steps_of,
)
from armkit.helpers.demos.problems import Cause, Problem
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import listed
from armkit.helpers.rotations import angle_between
from armkit.helpers.spaces import Action
from armkit.helpers.threads import in_order

_MOST_UNLIKE = 50
"""Pairs from two demos are compared, the most similar first, until this many have looked different."""
_FINEST_SIDE = 128
"""Among many scenes, some differ by only a few pixels, so two demos are compared at up to this size."""
_MOST_LISTED, _MOST_OPEN = 5, 16


@dataclass(frozen=True, eq=False)
class _Seen:
    path: Path
    step: Step
    summary: Summary


_Pair = tuple[_Seen, _Seen]


class Contradictions:
    """Takes one demo at a time, and keeps a few numbers for each step."""

    def __init__(self, *, by_goal: bool, timed: bool = False, timesteps: int = 1) -> None:
        """Whether the policy is told a goal and its number of actions so far, and how many frames it sees."""
        self._by_goal, self._timed, self._timesteps = by_goal, timed, timesteps
        self._groups: dict[Hashable, list[_Seen]] = defaultdict(list)
        self._within: list[_Pair] = []

    def add(self, demo: Demo, stops: Sequence[int]) -> None:
        """`stops` are its first frame and its keypoints."""
        goal = (demo.task, demo.variation, frozenset(demo.descriptions)) if self._by_goal else None
        steps, poses = steps_of(demo, stops), np.array([demo.action(frame) for frame in stops])
        seen = {}
        images = in_order(partial(images_of, demo, step.frame) for step in steps)
        for step, following, own in zip(steps, steps[1:] + steps[-1:], images, strict=True):
            time = stops.index(step.frame)
            history = poses[np.arange(time + 1 - self._timesteps, time).clip(min=0)]
            sketch = sketch_of(own)
            summary = Summary(step.pose, step.target, following.target, history, step.memory, sketch)
            seen[step.frame] = _Seen(demo.path, step, summary)
            group = goal, time if self._timed else None, frozenset(demo.cameras)
            self._groups[group].append(seen[step.frame])
        if not self._timed:
            self._within += [(seen[one.frame], seen[other.frame]) for one, other in look_alikes(demo, steps)]

    def problems(self, open_demo: Callable[[Path], Demo], memory_size: int | None = None) -> list[Problem]:
        """At most one for each cause. By default, the policy has the memory that a run would give it."""
        needed = [memory_needed(one.step, other.step) for one, other in self._within]
        if memory_size is None:
            memory_size = max(needed, default=0)
        found: dict[Cause, list[_Pair]] = defaultdict(list)
        for (one, other), size in zip(self._within, needed, strict=True):
            if not pasts_differ(one.summary, other.summary, memory_size):
                found[Cause.no_memory if size else Cause.look_alike].append((one, other))
        # Two demos of one scene would show each of those problems a second time.
        reported = {each for pairs in found.values() for pair in pairs for each in pair}
        for pair in _alike(self._forks(memory_size, reported), open_demo):
            found[Cause.contradiction].append(pair)
        return [_problem(cause, pairs) for cause, pairs in found.items()]

    def _forks(self, memory_size: int, left_out: set[_Seen]) -> list[_Pair]:
        """The most similar first."""
        distances: dict[_Pair, float] = {}
        for group in self._groups.values():
            if kept := [each for each in group if each not in left_out]:
                found = forks([each.summary for each in kept], [each.path for each in kept], memory_size)
                distances |= {(kept[i], kept[j]): distance for (i, j), distance in found.items()}
        return sorted(distances, key=distances.__getitem__)


def _alike(pairs: Sequence[_Pair], open_demo: Callable[[Path], Demo]) -> Iterator[_Pair]:
    opened, unlike = lru_cache(_MOST_OPEN)(open_demo), 0
    for one, other in pairs:
        first, second = opened(one.path), opened(other.path)
        shapes = [camera.image_shape for demo in (first, second) for camera in demo.recordings.values()]
        side = int(np.clip(np.min(shapes), SIDE, _FINEST_SIDE))
        if images_alike(images_of(first, one.step.frame, side), images_of(second, other.step.frame, side)):
            yield one, other
        elif (unlike := unlike + 1) == _MOST_UNLIKE:
            return


def _problem(cause: Cause, pairs: Sequence[_Pair]) -> Problem:
    (one, other), *more = pairs
    episodes = tuple(dict.fromkeys(str(each.path) for pair in pairs for each in pair))
    root = commonpath([Path(episode).absolute().parent for episode in episodes])

    def name(seen: _Seen) -> str:
        return f"frame {seen.step.frame} of {seen.path.absolute().relative_to(root)}"

    evidence = (
        f"In {name(one)} and {name(other)} the scene and the hand look the same, but the next keypoints "
        f"{_difference(Action.of(one.step.target), Action.of(other.step.target))}."
    )
    if more:
        others = [f"{name(first)} with {name(second)}" for first, second in more]
        evidence += f" Other such pairs: {listed(others, _MOST_LISTED)}."
    evidence += " The policy cannot know which is due, and may pick the wrong one."
    return Problem(cause, evidence, "possible", episodes=episodes)


def _difference(one: Action, other: Action) -> str:
    if (metres := math.dist(one.position, other.position)) >= APART:
        return f"are {100 * metres:.0f} cm apart: {shown(one.position)} and {shown(other.position)}"
    if one.opens != other.opens:
        return "differ in whether the gripper is open"
    return f"are turned {np.degrees(angle_between(one.quat_xyzw, other.quat_xyzw)):.0f} degrees apart"
