"""One of RLBench's tasks in CoppeliaSim, stepped one pose at a time."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from armkit.envs.backends import Demonstration
from armkit.envs.config import RLBENCH_CAMERAS, EnvConfig
from armkit.envs.coppelia import SIMULATOR
from armkit.envs.coppelia.preflight import require_coppelia
from armkit.envs.coppelia.session import Session, clip_planes, convert, find_task_class
from armkit.envs.protocol import (
    FrameSink,
    StepResult,
    checked_action,
    normalised_action,
    sparse_reward,
    why_no_pose,
)
from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.layout import TRAJECTORY_FILE
from armkit.helpers.demos.reading import Demo
from armkit.helpers.demos.trajectory import Trajectory
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.observation import Observation


class CoppeliaEnv:
    """Making one checks the install and the settings. CoppeliaSim itself starts with the first episode."""

    def __init__(self, config: EnvConfig) -> None:
        self.fork = require_coppelia()
        for name in config.cameras:
            if name not in RLBENCH_CAMERAS:
                raise unknown_choice("camera", name, RLBENCH_CAMERAS)
        find_task_class(config.task)
        self._config = config
        self._workspace = np.reshape(config.scene_bounds, (2, 3))
        self._session = Session(config, self.fork)
        self._randomness = SceneRandomness(0)
        self._sink: FrameSink | None = None
        self._running = False
        self.goal: str | None = None
        """The first of RLBench's descriptions of the episode."""

    def reset(self, *, seed: int) -> Observation:
        return self._start(seed, self._variation(seed))

    def reset_to_demo(self, demo: Demo) -> Observation:
        if demo.origin is None:
            return self._start(0, demo.variation, stored_scene(demo))
        if (demo.origin.simulator, demo.origin.task) != (SIMULATOR, self._config.task):
            raise ArmkitError(
                f"{demo.path} shows {demo.origin.task} in {demo.origin.simulator}. "
                f"Give a demo of {self._config.task} that was recorded in CoppeliaSim."
            )
        return self._start(demo.origin.seed, demo.variation)

    def step(self, action: FloatArray) -> StepResult:
        action = checked_action(action)
        if not self._running:
            raise ArmkitError("No episode is running. Call reset() first, and again after an episode ends.")
        session, refusal = self._session.started(), why_no_pose(action, self._workspace)
        with self._randomness.applied():
            moved = None if refusal else session.move(normalised_action(action), self._send_video_frame)
        seen, success, ended = moved or (session.observe(), False, True)
        self._running = not ended
        self._send_video_frame()
        return StepResult(
            observation=self._convert(seen),
            reward=sparse_reward(success),
            success=success,
            terminated=bool(ended),
            invalid=moved is None,
            invalid_reason=None if moved else refusal or "RLBench found no path",
        )

    def demonstrate(self, *, seed: int) -> Demonstration | None:
        """RLBench's scripted expert in the scene that the seed names, or None if it failed."""
        session, variation = self._session.started(), self._variation(seed)
        session.choose_variation(variation)
        self._running = False
        with SceneRandomness(seed).applied():
            frames = session.demonstrate()
            if frames is None:
                return None
            # RLBench gives the descriptions only at a reset.
            descriptions, _ = session.reset()
        return Demonstration(
            frames=[self._first_frame(frames[0]), *map(self._convert, frames[1:])],
            clip_planes={name: clip_planes(frames[0], name) for name in self._config.cameras},
            variation=variation,
            descriptions=descriptions,
        )

    def record(self, sink: FrameSink | None) -> None:
        self._sink = sink

    def close(self) -> None:
        self._sink, self._running = None, False
        self._session.close()

    def switch_to(self, config: EnvConfig) -> bool:
        """Starting CoppeliaSim again takes far longer than loading a task."""
        self._config, self._running = config, False
        self._session.switch_to(config)
        return True

    def variation_count(self) -> int:
        return self._session.started().variations

    def _variation(self, seed: int) -> int:
        if seed < 0:
            raise ArmkitError(f"A scene's seed must be 0 or more, not {seed}.")
        if self._config.variation == "all":
            return int(np.random.default_rng(seed).integers(self.variation_count()))
        return self._config.variation or 0

    def _start(self, seed: int, variation: int, scene: object = None) -> Observation:
        session = self._session.started()
        session.choose_variation(variation)
        self._running, self._randomness = False, SceneRandomness(seed)
        with self._randomness.applied():
            descriptions, seen = session.reset(scene)
        self.goal = next(iter(descriptions), None)
        observation, self._running = self._first_frame(seen), True
        self._send_video_frame()
        return observation

    def _first_frame(self, seen: Any) -> Observation:
        observation = self._convert(seen)
        if is_blank(observation, self._config.cameras):
            raise ArmkitError(
                "CoppeliaSim's cameras give only black frames, so it has no OpenGL on DISPLAY "
                f"{os.environ.get('DISPLAY')}. Run `apt install xvfb libgl1 libgl1-mesa-dri`, "
                "and unset DISPLAY and QT_QPA_PLATFORM to render in software."
            )
        return observation

    def _convert(self, seen: Any) -> Observation:
        return convert(seen, self._config.cameras)

    def _send_video_frame(self) -> None:
        if self._sink is not None:
            self._sink(self._session.video_frame())


class SceneRandomness:
    """An episode's own state of the global generators, so that it and the caller never disturb each other.

    RLBench takes no seed: it draws its scenes from the global generators of NumPy and Python.
    """

    def __init__(self, seed: int) -> None:
        self._numpy = np.random.RandomState(np.random.MT19937(seed)).get_state()
        self._python = random.Random(int(seed)).getstate()

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        numpy, python = np.random.get_state(), random.getstate()
        np.random.set_state(self._numpy)
        random.setstate(self._python)
        self._numpy, self._python = numpy, python


def is_blank(first_frame: Observation, cameras: tuple[str, ...]) -> bool:
    """With no OpenGL, CoppeliaSim gives black and no error. A real view may be plain, dim or covered."""
    return bool(cameras) and not any(first_frame[f"{name}_rgb"].any() for name in cameras)


def stored_scene(demo: Demo) -> SimpleNamespace:
    """All that either fork's `reset_to_demo` reads of a demo, whichever of them recorded it."""
    trajectory = Trajectory(demo.path / TRAJECTORY_FILE)
    state = trajectory.random_state()
    return SimpleNamespace(
        restore_state=lambda: np.random.set_state(state),
        num_reset_attempts=trajectory.reset_attempts(),
        _observations=[SimpleNamespace(misc={"variation_index": demo.variation})],
    )
