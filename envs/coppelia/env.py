"""One of RLBench's tasks in CoppeliaSim, stepped one pose at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from armkit.envs.actions import checked_action, unit_pose
from armkit.envs.config import EnvConfig
from armkit.envs.coppelia import SIMULATOR
from armkit.envs.coppelia.observations import clip_planes, convert
from armkit.envs.coppelia.preflight import require_coppelia
from armkit.envs.coppelia.scenes import SceneRandomness, stored_scene
from armkit.envs.coppelia.session import Session, find_task_class
from armkit.envs.protocol import FrameSink, StepResult
from armkit.envs.simulator.cameras import CAMERAS
from armkit.helpers.camera import FloatArray
from armkit.helpers.demo import Demo
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.observation import SUCCESS_REWARD, Observation


@dataclass(frozen=True, kw_only=True)
class Demonstration:
    frames: list[Observation]
    clip_planes: dict[str, tuple[float, float]]
    variation: int
    descriptions: list[str]


class CoppeliaEnv:
    """Making one checks the install and the settings. CoppeliaSim itself starts with the first episode."""

    def __init__(self, config: EnvConfig) -> None:
        self.fork = require_coppelia()
        for name in config.cameras:
            if name not in CAMERAS:
                raise unknown_choice("camera", name, CAMERAS)
        find_task_class(config.task)
        self._config = config
        self._workspace = np.reshape(config.scene_bounds, (2, 3))
        self._started: Session | None = None
        self._randomness = SceneRandomness(0)
        self._sink: FrameSink | None = None
        self._running = False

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
        session, pose = self._session(), unit_pose(action, self._workspace)
        session.after_each_physics_step(self._film)
        try:
            with self._randomness.in_force():
                moved = None if pose is None else session.move(np.append(pose, action[7] > 0.5))
        finally:
            session.after_each_physics_step(None)
        seen, reward, ended = moved or (session.observe(), 0.0, True)
        self._running = not ended
        self._film()
        return StepResult(
            observation=self._convert(seen),
            # A task also ends when one of its rules is broken, and then there is no reward.
            reward=SUCCESS_REWARD if ended and reward > 0 else 0.0,
            terminated=bool(ended),
            invalid=moved is None,
        )

    def demonstrate(self, *, seed: int) -> Demonstration | None:
        """RLBench's scripted expert in the scene that the seed names, or None if it failed."""
        session, variation = self._session(), self._variation(seed)
        session.choose_variation(variation)
        self._running = False
        with SceneRandomness(seed).in_force():
            frames = session.demonstrate()
            if frames is None:
                return None
            # RLBench gives the descriptions only at a reset.
            descriptions, _ = session.reset()
        return Demonstration(
            frames=[self._convert(seen) for seen in frames],
            clip_planes={name: clip_planes(frames[0], name) for name in self._config.cameras},
            variation=variation,
            descriptions=descriptions,
        )

    def record(self, sink: FrameSink | None) -> None:
        self._sink = sink

    def close(self) -> None:
        session, self._started = self._started, None
        self._sink, self._running = None, False
        if session is not None:
            session.close()

    def _session(self) -> Session:
        if self._started is None:
            self._started = Session(self._config, self.fork)
        return self._started

    def _variation(self, seed: int) -> int:
        if seed < 0:
            raise ArmkitError(f"A scene's seed must be 0 or more, not {seed}.")
        if self._config.variation == "all":
            return int(np.random.default_rng(seed).integers(self._session().variations))
        return self._config.variation or 0

    def _start(self, seed: int, variation: int, scene: object = None) -> Observation:
        session = self._session()
        session.choose_variation(variation)
        self._running, self._randomness = False, SceneRandomness(seed)
        with self._randomness.in_force():
            _, seen = session.reset(scene)
        self._running = True
        self._film()
        return self._convert(seen)

    def _convert(self, seen: Any) -> Observation:
        return convert(seen, self._config.cameras)

    def _film(self) -> None:
        if self._sink is not None:
            self._sink(self._session().video_frame())
