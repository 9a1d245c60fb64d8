"""A robosuite task, stepped one pose at a time by a servo, and its expert recorded at every control step."""

import logging
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from armkit import Action, ArmkitError, Demonstration, EnvConfig, RayCaster, StepResult
from armkit.envs.robosuite.arm import CONTROL_HZ, Arm, FloatArray
from armkit.envs.robosuite.experts import EXPERTS

Observation = dict[str, NDArray[Any]]

VERSION = 1
"""Raised whenever a camera, the servo or an expert changes, so that old demos are refused."""
_TIME_LIMIT = 400
_GOALS = {
    "can": "put the can in its compartment",
    "square": "put the square nut on the square peg",
    "stack": "stack the red cube on the green cube",
}
_VISUAL_GROUP, _HIDDEN_GROUP = 1, 5
_OPENCV_AXES = np.diag([1.0, -1.0, -1.0])
_SETTLING_STEPS = 8
"""Objects start up to 6 cm above the table, and the fingers half closed."""
_LONGEST_MOVE, _STALL_STEPS = 100, 3
_FINGER_RAMP_STEPS, _LONGEST_WAIT = 10, 20
"""robosuite moves the fingers' goal a tenth of the way in each step, so they may not part until the sixth."""
_FINGERS_STILL = 0.0005
"""Metres in a control step."""
_VIDEO_CAMERA, _VIDEO_RESOLUTION = "agentview", (256, 256)
_CLIP_PLANES = (0.0, 8.0)


class RobosuiteEnv:
    def __init__(self, task: str, scene: str, config: EnvConfig) -> None:
        self._task, self.goal = task, _GOALS[task]
        self._low, self._high = np.reshape(config.scene_bounds, (2, 3))
        self.sim = _make_scene(scene)
        self.model, self.data = self.sim.sim.model._model, self.sim.sim.data._data
        # A ray would stop at the translucent copies of objects that mark where they belong.
        is_shown = (self.model.geom_group == _VISUAL_GROUP) & (self.model.geom_rgba[:, 3] == 1)
        self.model.geom_group[~is_shown] = _HIDDEN_GROUP
        self.model.site_group[:] = _HIDDEN_GROUP
        self.arm = Arm(self.model, self.data)
        self._cameras = [
            _Camera(self.model, self.data, name, config.camera_resolution) for name in config.cameras
        ]
        self._video = _Camera(self.model, self.data, _VIDEO_CAMERA, _VIDEO_RESOLUTION)
        self._sink: Callable[[NDArray[np.uint8]], None] | None = None
        self._demo_frames: list[Observation] | None = None
        self._gripper_open, self._succeeded, self._running = True, False, False

    def reset(self, *, seed: int) -> Observation:
        # In place, because the samplers of the objects' poses hold this generator too.
        self.sim.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        self.sim.reset()
        self._gripper_open, self._succeeded, self._running = True, False, True
        home = self.arm.position, self.arm.rotation
        for _ in range(_SETTLING_STEPS):
            self._control(*home)
        return self._observe()

    def reset_to_demo(self, demo: Any) -> Observation:
        if (demo.origin.task, demo.origin.task_version) != (self._task, VERSION):
            raise ArmkitError(f"{demo.path} does not show this version of {self._task}. Record it again.")
        return self.reset(seed=demo.origin.seed)

    def step(self, action: NDArray[Any]) -> StepResult:
        if not self._running:
            raise ArmkitError("No episode is running. Call reset() first, and again after an episode ends.")
        command = Action.of(np.asarray(action, np.float64))
        fault = None
        if not np.isfinite(action).all() or np.linalg.norm(command.quat_xyzw) < 1e-6:
            fault = "not a pose"
        elif (command.position < self._low).any() or (command.position > self._high).any():
            fault = "outside the workspace"
        else:
            self._carry_out(command)
        self._running = fault is None and not self._is_over
        return StepResult(
            observation=self._observe(),
            reward=float(self._succeeded),
            success=self._succeeded,
            terminated=self._succeeded or fault is not None,
            invalid=fault is not None,
            invalid_reason=fault,
            truncated=self._is_over and not self._succeeded,
            control_steps=self.sim.timestep,
        )

    def demonstrate(self, seed: int) -> Demonstration | None:
        frames = self._demo_frames = [self.reset(seed=seed)]
        try:
            for action in EXPERTS[self._task](self.data, self.arm):
                self._carry_out(Action.of(action))
        finally:
            self._demo_frames, self._running = None, False
        if not self._succeeded:
            return None
        return Demonstration(
            frames=frames,
            clip_planes={camera.name: _CLIP_PLANES for camera in self._cameras},
            descriptions=[self.goal],
            task_version=VERSION,
        )

    def record(self, sink: Callable[[NDArray[np.uint8]], None] | None) -> None:
        self._sink = sink

    def close(self) -> None:
        self._sink, self._running = None, False
        self.sim.close()

    @property
    def _is_over(self) -> bool:
        return self._succeeded or self.sim.timestep >= _TIME_LIMIT

    def _carry_out(self, command: Action) -> None:
        pose = command.position, Rotation.from_quat(command.quat_xyzw)
        if not self._move_to(*pose):
            # Pressing on would pin the fingertips to whatever blocked them.
            pose = self.arm.position, self.arm.rotation
        if self._gripper_open != command.opens and not self._is_over:
            self._gripper_open = not self._gripper_open
            self._wait_for_fingers(*pose)

    def _move_to(self, position: FloatArray, rotation: Rotation) -> bool:
        """Whether the hand arrived, and was not blocked or out of time."""
        stalled = 0
        for _ in range(_LONGEST_MOVE):
            if self.arm.has_reached(position, rotation):
                return True
            if self._is_over or stalled >= _STALL_STEPS:
                break
            self._control(position, rotation)
            stalled = stalled + 1 if self.arm.is_still else 0
        return False

    def _wait_for_fingers(self, position: FloatArray, rotation: Rotation) -> None:
        for steps in range(1, _LONGEST_WAIT + 1):
            before = self.arm.fingers
            self._control(position, rotation)
            have_stopped = abs(self.arm.fingers - before).max() < _FINGERS_STILL
            if self._is_over or (steps >= _FINGER_RAMP_STEPS and have_stopped):
                return

    def _control(self, position: FloatArray, rotation: Rotation) -> None:
        """One of robosuite's own steps, towards a pose. All of them count towards the time limit."""
        grip = -1.0 if self._gripper_open else 1.0
        self.sim.step(np.append(self.arm.command_towards(position, rotation), grip))
        self._succeeded |= bool(self.sim._check_success())
        if self._demo_frames is not None:
            self._demo_frames.append(self._observe())
        if self._sink:
            self._sink(self._video.observe()[f"{_VIDEO_CAMERA}_rgb"])

    def _observe(self) -> Observation:
        observation = {
            "gripper_pose": np.concatenate([self.arm.position, self.arm.rotation.as_quat()]),
            "gripper_open": np.array(float(self._gripper_open)),
            "gripper_joint_positions": self.arm.fingers,
        }
        for camera in self._cameras:
            observation |= camera.observe()
        return observation


