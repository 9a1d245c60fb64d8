"""A running CoppeliaSim with one of RLBench's tasks loaded, and what differs between the forks."""

import logging
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.envs.config import EnvConfig
from armkit.envs.coppelia.display import ensure_display
from armkit.envs.coppelia.installs import Fork
from armkit.envs.coppelia.observations import observation_config
from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError, unknown_choice

logger = logging.getLogger(__name__)

VIDEO_RESOLUTION = (384, 256)
_PLACEMENT_ROUNDS = 3
"""RLBench gives up on a scene after 40 placements, which is rare but must not end a long run."""


def find_task_class(name: str) -> type:
    from rlbench import tasks
    from rlbench.utils import name_to_task_class

    names = [module.name for module in pkgutil.iter_modules(tasks.__path__)]
    if name not in names:
        raise unknown_choice("RLBench task", name, names)
    return name_to_task_class(name)


class Session:
    """Observations come as RLBench makes them."""

    _open = False

    def __init__(self, config: EnvConfig, fork: Fork) -> None:
        from rlbench.action_modes.action_mode import MoveArmThenGripper
        from rlbench.action_modes.arm_action_modes import EndEffectorPoseViaPlanning
        from rlbench.action_modes.gripper_action_modes import Discrete
        from rlbench.environment import Environment

        if Session._open:
            raise ArmkitError("CoppeliaSim runs only once in a process. Close the other environment first.")
        ensure_display()
        logger.info(
            "Starting CoppeliaSim with RLBench (%s). Its planner takes no seed, so episodes may not repeat.",
            fork,
        )
        self._config, self._fork = config, fork
        self._video_camera: Any = None
        # `frame` is left at its default: it is text in one fork, and the other would misread that text.
        action_mode = MoveArmThenGripper(EndEffectorPoseViaPlanning(), Discrete())
        self._environment = Environment(action_mode, obs_config=observation_config(config), headless=True)
        self._environment.launch()
        Session._open = True
        try:
            self._task = self._environment.get_task(find_task_class(config.task))
            self.variations = int(self._task.variation_count())
            if config.variation != "all":
                self.choose_variation(config.variation or 0)
        except BaseException:
            self.close()
            raise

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

    def move(self, action: FloatArray) -> tuple[Any, float, bool] | None:
        """Observation, reward and whether the task has ended; None if no path was found."""
        from pyrep.errors import ConfigurationPathError, IKError
        from rlbench.backend.exceptions import InvalidActionError

        if self._fork == "PerAct":
            # A ninth value says to ignore collisions while planning, as master does by default.
            action = np.append(action, 1.0)
        try:
            return self._task.step(action)
        except (InvalidActionError, ConfigurationPathError, IKError):
            return None

    def observe(self) -> Any:
        return self._task.get_observation()

    def demonstrate(self) -> list[Any] | None:
        """The scripted expert's frames in a new scene, or None if it failed."""
        from rlbench.backend.exceptions import TaskEnvironmentError

        try:
            # One attempt: a second would be in another scene than the seed names.
            (demo,) = self._task.get_demos(1, live_demos=True, max_attempts=1)
        except (RuntimeError, TaskEnvironmentError) as error:
            logger.info("The expert of %s failed: %s", self._config.task, error)
            return None
        return [demo[frame] for frame in range(len(demo))]

    def after_each_physics_step(self, callback: Callable[[], None] | None) -> None:
        # The one hook that both forks have. The fingers move without calling it.
        self._task._scene.register_step_callback(callback)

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
        Session._open = False
        self._environment.shutdown()
