"""Demos to transitions: keypoint actions, pixel targets and augmented starts."""

from __future__ import annotations

import logging
import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import pixel_target
from armkit.helpers.demos.keypoints import KeypointConfig, distinct_starts, keypoint_discovery, with_rule
from armkit.helpers.demos.look_alikes import memories
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.goals import Goals
from armkit.helpers.observation import SUCCESS_REWARD, Observation, ObservationSpec, low_dim_state
from armkit.helpers.scene import BOUNDS_MARGIN
from armkit.helpers.spaces import Action
from armkit.replay.footprint import format_bytes
from armkit.replay.layout import Episode

if TYPE_CHECKING:
    from armkit.replay.buffers import UniformReplayBuffer

_ARRIVED_METRES, _ARRIVED_FRACTION, _ARRIVED_RADIANS = 0.03, 0.35, 0.3
"""Within this distance, this fraction of the move and this angle, a start counts as at its keypoint."""
_WHOLE_PER_START = 4
"""Under the `path` rule, the transitions that start at keypoints for each that starts between them."""
_DEFAULT_KEYPOINTS = KeypointConfig()

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DemoSummary:
    transitions: int
    out_of_view: int
    """Transitions whose target some camera does not see, so that its pixel was moved to the border."""
    demo_steps: int
    """The most actions that any demo takes."""
    action_min: tuple[float, ...]
    action_max: tuple[float, ...]
    """The bounds for an agent: the keypoints' extreme positions, each moved outwards by 20% of its size."""


@dataclass(frozen=True)
class _Route:
    """A demo's keypoints, and the frames of each episode that is made of it."""

    demo: Demo
    keypoints: list[int]
    starts: Sequence[int]
    look_ahead: bool
    is_path: bool

    @cached_property
    def episodes(self) -> list[list[int]]:
        """A path has many keypoints. If every start led to its end, its first steps would be rare."""
        whole, *later = ([start, *self.keypoints[self.step(start) :]] for start in self.starts)
        if not (self.is_path and later):
            return [whole, *later]
        repeats = math.ceil(_WHOLE_PER_START * len(self.starts) / len(self.keypoints))
        return [whole] * repeats + [episode[:2] for episode in later]

    @property
    def frames(self) -> set[int]:
        return {frame for episode in self.episodes for frame in episode}

    @cached_property
    def actions(self) -> dict[int, NDArray[np.float32]]:
        return {frame: self.demo.action(frame) for frame in self.keypoints}

    def step(self, frame: int) -> int:
        """Keypoints already passed, which in a rollout would be the actions already taken."""
        passed = bisect_right(self.keypoints, frame)
        stops = [self.starts[0], *self.keypoints]
        if not self.look_ahead or frame in stops or passed + 1 >= len(self.keypoints):
            return passed
        frames = stops[passed], frame, self.keypoints[passed]
        before, here, target = (Action.of(self.demo.action(each)) for each in frames)
        reach = min(_ARRIVED_METRES, _ARRIVED_FRACTION * math.dist(before.position, target.position))
        near = math.dist(here.position, target.position) < reach
        aligned = abs(here.quat_xyzw @ target.quat_xyzw) > math.cos(_ARRIVED_RADIANS / 2)
        return passed + 1 if near and aligned and here.gripper == target.gripper else passed

    def pixel(self, frame: int, camera: str, spec: ObservationSpec) -> tuple[NDArray[np.int32], bool]:
        target = self.keypoints[min(self.step(frame), len(self.keypoints) - 1)]
        position = Action.of(self.actions[target]).position
        return pixel_target(position, self.demo.calibration(camera, frame), spec.image_shape)

    def observation(self, frame: int, spec: ObservationSpec) -> Observation:
        seen = self.demo.without_clouds(frame)
        pixels = {f"{camera}_pixel_coord": self.pixel(frame, camera, spec)[0] for camera in spec.cameras}
        return {**seen, **pixels, "low_dim_state": low_dim_state(seen, self.step(frame), spec)}

    def observations(self, spec: ObservationSpec) -> dict[int, Observation]:
        """A frame between keypoints has the memory of the stop whose label it has."""
        observations = {frame: self.observation(frame, spec) for frame in self.frames}
        if spec.memory_size:
            at_stops = memories(self.demo, [self.starts[0], *self.keypoints], spec.memory_size)
            for frame, observation in observations.items():
                observation["memory"] = at_stops[self.step(frame)]
        return observations


