"""A Meta-World task, stepped one pose at a time by a servo, and its expert recorded at every control step."""

import warnings
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP
from numpy.typing import NDArray

from armkit import Action, ArmkitError, Demonstration, EnvConfig, Pose, RayCaster, StepResult
from armkit.envs.metaworld.backend import AFTER_SUCCESS

FloatArray = NDArray[np.float64]
Observation = dict[str, NDArray[Any]]

VERSION = 2
"""Raised whenever the camera or what a demo records changes, so that old demos are refused."""
_CAMERA_POSITION = (0.75, 0.075, 0.7)
_UPRIGHT_OPENCV_AXES = np.diag([-1.0, 1.0, -1.0])
"""From MuJoCo's axes, in which `corner2` hangs upside down."""
_FINGERTIPS = np.array([0.045, 0.0, 0.0])
"""In the hand's frame, whose x points along the fingers."""
_HAND_TO_TOOL_WXYZ = np.array([1.0, 0.0, 1.0, 0.0]) / np.sqrt(2)
_OBJECTS = slice(9, None)
"""Of the joints, those after the arm's and the fingers'."""
_STRIDE = 0.01
"""Metres by which an action of 1 moves the point that pulls the hand along."""
_RESTING, _PASSING = (0.5, 4.0), (1.0, 3.0)
"""The servo's gain, and the control steps by which it looks ahead."""
_ARRIVED = 0.002
_NEARLY = 0.003
_COASTING, _FURTHEST_COAST, _COASTED_PART = 3.0, 0.012, 0.2
"""The steps for which a moving hand travels on, and the most of a move, in metres and as a fraction, that
is left to that."""
_STILL = 0.0003
"""Metres in a control step, of the hand or a finger."""
_STALL_STEPS, _FINGER_DELAY = 8, 4
_GRIP = 0.6
"""A fraction of full effort. More shoots a block out of the fingers, and much less drops a heavy nut."""
_WIDEST = 0.1
_FINGER_TRAVEL = 0.04
"""An observation gives the opening as a Panda's fingers would."""
_LONGEST_MOVE, _LONGEST_WAIT = 100, 20
_EXPERT_STEPS = 200
"""An expert that needs more has missed or dropped something, and its episode is not kept as a demo."""
_VIDEO_RESOLUTION, _VIDEO_PERIOD = (256, 256), 4
"""Control steps come at 80 Hz, and video frames at 20."""
_CLIP_PLANES = (0.0, 8.0)


