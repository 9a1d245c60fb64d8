"""A task in the embedded simulator, stepped one pose at a time."""

import traceback
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from armkit.envs.backends import Demonstration
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import (
    FrameSink,
    StepResult,
    checked_action,
    checked_flag,
    normalised_action,
    sparse_reward,
    why_no_pose,
)
from armkit.envs.ray_casting import MUJOCO_VERSION
from armkit.envs.simulator.cameras import MOUNTS, NEAR, Renderer
from armkit.envs.simulator.motion import Kinematics, plan
from armkit.envs.simulator.scene import SIMULATOR, TABLE_HEIGHT
from armkit.envs.simulator.world import ARM, World
from armkit.envs.task import Task
from armkit.envs.tasks import find_task, variations_of
from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.layout import DemoOrigin
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.observation import Observation, camera_elements
from armkit.helpers.seeds import child_seed
from armkit.helpers.spaces import ACTION_SIZE, Action, Pose

VIDEO_RESOLUTION = (256, 256)
_OLDEST_MUJOCO = (4, 2)
_EXPERT_SPEED = 0.5
_NO_JOINTS = "no joint angles give that pose"
_REST_SPEED = 0.02
"""In radians or metres a second, for every joint and loose body."""
_LONGEST_WAIT = 12
"""Control periods: long enough for the fingers to close and for a dropped object to land."""


