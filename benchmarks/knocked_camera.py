"""Train on a simulated robot whose camera is knocked once its demos have been recorded.

python benchmarks/knocked_camera.py TASK X Y Z LOGDIR [SETTING ...]      # the knock is in metres
"""

import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import armkit
import armkit.envs
from armkit.envs.backends import env_config, find_backend
from armkit.envs.recording import cached_demos

_EXTRINSICS = "front_camera_extrinsics"


class Knocked(gymnasium.ObservationWrapper):
    def __init__(self, task: str, knock: list[float]) -> None:
        super().__init__(gymnasium.make(f"armkit/{task}-v0", resolution=(128, 128)))
        self._error = np.pad(np.reshape(knock, (3, 1)), ((0, 1), (3, 0)))

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        """Without the point cloud, which the true extrinsics made."""
        seen = {key: value for key, value in observation.items() if not key.endswith("point_cloud")}
        return seen | {_EXTRINSICS: seen[_EXTRINSICS] + self._error}


def main(task: str, x: str, y: str, z: str, logdir: str, *settings: str) -> None:
    seed = int(dict(each.split("=") for each in settings).get("framework.start_seed", 0))
    demos = cached_demos(env_config(find_backend("mujoco"), {"task": task}), seed=seed)
    where = [f"rlbench.task={task}", f"rlbench.demo_path={demos}", f"framework.logdir={Path(logdir)}"]
    knock = [float(x), float(y), float(z)]
    armkit.train([*where, "framework.resume=true", *settings], env=lambda config: Knocked(task, knock))


if __name__ == "__main__":
    main(*sys.argv[1:])
