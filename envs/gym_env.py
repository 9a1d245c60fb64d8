"""The embedded simulator behind Gymnasium's interface."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from armkit.envs.config import EnvConfig
from armkit.envs.simulator.env import MujocoEnv
from armkit.envs.simulator.world import CONTROL_PERIOD
from armkit.helpers.camera import FloatArray, camera_names, checked_resolution
from armkit.helpers.demos.layout import checked_variation
from armkit.helpers.errors import unknown_choice
from armkit.helpers.observation import Observation
from armkit.helpers.spaces import Action

Frame = NDArray[np.uint8]


class GymEnv(gymnasium.Env[Observation, FloatArray]):
    """`rgb_array` renders the present; `rgb_array_list` every 20th of a second since the last call.

    Without an `episode_length`, the time limit is left to the wrapper that `gymnasium.make` adds.
    """

    metadata = {  # noqa: RUF012 (Gymnasium reads it from the class)
        "render_modes": ["rgb_array", "rgb_array_list"],
        "render_fps": round(1 / CONTROL_PERIOD),
    }

    def __init__(
        self,
        *,
        task: str,
        variation: int = 0,
        cameras: Sequence[str] = EnvConfig.cameras,
        resolution: tuple[int, int] = EnvConfig.camera_resolution,
        episode_length: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if render_mode is not None and render_mode not in self.metadata["render_modes"]:
            raise unknown_choice("render mode", render_mode, self.metadata["render_modes"])
        config = EnvConfig(
            task=task,
            variation=checked_variation(variation),
            cameras=camera_names(cameras),
            camera_resolution=checked_resolution(resolution),
            episode_length=EnvConfig.episode_length if episode_length is None else episode_length,
        )
        self.render_mode = render_mode
        self._env = MujocoEnv(config)
        self._episode_length = episode_length or math.inf
        self._steps = 0
        self._frames: list[Frame] = []
        low, high = self._env.workspace
        least = np.hstack(Action(position=low, quat_xyzw=-np.ones(4), gripper=0), dtype=np.float32)
        greatest = np.hstack(Action(position=high, quat_xyzw=np.ones(4), gripper=1), dtype=np.float32)
        self.action_space = spaces.Box(least, greatest)
        boxes: Any = spaces.Dict({key: _space(value) for key, value in self._env.observe().items()})
        self.observation_space = boxes
        if render_mode == "rgb_array_list":
            self._env.record(self._frames.append)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """A seed names the same scene as it does in the results of `armkit eval`."""
        super().reset(seed=seed)
        scene = int(self.np_random.integers(2**63)) if seed is None else seed
        self._steps = 0
        self._frames.clear()
        return self._env.reset(seed=scene), {"seed": scene, "goal": self._env.goal}

    def step(self, action: FloatArray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        result = self._env.step(action)
        self._steps += 1
        truncated = not result.terminated and self._steps >= self._episode_length
        info: dict[str, Any] = {"is_success": result.success, "invalid_action": result.invalid}
        if result.invalid:
            info["invalid_reason"] = result.invalid_reason
        return result.observation, result.reward, result.terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode == "rgb_array_list":
            frames = self._frames.copy()
            self._frames.clear()
            return frames
        return self._env.video_frame() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._env.close()


def _space(example: NDArray[Any]) -> spaces.Box:
    low, high = (0, 255) if example.dtype == np.uint8 else (-np.inf, np.inf)
    return spaces.Box(low, high, example.shape, example.dtype.type)
