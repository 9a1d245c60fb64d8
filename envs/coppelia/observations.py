"""What RLBench is asked to observe, and its answer in armkit's form."""

from typing import Any

import numpy as np

from armkit.envs.config import EnvConfig
from armkit.envs.simulator.cameras import CAMERAS
from armkit.helpers.camera import Camera
from armkit.helpers.observation import Observation, camera_elements

_ARM_KEYS = ("gripper_pose", "gripper_open", "gripper_joint_positions", "joint_positions", "joint_velocities")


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
        for name in CAMERAS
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
