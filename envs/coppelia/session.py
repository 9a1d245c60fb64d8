"""Starting and stopping CoppeliaSim, the RLBench task in it, and what differs between the forks."""

import logging
import pkgutil
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from armkit.envs.config import RLBENCH_CAMERAS, EnvConfig
from armkit.envs.coppelia.display import ensure_display
from armkit.envs.coppelia.preflight import Fork
from armkit.envs.coppelia.qt import set_qt_variables
from armkit.envs.coppelia.signals import own_signal_handlers
from armkit.helpers.camera import Camera, FloatArray
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.observation import Observation, camera_elements

logger = logging.getLogger(__name__)

VIDEO_RESOLUTION = (384, 256)
_PLACEMENT_ROUNDS = 3
"""RLBench gives up on a scene after 40 placements, which is rare but must not end a long run."""
_FAILED_CALL = "The call failed on the V-REP side"
"""How PyRep's RuntimeError starts. Some tasks raise one of their own when their expert goes astray."""
_ARM_KEYS = ("gripper_pose", "gripper_open", "gripper_joint_positions", "joint_positions", "joint_velocities")


def task_names() -> list[str]:
    from rlbench import tasks

    return [module.name for module in pkgutil.iter_modules(tasks.__path__)]


def find_task_class(name: str) -> type:
    from rlbench.utils import name_to_task_class

    if name not in task_names():
        raise unknown_choice("RLBench task", name, task_names())
    return name_to_task_class(name)


class Session:
    """It returns RLBench's own observations, which `convert` turns into armkit's."""

    _open = False

    def __init__(self, config: EnvConfig, fork: Fork) -> None:
        self._config, self._fork = config, fork
        self._environment: Any = None
        self._video_camera: Any = None
        self._has_task = False

    def started(self) -> Self:
        """Start CoppeliaSim, unless it is running with its task loaded."""
        if not self._has_task:
            self.close()
            try:
                self._launch()
            except Exception:  # After a signal, closing is left to the caller, who saves first.
                self.close()
                raise
        return self

    def switch_to(self, config: EnvConfig) -> None:
        is_new, self._config = config.task != self._config.task, config
        if is_new and self._has_task:
            self._load_task()

    def _launch(self) -> None:
        from rlbench.action_modes.action_mode import MoveArmThenGripper
        from rlbench.action_modes.arm_action_modes import EndEffectorPoseViaPlanning
        from rlbench.action_modes.gripper_action_modes import Discrete
        from rlbench.environment import Environment

        if Session._open:
            raise ArmkitError("CoppeliaSim runs only once in a process. Close the other environment first.")
        ensure_display()
        set_qt_variables()
        logger.info(
            "Starting CoppeliaSim with RLBench (%s). Its planner takes no seed, so episodes may not repeat.",
            self._fork,
        )
        # `frame` is left at its default: it is text in one fork, and the other would misread that text.
        action_mode = MoveArmThenGripper(EndEffectorPoseViaPlanning(), Discrete())
        cameras = observation_config(self._config)
        self._environment = Environment(action_mode, obs_config=cameras, headless=True)
        Session._open = True
        # PyRep moves to CoppeliaSim's folder, and comes back only if the launch succeeds.
        with own_signal_handlers(), chdir(Path.cwd()):
            self._environment.launch()
        self._load_task()

    def _load_task(self) -> None:
        self._has_task = False
        self._task = self._environment.get_task(find_task_class(self._config.task))
        self.variations = int(self._task.variation_count())
        if self._config.variation != "all":
            self.choose_variation(self._config.variation or 0)
        self._has_task = True

    def choose_variation(self, variation: int) -> None:
        if variation >= self.variations:
            raise ArmkitError(
                f"{self._config.task} has variations 0 to {self.variations - 1} in this RLBench "
                f"({self._fork}), not {variation}. Set rlbench.variation to one of them, or to all."
            )
        self._task.set_variation(variation)

    def reset(self, stored_scene: object = None) -> tuple[list[str], Any]:
        """The task's descriptions, and the first observation."""
        from rlbench.backend.exceptions import TaskEnvironmentError

        for _ in range(_PLACEMENT_ROUNDS):
            try:
                return self._task.reset() if stored_scene is None else self._task.reset_to_demo(stored_scene)
            except TaskEnvironmentError as error:
                cause = error.__cause__ or error
        raise ArmkitError(
            f"RLBench could not place {self._config.task} ({cause!r}). Try another variation or task."
        )

    def move(
        self, action: FloatArray, each_physics_step: Callable[[], None]
    ) -> tuple[Any, bool, bool] | None:
        """Observation, success and whether the task has ended; None if no path was found."""
        from pyrep.errors import ConfigurationPathError, IKError
        from rlbench.backend.exceptions import InvalidActionError

        if self._fork == "PerAct":
            # A ninth value says to ignore collisions while planning, as master does by default.
            action = np.append(action, 1.0)
        # The one hook that both forks have. The fingers move without calling it.
        self._task._scene.register_step_callback(each_physics_step)
        try:
            seen, reward, ended = self._task.step(action)
        except (InvalidActionError, ConfigurationPathError, IKError):
            return None
        finally:
            self._task._scene.register_step_callback(None)
        # RLBench reports success only as its reward. A task also ends, unrewarded, when a rule is broken.
        return seen, bool(ended and reward > 0), ended

    def observe(self) -> Any:
        return self._task.get_observation()

    def demonstrate(self) -> list[Any] | None:
        """The scripted expert's frames in a new scene, or None if it failed. A simulator's fault raises."""
        from rlbench.backend.exceptions import TaskEnvironmentError

        # `get_demos` swallows whatever the scene raises, and raises a RuntimeError that has no cause.
        scene, swallowed = self._task._scene, []
        get_demo = scene.get_demo

        def watched(**options: Any) -> Any:
            try:
                return get_demo(**options)
            except Exception as error:
                swallowed.append(error)
                raise

        scene.get_demo = watched
        try:
            # One attempt: a second would be in another scene than the seed names.
            (demo,) = self._task.get_demos(1, live_demos=True, max_attempts=1)
        except (RuntimeError, TaskEnvironmentError) as error:
            if not swallowed and isinstance(error, RuntimeError):
                raise
            cause = swallowed[0] if swallowed else error
            if _FAILED_CALL in str(cause):
                raise cause from None
            logger.info("The expert of %s failed: %s", self._config.task, cause)
            return None
        finally:
            del scene.get_demo
        return [demo[frame] for frame in range(len(demo))]

    def video_frame(self) -> NDArray[np.uint8]:
        if self._video_camera is None:
            from pyrep.const import RenderMode
            from pyrep.objects import Dummy, VisionSensor

            self._video_camera = VisionSensor.create(
                list(VIDEO_RESOLUTION),
                explicit_handling=True,
                render_mode=RenderMode[self._config.render_mode.upper()],
            )
            self._video_camera.set_pose(Dummy("cam_cinematic_placeholder").get_pose())
        self._video_camera.handle_explicitly()
        return np.rint(255 * self._video_camera.capture_rgb().clip(0, 1)).astype(np.uint8)

    def close(self) -> None:
        if self._environment is None:
            return
        self._has_task, self._video_camera = False, None
        with own_signal_handlers():
            environment, self._environment, Session._open = self._environment, None, False
            try:
                environment.shutdown()
            except Exception as error:  # Raising would hide the fault that led here, and prevent a restart.
                logger.warning("CoppeliaSim did not shut down cleanly: %s", error)


