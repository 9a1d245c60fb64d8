"""A task's scenes under perturbations. Each factor's random draws depend only on the scene's seed."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import DISTURBANCES, FACTORS, VISUAL_FACTORS, Condition
from armkit.envs.protocol import StepResult, checked_action
from armkit.envs.simulator.env import MujocoEnv
from armkit.envs.simulator.perturbed.visual import CLUTTER, PerturbedRenderer, add_clutter, object_geoms
from armkit.envs.simulator.world import ARM
from armkit.envs.task import Task
from armkit.helpers.camera import FloatArray
from armkit.helpers.observation import Observation
from armkit.helpers.seeds import child_seed
from armkit.helpers.spaces import Action, Pose

_MISS, _MISSES_TRIED = (0.04, 0.05), 24
_JOINTED_NUDGE, _LOOSE_NUDGE = 0.002, 0.015
"""Metres by which a miss may move a jointed part, such as a button, and a loose body."""
_SLIP_HEIGHT = 0.008
_SLOWER = 8
"""An object that is about to slip is lifted this many times slower, so that it is let go within 2 cm."""
_PROBED_SCENES = 3


class PerturbedEnv(MujocoEnv):
    _EXTRA_BODIES = CLUTTER
    _RENDERER = PerturbedRenderer

    def __init__(self, config: EnvConfig, task: Task, condition: Condition) -> None:
        super().__init__(config, task)
        self._condition, self._seed = condition, 0
        self._pending: set[str] = set()
        model, geoms = self.world.model, object_geoms(self.world)
        freedoms = model.body_dofnum[model.body_weldid[model.geom_bodyid]]
        self._movable = geoms[freedoms[geoms] > 0]
        self._nudges = np.where(freedoms[self._movable] == 6, _LOOSE_NUDGE, _JOINTED_NUDGE)
        self._springs = model.jnt_qposadr[model.jnt_stiffness > 0]
        self._loose = [model.body(index).name for index in np.flatnonzero(model.body_dofnum == 6)]
        self._heights: dict[str, float] = {}

    @property
    def disturbed(self) -> bool:
        """Whether every miss or slip of the condition has happened. None does unless something is grasped."""
        return not self._pending

    def reset(self, *, seed: int) -> Observation:
        self._seed, self._pending = seed, set(self._condition) & set(DISTURBANCES)
        return super().reset(seed=seed)

    def step(self, action: FloatArray) -> StepResult:
        action = checked_action(action)
        if self._running and "miss" in self._pending and (missed := self._missed(action)) is not None:
            self._pending.remove("miss")
            action = missed
        return super().step(action)

    def _arrange(self, seed: int) -> None:
        super()._arrange(seed)
        self._heights = {body: self.world.position(body)[2] for body in self._loose}
        for index, renderer in enumerate([*self.renderers.values(), self._video]):
            assert isinstance(renderer, PerturbedRenderer)
            if "light" in self._condition:
                renderer.relight(self._rng("light"))
            if "table" in self._condition:
                renderer.retexture(self._rng("table"))
            if "depth" in self._condition:
                renderer.add_depth_noise(self._rng("depth", index))
            if "camera" in self._condition:
                renderer.move(self._rng("camera"), self._rng("camera", index))
        if "clutter" in self._condition:
            add_clutter(self.world, Pose.of(self.expert_actions()).position, self._rng("clutter"))

    def _rng(self, factor: str, *key: int) -> np.random.Generator:
        return np.random.default_rng(child_seed(self._seed, "perturbation", FACTORS.index(factor), *key))

    def _missed(self, action: FloatArray) -> FloatArray | None:
        """If the action would grasp or press, one beside or above it that neither grasps nor disturbs."""
        if Action.of(action).opens or self._dry_run(action) != "touches":
            return None
        rng = self._rng("miss")
        for _ in range(_MISSES_TRIED):
            angle, upward = rng.uniform(0, 2 * np.pi), rng.random() < 1 / 3
            direction = np.array((0, 0, 1) if upward else (np.cos(angle), np.sin(angle), 0))
            missed = action.copy()
            Pose.of(missed).position[:] += rng.uniform(*_MISS) * direction
            if self._dry_run(missed) == "clear":
                return missed
        return None

    def _dry_run(self, action: FloatArray) -> Literal["invalid", "touches", "disturbs", "clear"]:
        """What the action would do to the task's movable parts. It is tried in a copy of the world."""
        if (path := self._plan(action, self.workspace, speed=1.0)) is None:
            return "invalid"
        world, real = self.world, self.world.data
        world.data = copy.copy(real)
        try:
            periods = super().carry_out(path, gripper_open=Action.of(action).opens)
            # A part on a spring may be pressed on the way, and be back in its place by the end.
            sprung = [np.abs(world.data.qpos - real.qpos)[self._springs].max(initial=0) for _ in periods]
            if world.finger_touches(self._movable):
                return "touches"
            moved = np.linalg.norm(world.data.geom_xpos - real.geom_xpos, axis=1)[self._movable]
            return "clear" if (moved < self._nudges).all() and max(sprung) < _JOINTED_NUDGE else "disturbs"
        finally:
            world.data = real

    def carry_out(self, path: FloatArray, *, gripper_open: bool) -> Iterator[None]:
        """In a slip the fingers give way, the arm goes on, and they close again where it stops."""
        world = self.world
        if "slip" in self._pending and (held := next(filter(world.holding, self._loose), None)):
            world.relax()
            knots = np.vstack([world.data.qpos[ARM], path])
            for period in range(len(path) * _SLOWER):
                index, part = divmod(period, _SLOWER)
                world.advance(knots[index] + (knots[index + 1] - knots[index]) * (part + 1) / _SLOWER)
                yield
                if world.position(held)[2] - self._heights[held] > _SLIP_HEIGHT:
                    self._pending.remove("slip")
                    world.command_gripper(True)
                    yield from self._settle()
                    break
            path = path[index:]
        yield from super().carry_out(path, gripper_open=gripper_open)


def factors_of(config: EnvConfig, task: Task) -> list[str]:
    """All the visual factors, and a miss or a slip if it can happen to the task's expert."""
    found = list(VISUAL_FACTORS)
    for disturbance in DISTURBANCES:
        env = PerturbedEnv(replace(config, camera_resolution=(8, 8)), task, (disturbance,))
        for seed in range(_PROBED_SCENES):
            env.reset(seed=seed)
            for action in env.expert_actions():
                if env.step(action).terminated:
                    break
            if env.disturbed:
                found.append(disturbance)
                break
    return found
