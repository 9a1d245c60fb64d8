"""Episodes in RLBench's format, written without any of armkit's own encoders."""

import pickle
import sys
from types import ModuleType
from unittest import mock

import numpy as np
from PIL import Image

from armkit.conf.overrides import demo_settings
from armkit.helpers.camera import Camera
from armkit.helpers.demos.inspection import inspect_demos

TABLE_Z = 0.75
NEAR, FAR = 0.01, 4.5
FRONT = (1.35, 0.0, 1.58)


def inspect(path, *overrides):
    settings = demo_settings(overrides)
    return inspect_demos(settings.episodes(path), settings)


def look_at(position=FRONT, target=(0.3, 0.0, TABLE_Z), *, size=(32, 32), focal=None, centre=None):
    """A camera; by default as RLBench's are, with a negative focal length and a 40 degree view."""
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    left = np.cross([0, 0, 1], forward)
    left /= np.linalg.norm(left)
    focal = focal or -max(size) / (2 * np.tan(np.radians(20)))
    extrinsics = np.eye(4)
    extrinsics[:3, :2] = -np.sign(focal) * np.column_stack([left, np.cross(forward, left)])
    extrinsics[:3, 2:] = np.column_stack([forward, position])
    cx, cy = centre or (size[0] / 2, size[1] / 2)
    return Camera(np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]]), extrinsics)


def table_depth(camera, size, height=TABLE_Z):
    (fx, _, cx), (_, fy, cy), _ = camera.intrinsics
    x, y = np.meshgrid((np.arange(size[0]) - cx) / fx, (np.arange(size[1]) - cy) / fy)
    *up, camera_z = camera.extrinsics[2]
    return (height - camera_z) / (up[0] * x + up[1] * y + up[2])


def rlbench_depth(depth):
    counts = np.rint((depth - NEAR) / (FAR - NEAR) * (2**24 - 1)).astype(int)
    return np.dstack([counts // 65536, counts // 256 % 256, counts % 256]).astype(np.uint8)


def arm_states(count=8):
    """A steady move over the table, which closes the gripper half way."""
    return [
        {
            "gripper_pose": np.array([0.2 + 0.2 * i / count, 0.1 * i / count, 0.8, 0, 0.8, 0, -0.6]),
            "gripper_open": float(i < count // 2),
            "gripper_joint_positions": np.full(2, 0.04 * (i < count // 2)),
            "joint_positions": np.full(7, 0.01 * i),
            "joint_velocities": np.full(7, 0.5),
        }
        for i in range(count)
    ]


def calibration(name, camera):
    values = {"intrinsics": camera.intrinsics, "extrinsics": camera.extrinsics, "near": NEAR, "far": FAR}
    return {f"{name}_camera_{key}": value for key, value in values.items()}


def rlbench_pickle(
    states, *, protocol=4, observation_class="rlbench.backend.observation.Observation", **attributes
):
    names = ("rlbench", "rlbench.backend", "rlbench.demo", observation_class.rpartition(".")[0])
    modules = {name: ModuleType(name) for name in names}

    def define(full_name):
        module, _, name = full_name.rpartition(".")
        setattr(modules[module], name, type(name, (), {"__module__": module}))
        return getattr(modules[module], name)

    observation, demo = define(observation_class), define("rlbench.demo.Demo")()
    demo._observations = [observation() for _ in states]
    for frame, state in zip(demo._observations, states, strict=True):
        vars(frame).update(state)
    vars(demo).update(attributes)
    with mock.patch.dict(sys.modules, modules):
        return pickle.dumps(demo, protocol)


def write_episode(
    path,
    *,
    states=None,
    cameras=None,
    size=(32, 32),
    misc=None,
    rgb=None,
    depth=None,
    variation=None,
    **options,
):
    """`cameras` maps a name to one Camera, or to one per frame. `rgb` and `depth` are images as stored."""
    states = [{"misc": {}, **state} for state in states or arm_states()]
    for name, views in (cameras or {"front": look_at(size=size)}).items():
        for i, state in enumerate(states):
            camera = views[i] if isinstance(views, list) else views
            state["misc"] = calibration(name, camera) | state["misc"] | (misc or {})
            images = {
                "rgb": np.full((size[1], size[0], 3), (200, 100, i), np.uint8) if rgb is None else rgb,
                "depth": rlbench_depth(table_depth(camera, size)) if depth is None else depth,
            }
            for kind, image in images.items():
                (path / f"{name}_{kind}").mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(path / f"{name}_{kind}/{i}.png", compress_level=1)
    (path / "low_dim_obs.pkl").write_bytes(rlbench_pickle(states, **options))
    if variation is not None:
        (path / "variation_number.pkl").write_bytes(pickle.dumps(variation))
    return path