def observation_config(config: EnvConfig) -> Any:
    from pyrep.const import RenderMode
    from rlbench.observation_config import CameraConfig, ObservationConfig

    # All five are named, since RLBench renders everything for a camera that is left out.
    cameras = {
        f"{name}_camera": CameraConfig(
            rgb=name in config.cameras,
            depth=name in config.cameras,
            point_cloud=False,
            mask=False,
            image_size=config.camera_resolution,
            render_mode=RenderMode[config.render_mode.upper()],
            depth_in_meters=False,
        )
        for name in RLBENCH_CAMERAS
    }
    return ObservationConfig(**cameras, **dict.fromkeys(_ARM_KEYS, True), joint_forces=False)


def convert(seen: Any, cameras: tuple[str, ...]) -> Observation:
    """Depth and clouds are computed as for a stored demo, so that practice and demos agree."""
    observation = {key: np.array(getattr(seen, key), np.float64) for key in _ARM_KEYS}
    for name in cameras:
        near, far = clip_planes(seen, name)
        fraction = np.asarray(getattr(seen, f"{name}_depth"), np.float64)
        depth = np.where(fraction > 0, near + fraction * (far - near), 0.0)
        camera = Camera(
            np.array(seen.misc[f"{name}_camera_intrinsics"], np.float64),
            np.array(seen.misc[f"{name}_camera_extrinsics"], np.float64),
        )
        observation |= camera_elements(name, getattr(seen, f"{name}_rgb"), depth, camera)
    return observation


def clip_planes(seen: Any, camera: str) -> tuple[float, float]:
    return float(seen.misc[f"{camera}_camera_near"]), float(seen.misc[f"{camera}_camera_far"])