class _Camera:
    """One of the model's cameras, which may ride on the hand."""

    def __init__(self, model: Any, data: Any, name: str, resolution: tuple[int, int]) -> None:
        self.name, self._model, self._data, self._resolution = name, model, data, resolution
        width, height = resolution
        focal = height / (2 * np.tan(np.radians(model.camera(name).fovy[0]) / 2))
        self._intrinsics = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        self._extrinsics = np.zeros((4, 4))

    def observe(self) -> Observation:
        camera, extrinsics = self._data.camera(self.name), np.eye(4)
        extrinsics[:3, :3], extrinsics[:3, 3] = camera.xmat.reshape(3, 3) @ _OPENCV_AXES, camera.xpos
        if not np.array_equal(extrinsics, self._extrinsics):
            self._extrinsics = extrinsics
            self._caster = RayCaster(self._model, self._data, self._intrinsics, extrinsics, self._resolution)
        rgb, depth = self._caster.render()
        return {
            f"{self.name}_rgb": rgb,
            f"{self.name}_depth": depth,
            f"{self.name}_camera_intrinsics": self._intrinsics.copy(),
            f"{self.name}_camera_extrinsics": extrinsics.copy(),
        }


def _make_scene(name: str) -> Any:
    """With the Panda's default controller, OSC_POSE, and none of robosuite's rendering."""
    # It warns of optional packages that these tasks do not use, and logs each controller that it loads.
    logging.getLogger("robosuite_logs").addFilter(_is_error)
    # Importing it sets MUJOCO_GL=egl, with which a worker process could not import MuJoCo without libEGL.
    chosen_gl = os.environ.get("MUJOCO_GL")
    import robosuite

    os.environ.pop("MUJOCO_GL", None)
    if chosen_gl is not None:
        os.environ["MUJOCO_GL"] = chosen_gl
    return robosuite.make(
        name,
        robots="Panda",
        control_freq=CONTROL_HZ,
        horizon=_TIME_LIMIT,
        hard_reset=False,
        renderer="mujoco",
        has_renderer=False,
        has_offscreen_renderer=False,
        use_camera_obs=False,
    )


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR
