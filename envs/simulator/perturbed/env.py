"""A task's own scenes under some factors. A factor's draws depend on the scene alone, not on the others."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import FACTORS, MISHAPS, SIGHTS, Condition
from armkit.envs.protocol import StepResult, checked_action
from armkit.envs.simulator.env import MujocoEnv
from armkit.envs.simulator.perturbed.sights import CLUTTER, PerturbedRenderer, add_clutter, object_geoms
from armkit.envs.simulator.world import ARM
from armkit.envs.task import Task
from armkit.helpers.camera import FloatArray
from armkit.helpers.observation import Observation
from armkit.helpers.seeds import child_seed

_MISS, _MISSES_TRIED = (0.04, 0.05), 24
_NUDGE = np.array([0.002, 0.015])
"""Metres by which a miss may move a jointed part, such as a button, and a loose body."""
_SLIP_HEIGHT = 0.008
_SLOWER = 8
"""An object that is about to slip is lifted so much slower, and so is let go within 2 cm."""
_PROBED_SCENES = 3


class PerturbedEnv(MujocoEnv):
    _EXTRA_BODIES = CLUTTER
    _RENDERER = PerturbedRenderer

    def __init__(self, config: EnvConfig, task: Task, condition: Condition) -> None:
        super().__init__(config, task)
        self._condition, self._seed = condition, 0
        self._pending: set[str] = set()
        model, geoms = self.world.model, object_geoms(self.world)
        self._movable = geoms[model.body_dofnum[model.body_weldid[model.geom_bodyid[geoms]]] > 0]
        self._loose = [model.body(index).name for index in np.flatnonzero(model.body_dofnum == 6)]
        self._heights: dict[str, float] = {}

    @property
    def disturbed(self) -> bool:
        """Whether this episode has had all its mishaps. A policy that never gets hold of a thing has none."""
        return not self._pending

    def reset(self, *, seed: int) -> Observation:
        self._seed, self._pending = seed, set(self._condition) & set(MISHAPS)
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
        for index, renderer in enumerate([*self._renderers.values(), self._video]):
            assert isinstance(renderer, PerturbedRenderer)
            if "light" in self._condition:
                renderer.relight(self._rng("light"))
            if "table" in self._condition:
                renderer.resurface(self._rng("table"))
            if "depth" in self._condition:
                renderer.roughen(self._rng("depth", index))
            if "camera" in self._condition:
                renderer.move(self._rng("camera"), self._rng("camera", index))
        if "clutter" in self._condition:
            add_clutter(self.world, np.array(self._waypoints())[:, :3], self._rng("clutter"))

    def _rng(self, factor: str, *key: int) -> np.random.Generator:
        return np.random.default_rng(child_seed(self._seed, "perturbation", FACTORS.index(factor), *key))

    def _missed(self, action: FloatArray) -> FloatArray | None:
        """If the action would grasp or press, one beside or above it that gets nothing and spoils nothing."""
        with self._rehearsal(action) as valid:
            if not (valid and action[7] <= 0.5 and self.world.finger_touches(self._movable)):
                return None
        model, rng, before = self.world.model, self._rng("miss"), self.world.data.geom_xpos.copy()
        is_loose = model.body_dofnum[model.body_weldid[model.geom_bodyid[self._movable]]] == 6
        for _ in range(_MISSES_TRIED):
            angle, upward = rng.uniform(0, 2 * np.pi), rng.random() < 1 / 3
            missed = action.copy()
            missed[:3] += rng.uniform(*_MISS) * np.array(
                (0, 0, 1) if upward else (np.cos(angle), np.sin(angle), 0)
            )
            with self._rehearsal(missed) as valid:
                moved = np.linalg.norm(self.world.data.geom_xpos - before, axis=1)[self._movable]
                if (
                    valid
                    and not self.world.finger_touches(self._movable)
                    and (moved < _NUDGE[is_loose.astype(int)]).all()
                ):
                    return missed
        return None

    @contextmanager
    def _rehearsal(self, action: FloatArray) -> Iterator[bool]:
        """The world as the action would leave it, and whether the action is valid."""
        real = self.world.data
        self.world.data = copy.copy(real)
        try:
            path = self._plan(action, self.workspace, speed=1.0)
            for _ in () if path is None else super()._carry_out(path, gripper_open=action[7] > 0.5):
                pass
            yield path is not None
        finally:
            self.world.data = real

    def _held(self) -> str | None:
        return next(filter(self.world.holding, self._loose), None)

    def _carry_out(self, path: FloatArray, *, gripper_open: bool) -> Iterator[None]:
        """In a slip the fingers give way, the arm goes on, and they close again where it stops."""
        world = self.world
        if "slip" in self._pending and (held := self._held()):
            world._relax()
            knots = np.vstack([world.data.qpos[ARM], path])
            for period in range(len(path) * _SLOWER):
                index, part = divmod(period, _SLOWER)
                world._advance(knots[index] + (knots[index + 1] - knots[index]) * (part + 1) / _SLOWER)
                yield
                if world.position(held)[2] - self._heights[held] > _SLIP_HEIGHT:
                    self._pending.remove("slip")
                    world._command_gripper(True)
                    yield from self._settle()
                    break
            path = path[index:]
        yield from super()._carry_out(path, gripper_open=gripper_open)


def factors_of(config: EnvConfig, task: Task) -> list[str]:
    """A task has the mishaps that befall its own expert."""
    found = list(SIGHTS)
    for mishap in MISHAPS:
        env = PerturbedEnv(replace(config, camera_resolution=(8, 8)), task, (mishap,))
        for seed in range(_PROBED_SCENES):
            env.reset(seed=seed)
            for action in env._waypoints():
                if env.step(action).terminated:
                    break
            if env.disturbed:
                found.append(mishap)
                break
    return found
