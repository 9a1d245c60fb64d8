"""The features of an exported data set, and a demo's numbers in them."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.demos.layout import escaped
from armkit.helpers.demos.lerobot_format import (
    IMAGES,
    JOINT_FEATURES,
    KEYPOINT,
    LENS_KEY,
    STATE,
    STATE_NAMES,
    VARIATION,
    calibration_feature,
)
from armkit.helpers.demos.reading import Demo

Features = dict[str, dict[str, Any]]
PIXEL_FORMAT = "yuv444p"
"""With colour at full resolution, which small images need, and which allows sides of odd length."""
_AXES = ["height", "width", "channels"]


def colour_key(camera: str) -> str:
    return IMAGES + escaped(camera)


def depth_key(camera: str) -> str:
    return f"{colour_key(camera)}_depth"


def demo_numbers(demo: Demo, keypoints: list[int]) -> dict[str, NDArray[Any]]:
    """Each feature that is no image and no index, with a row for each frame."""
    gripper, frames = demo.gripper, np.arange(len(demo))
    state = np.c_[demo.poses, gripper.is_open if gripper.width is None else gripper.width]
    # Fingers that were not measured are made up when a demo is opened.
    arm = {**demo.arm, "gripper_joint_positions": gripper.joints}
    numbers = {STATE: state, "action": state[(frames + 1).clip(max=frames[-1])]}
    numbers |= {
        feature: values for key, feature in JOINT_FEATURES.items() if (values := arm.get(key)) is not None
    }
    for name in demo.cameras:
        cameras = [demo.calibration(name, frame) for frame in range(len(demo))]
        for part in ("intrinsics", "extrinsics"):
            rows = [getattr(camera, part).ravel() for camera in cameras]
            numbers[calibration_feature(escaped(name), part)] = np.array(rows)
    marks = {KEYPOINT: np.isin(frames, keypoints), VARIATION: np.full(len(demo), demo.variation, np.int64)}
    return {key: values.astype(np.float32) for key, values in numbers.items()} | marks


def index_numbers(frames: int, episode: int, first: int, task: int, fps: int) -> dict[str, NDArray[Any]]:
    """The features that every LeRobot data set has. `first` counts the frames of earlier episodes."""
    counts = np.arange(frames, dtype=np.int64)
    return {
        "timestamp": (counts / fps).astype(np.float32),
        "frame_index": counts,
        "episode_index": np.full_like(counts, episode),
        "index": first + counts,
        "task_index": np.full_like(counts, task),
    }


def describe_features(demo: Demo, numbers: dict[str, NDArray[Any]], fps: int) -> Features:
    """As `meta/info.json` lists them."""
    features: Features = {}
    for name, recording in demo.recordings.items():
        height, width = recording.image_shape
        video = {
            "height": height,
            "width": width,
            "codec": "h264",
            "pix_fmt": PIXEL_FORMAT,
            "fps": fps,
            "channels": 3,
        }
        info = {f"video.{key}": value for key, value in video.items()} | {
            "is_depth_map": False,
            "has_audio": False,
        }
        if lens := demo.lenses.get(name):
            info[LENS_KEY] = asdict(lens)
        features[colour_key(name)] = {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": _AXES,
            "info": info,
        }
        # As images and not as LeRobot's depth video, which keeps 12 bits and turns a hole into 10 mm.
        info = {"is_depth_map": True, "depth_unit": "mm"}
        features[depth_key(name)] = {
            "dtype": "image",
            "shape": [height, width, 1],
            "names": _AXES,
            "info": info,
        }
    for key, values in numbers.items():
        names = list(STATE_NAMES) if key in (STATE, "action") else None
        features[key] = {"dtype": values.dtype.name, "shape": list(values.shape[1:] or [1]), "names": names}
    return features
