"""A stand-in for RLBench and PyRep that serves the frames of one stored episode.

It has only the names that armkit uses, and test_rlbench_source.py holds each of them against the real source.
The gripper does as it is told, the rest is as in the frame nearest to it, and the last frame is success.
"""

import ctypes
import enum
import os
import random
import signal
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from armkit.helpers.demos.reading import load_demos
from armkit.helpers.demos.trajectory import Trajectory

CAMERAS = ("left_shoulder", "right_shoulder", "overhead", "wrist", "front")
PHYSICS_STEPS = 3
OUT_OF_REACH_Z = 1.5
FORBIDDEN_Y = -0.4
MODULES = {
    "pyrep": [],
    "pyrep.backend": [],
    "pyrep.const": ["RenderMode"],
    "pyrep.errors": ["ConfigurationPathError", "IKError"],
    "pyrep.objects": ["Dummy", "VisionSensor"],
    "rlbench": [],
    "rlbench.action_modes": [],
    "rlbench.action_modes.action_mode": ["MoveArmThenGripper"],
    "rlbench.action_modes.arm_action_modes": ["EndEffectorPoseViaPlanning"],
    "rlbench.action_modes.gripper_action_modes": ["Discrete"],
    "rlbench.backend": [],
    "rlbench.backend.const": [],
    "rlbench.backend.exceptions": ["DemoError", "InvalidActionError", "TaskEnvironmentError"],
    "rlbench.backend.scene": ["Scene"],
    "rlbench.environment": ["Environment"],
    "rlbench.observation_config": ["CameraConfig", "ObservationConfig"],
    "rlbench.task_environment": ["TaskEnvironment"],
    "rlbench.tasks": [],
    "rlbench.tasks.open_drawer": [],
    "rlbench.tasks.reach_target": [],
    "rlbench.utils": ["name_to_task_class"],
}

state = SimpleNamespace()


def forget():
    """`scenes` lists each variation and draw. `faults` lists, by a call's name, what it raises or runs."""
    vars(state).update(launches=0, running=0, scenes=[], actions=[], faults={}, obs_config=None)


forget()


def write_packages(folder, fork):
    for module, names in MODULES.items():
        path = folder / module.replace(".", "/")
        package = module == "pyrep.backend" or any(other.startswith(f"{module}.") for other in MODULES)
        path = path / "__init__.py" if package else path.with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"from {__name__} import {name}\n" for name in names))
    if fork == "PerAct":
        (folder / "rlbench/backend/const.py").write_text("VARIATIONS_ALL_FOLDER = 'all_variations'\n")


def _peract():
    from rlbench.backend import const

    return hasattr(const, "VARIATIONS_ALL_FOLDER")


def _maybe_fail(call):
    if state.faults.get(call):
        fault = state.faults[call].pop()
        if isinstance(fault, BaseException):
            raise fault
        fault()


def failed_call():
    return RuntimeError("The call failed on the V-REP side. Return value: -1")


def _set_native_handlers(handler):
    """As CoppeliaSim's SignalHandler does, behind the back of Python's `signal`."""
    for number in (signal.SIGINT, signal.SIGTERM):
        ctypes.CDLL(None).signal(number, handler)


class RenderMode(enum.Enum):
    OPENGL = enum.auto()
    OPENGL3 = enum.auto()


class ConfigurationPathError(Exception): ...


class IKError(Exception): ...


class DemoError(Exception): ...


class InvalidActionError(Exception): ...


class TaskEnvironmentError(Exception): ...


class Dummy:
    def __init__(self, name_or_handle):
        assert name_or_handle == "cam_cinematic_placeholder"

    def get_pose(self):
        return np.array([1.0, 0, 1, 0, 0, 0, 1])


class VisionSensor:
    @staticmethod
    def create(resolution, *, explicit_handling, render_mode):
        sensor = VisionSensor()
        sensor._resolution, sensor._explicit = resolution, explicit_handling
        return sensor

    def set_pose(self, pose):
        self._pose = pose

    def handle_explicitly(self):
        assert self._explicit and state.running and len(self._pose) == 7
        self._image = np.full((*self._resolution[::-1], 3), (1.0, 0.2, 0.0), np.float32)

    def capture_rgb(self):
        return vars(self).pop("_image")


class EndEffectorPoseViaPlanning: ...


class Discrete: ...


class MoveArmThenGripper:
    def __init__(self, arm_action_mode, gripper_action_mode):
        assert (type(arm_action_mode), type(gripper_action_mode)) == (EndEffectorPoseViaPlanning, Discrete)


class CameraConfig:
    def __init__(self, *, rgb, depth, point_cloud, mask, image_size, render_mode, depth_in_meters):
        vars(self).update(locals())


class ObservationConfig:
    def __init__(
        self,
        *,
        left_shoulder_camera,
        right_shoulder_camera,
        overhead_camera,
        wrist_camera,
        front_camera,
        joint_velocities,
        joint_positions,
        joint_forces,
        gripper_open,
        gripper_pose,
        gripper_joint_positions,
    ):
        vars(self).update(locals())


