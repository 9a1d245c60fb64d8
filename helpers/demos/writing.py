"""Writing an episode in RLBench's format, with no RLBench installed."""

import pickle
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from armkit.helpers.demos.images import encode_depth, encode_png
from armkit.helpers.demos.layout import (
    DESCRIPTIONS_FILE,
    TRAJECTORY_FILE,
    VARIATION_FILE,
    DemoOrigin,
    variation_folder,
)
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import DEMO_ORIGIN
from armkit.helpers.observation import Observation

_JOINT_KEYS = ("gripper_joint_positions", "joint_positions", "joint_velocities")
_EMPTY_FIELDS = (
    *("joint_forces", "gripper_matrix", "gripper_touch_forces", "task_low_dim_state"),
    *(
        f"{camera}_{kind}"
        for camera in ("left_shoulder", "right_shoulder", "overhead", "wrist", "front")
        for kind in ("rgb", "depth", "mask", "point_cloud")
    ),
)
_PROTOCOL = 3
"""The newest that spells class names as plain lines, with no lengths or frames to keep in step."""


class _Demo:
    """Pickled as `rlbench.demo.Demo`."""


class _Observation:
    """Pickled as `rlbench.backend.observation.Observation`."""


_RENAMED = {
    f"{__name__}\n_Demo": "rlbench.demo\nDemo",
    f"{__name__}\n_Observation": "rlbench.backend.observation\nObservation",
    # NumPy 2 reads NumPy 1's name, but not the reverse.
    "numpy._core.multiarray\n_reconstruct": "numpy.core.multiarray\n_reconstruct",
}


def write_demo(
    episode_dir: Path | str,
    frames: Sequence[Observation],
    *,
    clip_planes: Mapping[str, tuple[float, float]],
    origin: DemoOrigin | None,
    descriptions: Sequence[str],
) -> None:
    """Write a new episode's folder, whole or not at all.

    `clip_planes` names the cameras to store, each with the near and far metres that its depth is spread over.
    """
    episode = Path(episode_dir)
    if len(frames) < 2:
        raise ArmkitError(f"A demo needs at least 2 frames, not {len(frames)}.")
    if not clip_planes or not all(0 <= near < far < np.inf for near, far in clip_planes.values()):
        raise ArmkitError(f"clip_planes must give each camera 0 <= near < far, not {dict(clip_planes)}.")
    partial = episode.with_name(f".{episode.name}.{uuid.uuid4().hex[:12]}.partial")
    variation = variation_folder(episode.absolute()) or 0
    try:
        if episode.exists() and any(episode.iterdir()):
            raise ArmkitError(f"{episode} already exists. Choose another folder, or remove it.")
        partial.mkdir(parents=True)
        for name, (near, far) in clip_planes.items():
            for kind in ("rgb", "depth"):
                (partial / f"{name}_{kind}").mkdir()
            for file, data in _images(frames, name, near, far):
                (partial / file).write_bytes(data)
        (partial / TRAJECTORY_FILE).write_bytes(_trajectory(frames, clip_planes, variation))
        (partial / VARIATION_FILE).write_bytes(pickle.dumps(variation, _PROTOCOL))
        (partial / DESCRIPTIONS_FILE).write_bytes(pickle.dumps(list(descriptions), _PROTOCOL))
        if origin is not None:
            DEMO_ORIGIN.write(partial, asdict(origin) | {"seed": int(origin.seed)})
        partial.replace(episode)
    except KeyError as error:
        raise ArmkitError(f"Every frame of a demo needs {error}.") from None
    except OSError as error:
        raise ArmkitError(f"Cannot write {episode}: {error.strerror}.") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _images(frames: Sequence[Observation], name: str, near: float, far: float) -> Iterator[tuple[str, bytes]]:
    for index, frame in enumerate(frames):
        rgb, depth = frame[f"{name}_rgb"], frame[f"{name}_depth"]
        if rgb.dtype != np.uint8 or rgb.shape != (3, *depth.shape):
            raise ArmkitError(
                f"{name}_rgb must be uint8 (3, H, W) and {name}_depth (H, W), "
                f"but frame {index} has {rgb.dtype} {rgb.shape} and {depth.shape}."
            )
        yield f"{name}_rgb/{index}.png", encode_png(rgb.transpose(1, 2, 0))
        yield f"{name}_depth/{index}.png", encode_png(encode_depth(depth, near, far))


def _trajectory(
    frames: Sequence[Observation], clip_planes: Mapping[str, tuple[float, float]], variation: int
) -> bytes:
    demo = _Demo()
    observations = [_observation(frame, clip_planes, variation) for frame in frames]
    vars(demo).update(_observations=observations, random_seed=None, num_reset_attempts=None)
    data = pickle.dumps(demo, _PROTOCOL)
    for ours, theirs in _RENAMED.items():
        data = data.replace(f"c{ours}\n".encode(), f"c{theirs}\n".encode(), 1)
    return data


def _observation(
    frame: Observation, clip_planes: Mapping[str, tuple[float, float]], variation: int
) -> _Observation:
    misc: dict[str, Any] = {"variation_index": variation}
    for name, (near, far) in clip_planes.items():
        for key in (f"{name}_camera_intrinsics", f"{name}_camera_extrinsics"):
            misc[key] = np.array(frame[key], np.float64)
        misc |= {f"{name}_camera_near": float(near), f"{name}_camera_far": float(far)}
    observation = _Observation()
    vars(observation).update(
        dict.fromkeys(_EMPTY_FIELDS),
        **{key: np.array(frame[key], np.float64) if key in frame else None for key in _JOINT_KEYS},
        gripper_pose=np.array(frame["gripper_pose"], np.float64),
        gripper_open=float(frame["gripper_open"] > 0.5),
        misc=misc,
    )
    return observation