class MujocoEnv:
    _EXTRA_BODIES = ""
    _RENDERER = Renderer
    can_coexist = True

    def __init__(self, config: EnvConfig, task: Task | None = None) -> None:
        if MUJOCO_VERSION < _OLDEST_MUJOCO:
            raise ArmkitError(
                f"The embedded simulator needs MuJoCo 4.2 or later, and this is {mujoco.__version__}. Use "
                "the environment of `make setup`; those of Meta-World and robosuite run only their backends."
            )
        for name in config.cameras:
            if name not in MOUNTS:
                raise unknown_choice("camera", name, MOUNTS)
        self._base_task = self.task = task or find_task(config.task)
        self.variation = 0 if config.variation in (None, "all") else int(config.variation)
        if self.variation >= 1:
            if self.variation > (last := self.variation_count() - 1):
                there = f"rlbench.variation 0 to {last}" if last else "only rlbench.variation=0"
                raise ArmkitError(f"{self.task.name} has {there}, not {self.variation}.")
            self.task = variations_of(self.task)[self.variation]
        self.goal: str | None = None
        """One of the task's sentences, for the episode that is running."""
        try:
            self.world = World(self.task.bodies + self._EXTRA_BODIES)
        except ValueError as error:
            raise ArmkitError(f"Fix the bodies of task '{config.task}'. MuJoCo says: {error}") from None
        self._kinematics = Kinematics(self.world.model, locks_elbow=getattr(self.task, "locks_elbow", False))
        self.renderers = {
            name: self._RENDERER(self.world, MOUNTS[name], config.camera_resolution)
            for name in config.cameras
        }
        self._video = self._RENDERER(self.world, MOUNTS["front"], VIDEO_RESOLUTION)
        self._sink: FrameSink | None = None
        self.workspace = _workspace(config.scene_bounds)
        self._running = False
        self.expert_failure = ""
        """Why `demonstrate` last gave None."""

    def reset(self, *, seed: int) -> Observation:
        if seed < 0:
            raise ArmkitError(f"A scene's seed must be 0 or more, not {seed}.")
        self._arrange(seed)
        if sentences := self.task.descriptions:
            rng = np.random.default_rng(child_seed(seed, "sentence"))
            self.goal = sentences[int(rng.integers(len(sentences)))]
        self._running = True
        self._send_video_frame()
        return self.observe()

    def reset_to_demo(self, demo: Demo) -> Observation:
        origin, task = demo.origin, self.task
        if origin is None or origin != DemoOrigin(SIMULATOR, task.name, task.version, origin.seed):
            raise ArmkitError(
                f"{demo.path} was not recorded in version {task.version} of the embedded {task.name}, so "
                "its scene cannot be set up. Record it with `armkit demos generate`."
            )
        if demo.variation != self.variation:
            raise ArmkitError(
                f"{demo.path} shows variation {demo.variation}, and the scenes are of variation "
                f"{self.variation}. Set rlbench.variation={demo.variation}."
            )
        return self.reset(seed=origin.seed)

    def step(self, action: FloatArray) -> StepResult:
        action = checked_action(action)
        if not self._running:
            raise ArmkitError("No episode is running. Call reset() first, and again after an episode ends.")
        path = self._plan(action, self.workspace, speed=1.0)
        success = False
        if path is not None:
            for _ in self.carry_out(path, gripper_open=Action.of(action).opens):
                self._send_video_frame()
                if success := self.succeeded():
                    break
        self._running = path is not None and not success
        return StepResult(
            observation=self.observe(),
            reward=sparse_reward(success),
            success=success,
            terminated=not self._running,
            invalid=path is None,
            invalid_reason=why_no_pose(action, self.workspace) or _NO_JOINTS if path is None else None,
        )

    def demonstrate(self, *, seed: int) -> Demonstration | None:
        """The scripted expert's frames at 20 Hz in the scene that the seed names, or None if it failed.

        As in RLBench, the pause at a waypoint and the gripper's motion there take a single frame. The expert
        keeps to the default bounds, so that a task's demos do not depend on how far a policy may reach.
        """
        frames = [self.reset(seed=seed)]
        self._running = False
        workspace, ever_succeeded = _workspace(EnvConfig.scene_bounds), False
        for index, waypoint in enumerate(self.expert_actions()):
            if (path := self._plan(waypoint, workspace, speed=_EXPERT_SPEED)) is None:
                self.expert_failure = f"Waypoint {index} {_why_invalid(waypoint, workspace)}"
                return None
            for period, _ in enumerate(self.carry_out(path, gripper_open=Action.of(waypoint).opens)):
                self._send_video_frame()
                if period < len(path):
                    frames.append(self.observe())
            frames.append(self.observe())
            ever_succeeded |= self.succeeded()
        if not self.succeeded():
            self.expert_failure = (
                "`success` was true at one waypoint, and no longer at the last. Drop the later waypoints."
                if ever_succeeded
                else "It went through all its waypoints, and `success` was still false. Make the two agree."
            )
            return None
        return Demonstration(
            frames=frames,
            clip_planes={name: (NEAR, MOUNTS[name].far) for name in self.renderers},
            descriptions=self.task.descriptions,
            variation=self.variation,
            task_version=self.task.version,
        )

    def succeeded(self) -> bool:
        return checked_flag(self._call_task("success"), f"`success` of task '{self.task.name}' must return")

    def observe(self) -> Observation:
        observation = self.world.proprioception()
        for name, renderer in self.renderers.items():
            observation |= camera_elements(name, *renderer.render())
        return observation

    def video_frame(self) -> NDArray[np.uint8]:
        return self._video.render()[0]

    def record(self, sink: FrameSink | None) -> None:
        self._sink = sink

    def close(self) -> None:
        self._sink = None
        self._running = False

    def variation_count(self) -> int:
        return len(variations_of(self._base_task))

    def _arrange(self, seed: int) -> None:
        self.world.reset()
        self._call_task("arrange", np.random.default_rng(seed))

    def _call_task(self, method: str, *arguments: object) -> Any:
        try:
            answer = getattr(self.task, method)(self.world, *arguments)
            return list(answer) if isinstance(answer, Iterator) else answer
        except ArmkitError:
            raise
        except Exception as error:
            # The first frame is this one, and the next the task's own, unless the call itself was refused.
            _, *own = traceback.extract_tb(error.__traceback__)
            where = f" at {own[0].filename}, line {own[0].lineno}" if own else ""
            raise ArmkitError(
                f"`{method}` of task '{self.task.name}' failed{where}: {type(error).__name__}: {error}"
            ) from error

    def expert_actions(self) -> list[FloatArray]:
        waypoints, whose = self._call_task("waypoints"), f"`waypoints` of task '{self.task.name}'"
        if not isinstance(waypoints, list | tuple | np.ndarray) or len(waypoints) == 0:
            raise ArmkitError(f"{whose} must return a list of one action or more, not {waypoints!r}.")
        for index, waypoint in enumerate(waypoints):
            if (shape := np.asarray(waypoint, object).shape) != (ACTION_SIZE,):
                raise ArmkitError(
                    f"{whose} gave shape {shape} as waypoint {index}. An action is x y z, qx qy qz qw, "
                    f"gripper open: shape ({ACTION_SIZE},), as `pointing_down` makes it."
                )
        return list(map(checked_action, waypoints))

    def _plan(self, action: FloatArray, workspace: FloatArray, *, speed: float) -> FloatArray | None:
        if why_no_pose(action, workspace):
            return None
        joints = self.world.data.qpos[ARM].copy()
        return plan(self._kinematics, joints, normalised_action(action), speed=speed)

    def carry_out(self, path: FloatArray, *, gripper_open: bool) -> Iterator[None]:
        """Move, come to rest, then work the gripper; yields after every control period."""
        self.world.relax()
        for joints in path:
            self.world.advance(joints)
            yield
        yield from self._settle()
        if gripper_open != self.world.gripper_open:
            self.world.command_gripper(gripper_open)
            yield from self._settle()

    def _settle(self) -> Iterator[None]:
        for _ in range(_LONGEST_WAIT):
            self.world.advance()
            yield
            if np.abs(self.world.data.qvel).max() < _REST_SPEED:
                return

    def _send_video_frame(self) -> None:
        if self._sink is not None:
            self._sink(self.video_frame())


def _why_invalid(action: FloatArray, workspace: FloatArray) -> str:
    position, (low, high) = Pose.of(action).position, workspace
    if not np.isfinite(action).all():
        return f"is not finite: {action.tolist()}."
    shown = position.round(3).tolist()
    if np.any(position < low) or np.any(position > high):
        under = f" The table is at z = TABLE_HEIGHT, {TABLE_HEIGHT}." if position[2] < low[2] else ""
        return f"is at {shown}, outside the workspace from {low.tolist()} to {high.tolist()}.{under}"
    if why_no_pose(action, workspace):
        return "has a quaternion of length 0. `pointing_down` and `pointing` make valid ones."
    return f"is a pose at {shown} that the arm cannot reach. Bring it nearer, or turn the gripper less."


def _workspace(scene_bounds: tuple[float, ...]) -> FloatArray:
    """The least and greatest position that an action may name: the scene's bounds, above the table."""
    workspace = np.reshape(scene_bounds, (2, 3)).astype(np.float64)
    workspace[0, 2] = max(workspace[0, 2], TABLE_HEIGHT)
    return workspace