def name_to_task_class(task_file):
    return type(task_file, (), {})


class Environment:
    def __init__(self, action_mode, *, obs_config, headless, arm_max_velocity=1.0):
        assert headless
        state.obs_config = obs_config

    def launch(self):
        assert os.environ["DISPLAY"] and not state.running
        state.renders = (
            os.environ.get("QT_QPA_PLATFORM") != "offscreen"
            and os.environ["COPPELIASIM_ROOT"] in os.environ.get("QT_PLUGIN_PATH", "").split(os.pathsep)
            and not os.environ.get("DOUBLE_HAS_NO_GL")
        )
        state.launches += 1
        state.running += 1
        folder = Path.cwd()
        os.chdir(os.environ["COPPELIASIM_ROOT"])
        _set_native_handlers(ctypes.CDLL(None).abs)  # Any harmless C function swallows the signal.
        _maybe_fail("launch")
        os.chdir(folder)

    def get_task(self, task_class):
        _maybe_fail("get_task")
        return TaskEnvironment()

    def shutdown(self):
        state.running -= 1
        _set_native_handlers(None)  # SIG_DFL
        _maybe_fail("shutdown")


class Scene:
    _callback = None

    def register_step_callback(self, func):
        self._callback = func

    def get_demo(self, *, callable_each_step):
        _maybe_fail("get_demo")


class TaskEnvironment:
    def __init__(self):
        (self._demo,) = load_demos(os.environ["DOUBLE_EPISODE"])
        self._planes = Trajectory(self._demo.path / "low_dim_obs.pkl").clip_planes
        self._scene, self._variation, self._frame = Scene(), 0, None

    def variation_count(self):
        return 3

    def set_variation(self, v):
        assert 0 <= v < 3
        self._variation = v

    def reset(self):
        state.scenes.append((self._variation, np.random.uniform(), random.random()))
        _maybe_fail("reset")
        self._frame = 0
        return [f"do variation {self._variation}"], self.get_observation()

    def reset_to_demo(self, demo):
        demo.restore_state()
        if not _peract():
            self.set_variation(demo._observations[0].misc["variation_index"])
        return self.reset()

    def step(self, action):
        assert self._frame is not None and action.shape == (9 if _peract() else 8,)
        assert np.isclose(np.linalg.norm(action[3:7]), 1.0)
        state.actions.append(action)
        _maybe_fail("step")
        if action[2] > OUT_OF_REACH_Z:
            raise InvalidActionError
        for _ in range(PHYSICS_STEPS if self._scene._callback else 0):
            self._scene._callback()
        gaps = np.linalg.norm(self._demo.arm["gripper_pose"][:, :3] - action[:3], axis=1)
        broken = action[1] < FORBIDDEN_Y
        success = gaps[-1] < gaps.min() + 1e-4 and not broken
        self._frame = len(gaps) - 1 if success else gaps.argmin()
        seen = self.get_observation()
        rotation = action[3:7] * np.copysign(1, action[3:7] @ seen.gripper_pose[3:])
        seen.gripper_pose, seen.gripper_open = [*action[:3], *rotation], float(action[7] > 0.5)
        return seen, float(success), np.bool_(success or broken)

    def get_demos(self, amount, *, live_demos, max_attempts):
        assert (amount, live_demos, max_attempts) == (1, True, 1)
        self.reset()
        with suppress(Exception):
            self._scene.get_demo(callable_each_step=None)
            return [[self._observation(frame) for frame in range(len(self._demo))]]
        raise RuntimeError("Could not collect demos. Maybe a problem with the task?")

    def get_observation(self):
        return self._observation(self._frame)

    def _observation(self, frame):
        config, seen = state.obs_config, SimpleNamespace(misc={})
        for key, column in self._demo.arm.items():
            setattr(seen, key, column[frame].tolist() if getattr(config, key) else None)
        for name in CAMERAS:
            if (camera := getattr(config, f"{name}_camera")).rgb and camera.depth:
                assert tuple(camera.image_size) == self._demo.resolution and not camera.depth_in_meters
                rgb, depth = (
                    np.array(Image.open(self._demo.path / f"{name}_{kind}/{frame}.png"))
                    for kind in ("rgb", "depth")
                )
                if not state.renders:  # The buffers stay as they were cleared: black, and at the far plane.
                    rgb, depth = np.zeros_like(rgb), np.full_like(depth, 255)
                setattr(seen, f"{name}_rgb", rgb)
                setattr(seen, f"{name}_depth", np.float32(depth @ [65536, 256, 1] / (2**24 - 1)))
                near, far = self._planes(name)[frame]
                values = vars(self._demo.calibration(name, frame)) | {"near": near, "far": far}
                seen.misc |= {f"{name}_camera_{key}": value for key, value in values.items()}
        return seen