class MetaWorldEnv:
    def __init__(self, task: str, config: EnvConfig) -> None:
        self._task, self._name = task, f"{task.replace('_', '-')}-v3"
        self.goal = task.replace("_", " ")
        (self._camera_name,) = config.cameras
        self._passes_through = config.pass_through
        self._low, self._high = np.reshape(config.scene_bounds, (2, 3))
        self.sim = sim = ALL_V3_ENVIRONMENTS[self._name]()
        # As in its own goal-observable environments, but with a new scene at every reset. Only the expert is
        # shown the state.
        sim._partially_observable = sim._freeze_rand_vec = False
        sim._set_task_called = sim.seeded_rand_vec = True
        del sim.sawyer_observation_space
        self._as_built = {
            key: getattr(sim.model, key).copy() for key in ("body_pos", "body_quat", "site_pos")
        }
        self._intrinsics, self._extrinsics = self._calibration(config.camera_resolution)
        self._camera, self._video = (
            RayCaster(sim.model, sim.data, *self._calibration(size), size)
            for size in (config.camera_resolution, _VIDEO_RESOLUTION)
        )
        self._sink: Callable[[NDArray[np.uint8]], None] | None = None
        self._gripper_open, self._succeeded, self._running = True, False, False
        self._velocity: FloatArray = np.zeros(3)
        """Of the tool, in metres in a control step."""

    def reset(self, *, seed: int) -> Observation:
        sim = self.sim
        # Some tasks place a body relative to where the last episode left it.
        for key, value in self._as_built.items():
            getattr(sim.model, key)[:] = value
        mujoco.mj_resetData(sim.model, sim.data)
        mujoco.mj_forward(sim.model, sim.data)
        sim.np_random = np.random.default_rng(seed)
        sim.reset()
        self._gripper_open, self._succeeded, self._running = True, False, True
        # The markers are stale until the first step, and objects start above the table.
        for _ in range(_LONGEST_WAIT):
            before = sim.data.qpos[_OBJECTS].copy()
            self._control(np.zeros(3))
            if sim.curr_path_length > 1 and abs(sim.data.qpos[_OBJECTS] - before).max(initial=0) < _STILL:
                break
        return self._observe()

    def reset_to_demo(self, demo: Any) -> Observation:
        if (demo.origin.task, demo.origin.task_version) != (self._task, VERSION):
            raise ArmkitError(f"{demo.path} does not show this version of {self._task}. Record it again.")
        return self.reset(seed=demo.origin.seed)

    def step(self, action: NDArray[Any]) -> StepResult:
        """The hand never turns, so the action's rotation is not used."""
        if not self._running:
            raise ArmkitError("No episode is running. Call reset() first, and again after an episode ends.")
        command = Action.of(action)
        target = np.asarray(command.position, np.float64)
        valid = bool(
            np.isfinite(action).all() and (target >= self._low).all() and (target <= self._high).all()
        )
        if valid:
            grips = self._gripper_open != command.opens
            if self._passes_through:
                self._pass(target, coasts=not grips)
            else:
                self._rest_at(target)
            if grips:
                self._gripper_open = not self._gripper_open
                self._wait_for_fingers(target)
        self._running = valid and not self._is_over
        return StepResult(
            observation=self._observe(),
            reward=float(self._succeeded),
            success=self._succeeded,
            terminated=self._succeeded or not valid,
            invalid=not valid,
            invalid_reason=None if valid else "outside the workspace",
            truncated=self._is_over and not self._succeeded,
            control_steps=self.sim.curr_path_length,
        )

    def demonstrate(self, seed: int) -> Demonstration | None:
        """Meta-World's own expert. It goes on a little after success, which comes at the goal's edge."""
        frames, expert = [self.reset(seed=seed)], ENV_POLICY_MAP[self._name]()
        after = 0
        self._running = False
        while after < AFTER_SUCCESS and (after or len(frames) <= _EXPERT_STEPS):
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # It warns of high gains.
                *shift, effort = expert.get_action(self._state.copy())
            self._gripper_open = effort <= 0
            self._control(np.array(shift), effort)
            frames.append(self._observe())
            after += self._succeeded
        if not self._succeeded:
            return None
        return Demonstration(
            frames=frames,
            clip_planes={self._camera_name: _CLIP_PLANES},
            descriptions=[self.goal],
            task_version=VERSION,
        )

    def record(self, sink: Callable[[NDArray[np.uint8]], None] | None) -> None:
        self._sink = sink

    def close(self) -> None:
        self._sink, self._running = None, False

    @property
    def _is_over(self) -> bool:
        return self._succeeded or self.sim.curr_path_length >= self.sim.max_path_length

    def _calibration(self, resolution: tuple[int, int]) -> tuple[FloatArray, FloatArray]:
        """The camera's intrinsics at (width, height), and its extrinsics."""
        (width, height), name = resolution, self._camera_name
        focal = height / (2 * np.tan(np.radians(self.sim.model.camera(name).fovy[0]) / 2))
        extrinsics = np.eye(4)
        extrinsics[:3, :3] = self.sim.data.camera(name).xmat.reshape(3, 3) @ _UPRIGHT_OPENCV_AXES
        extrinsics[:3, 3] = _CAMERA_POSITION
        return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]), extrinsics

    def _pass(self, target: FloatArray, *, coasts: bool) -> None:
        """Until the tool is blocked, is nearly there at any speed, or `coasts` there by its momentum."""
        stalled = 0
        furthest = min(_FURTHEST_COAST, _COASTED_PART * float(np.linalg.norm(target - self._tool())))
        for _ in range(_LONGEST_MOVE):
            if stalled > _STALL_STEPS or self._is_over:
                return
            self._steer(target, self._velocity)
            speed, left = np.linalg.norm([self._velocity, target - self._tool()], axis=1)
            if left < max(min(_COASTING * speed * coasts, furthest), _NEARLY):
                return
            stalled += speed < _STILL

    def _rest_at(self, target: FloatArray) -> None:
        """Until the tool is at rest there, or is blocked."""
        velocity, stalled = np.zeros(3), 0
        for _ in range(_LONGEST_MOVE):
            if np.linalg.norm(velocity) < _STILL:
                stalled += 1
                if stalled > _STALL_STEPS or np.linalg.norm(target - self._tool()) < _ARRIVED:
                    return
            if self._is_over:
                return
            self._steer(target, velocity)
            velocity = self._velocity

    def _steer(self, target: FloatArray, velocity: FloatArray) -> None:
        """The hand lags the point that pulls it, so the servo brakes early, and pushes on under a load."""
        gain, lead = _PASSING if self._passes_through else _RESTING
        shift = gain * (target - self._tool() - lead * velocity) / _STRIDE
        self._control(shift / max(abs(shift).max(), 1.0))

    def _wait_for_fingers(self, target: FloatArray) -> None:
        for steps in range(1, _LONGEST_WAIT + 1):
            before = self._opening
            if self._is_over:
                return
            if self._passes_through:
                self._steer(target, self._velocity)
            else:
                self._control(np.zeros(3))
            if steps > _FINGER_DELAY and abs(self._opening - before) < _STILL:
                return

    def _control(self, shift: FloatArray, effort: float | None = None) -> None:
        """One of Meta-World's own steps. All of them count towards its limit."""
        effort = (-1.0 if self._gripper_open else _GRIP) if effort is None else effort
        before = self._tool()
        self._state, _, _, _, info = self.sim.step(np.clip([*shift, effort], -1, 1).astype(np.float32))
        self._velocity = self._tool() - before
        self._succeeded |= bool(info["success"])
        if self._sink and (self.sim.curr_path_length % _VIDEO_PERIOD == 1 or self._is_over):
            self._sink(self._video.render()[0])

    def _tool(self) -> FloatArray:
        hand = self.sim.data.body("hand")
        return hand.xpos + hand.xmat.reshape(3, 3) @ _FINGERTIPS

    @property
    def _opening(self) -> float:
        """Metres between the fingers."""
        return _WIDEST * float(self._state[3])

    def _observe(self) -> Observation:
        quat_wxyz = np.empty(4)
        mujoco.mju_mulQuat(quat_wxyz, self.sim.data.body("hand").xquat, _HAND_TO_TOOL_WXYZ)
        (rgb, depth), name = self._camera.render(), self._camera_name
        return {
            f"{name}_rgb": rgb,
            f"{name}_depth": depth,
            f"{name}_camera_intrinsics": self._intrinsics.copy(),
            f"{name}_camera_extrinsics": self._extrinsics.copy(),
            "gripper_pose": np.concatenate(Pose.from_wxyz(self._tool(), quat_wxyz)),
            "gripper_open": np.array(float(self._gripper_open)),
            "gripper_joint_positions": np.full(2, self._opening / _WIDEST * _FINGER_TRAVEL),
        }