def fill_replay(
    replay: UniformReplayBuffer,
    demos: Sequence[Demo],
    spec: ObservationSpec,
    *,
    keypoints: KeypointConfig = _DEFAULT_KEYPOINTS,
    augmentation: bool = True,
    every_n: int = 10,
    look_ahead: bool = False,
    goals: Goals | None = None,
) -> DemoSummary:
    """Add an episode through each demo's keypoints from frame 0 and, if augmented, every nth frame.

    Under the `path` rule, the episode from frame 0 is repeated, and each other times out after one step.
    With `look_ahead`, a start that has almost reached a keypoint goes on to the one after it. A policy with
    no time input needs that, or it learns to stay where it is whenever it lands a little short.
    """
    routes = _routes(demos, spec, keypoints, augmentation, every_n, look_ahead)
    summary = _summarise(routes, spec)
    frames = sum(len(route.frames) for route in routes)
    replay.footprint.check(frames)
    size = format_bytes(frames * replay.footprint.observation_bytes)
    log.info("Replay: %d demos give %d transitions in %s", len(demos), summary.transitions, size)
    for route in routes:
        observations = route.observations(spec)
        episodes = []
        for episode, sentence in zip(route.episodes, cycle(route.demo.descriptions if goals else [""])):
            actions = np.stack([route.actions[frame] for frame in episode[1:]])
            rewards = np.zeros(len(actions), np.float32)
            ends = episode[-1] == route.keypoints[-1]
            rewards[-1] = SUCCESS_REWARD if ends else 0
            extras = goals.extras(sentence, len(actions)) if goals else {}
            extras |= {
                "choice": np.zeros((len(actions), spec.choice_size)),
                "duration": np.zeros(len(actions)),
            }
            shown = [observations[frame] for frame in episode]
            episodes.append(Episode(shown, actions, rewards, timeout=not ends, demo=True, extras=extras))
        replay.add_episodes(episodes)
    return summary


def summarise_demos(demos: Sequence[Demo], spec: ObservationSpec, **options: Any) -> DemoSummary:
    """What `fill_replay` would return with these options."""
    return _summarise(_routes(demos, spec, **options), spec)


def _routes(
    demos: Sequence[Demo],
    spec: ObservationSpec,
    keypoints: KeypointConfig,
    augmentation: bool,
    every_n: int,
    look_ahead: bool = False,
) -> list[_Route]:
    if isinstance(demos, Demo):
        raise ArmkitError("fill_replay takes a list of demos, not one. Pass [demo].")
    if not demos:
        raise ArmkitError("There are no demos to learn from. Set rlbench.demos to 1 or more.")
    if every_n < 1:
        raise ArmkitError(f"method.demo_augmentation_every_n must be at least 1, not {every_n}.")
    routes, config = [], with_rule(keypoints, demos)
    for demo in demos:
        if demo.resolution != spec.resolution:
            raise ArmkitError(
                f"{demo.path} was loaded at {demo.resolution}, but the agent sees {spec.resolution}. "
                f"Pass resolution={spec.resolution} to load_demos."
            )
        frames = keypoint_discovery(demo, config)
        starts = distinct_starts(demo, frames[-1] if augmentation else 1, every_n, config)
        routes.append(_Route(demo, frames, starts, look_ahead, config.rule == "path"))
    return routes


def _summarise(routes: Sequence[_Route], spec: ObservationSpec) -> DemoSummary:
    in_view = []
    for route in routes:
        seen = {f: all(route.pixel(f, camera, spec)[1] for camera in spec.cameras) for f in route.frames}
        in_view += [seen[frame] for episode in route.episodes for frame in episode[:-1]]
    positions = Action.of([action for route in routes for action in route.actions.values()]).position
    low, high = positions.min(axis=0), positions.max(axis=0)
    lowest = Action(low - BOUNDS_MARGIN * np.abs(low), quat_xyzw=[-1.0, -1.0, -1.0, 0.0], gripper=[0.0])
    highest = Action(high + BOUNDS_MARGIN * np.abs(high), quat_xyzw=[1.0, 1.0, 1.0, 1.0], gripper=[1.0])
    return DemoSummary(
        transitions=len(in_view),
        out_of_view=in_view.count(False),
        demo_steps=max(len(route.keypoints) for route in routes),
        action_min=tuple(np.concatenate(lowest).tolist()),
        action_max=tuple(np.concatenate(highest).tolist()),
    )
