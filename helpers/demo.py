"""One recorded episode, whose images stay on disk until a frame is asked for."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray
from armkit.helpers.camera_recording import CameraRecording
from armkit.helpers.demo_origin import DemoOrigin
from armkit.helpers.errors import unknown_choice
from armkit.helpers.observation import Observation, camera_elements, camera_readings


@dataclass(frozen=True, kw_only=True, eq=False)
class Demo:
    """A sequence of observations, made by `load_demos`. Each `demo[i]` decodes that frame afresh."""

    path: Path
    task: str
    variation: int
    origin: DemoOrigin | None
    """None unless armkit recorded it."""
    _keyframes: tuple[int, ...]
    """The keypoints that its recorder chose; usually none."""
    arm: Mapping[str, FloatArray] = field(repr=False)
    """The arm's keys of an observation, with one row per frame."""
    _recordings: Mapping[str, CameraRecording] = field(repr=False)

    @property
    def cameras(self) -> tuple[str, ...]:
        return tuple(self._recordings)

    @property
    def resolution(self) -> tuple[int, int]:
        """(width, height) as loaded. Of the first camera, if none was asked for and they differ."""
        height, width = self._recordings[self.cameras[0]].image_shape
        return width, height

    def __len__(self) -> int:
        return len(self.arm["gripper_pose"])

    def __getitem__(self, frame: int) -> Observation:
        return self._decode(range(len(self))[operator.index(frame)], camera_elements)

    def __iter__(self) -> Iterator[Observation]:
        return (self[frame] for frame in range(len(self)))

    def action(self, frame: int) -> NDArray[np.float32]:
        """The action that ends at this frame: position, unit quaternion xyzw with w >= 0, gripper open."""
        position, quat = np.split(self.arm["gripper_pose"][frame], [3])
        quat = quat / np.linalg.norm(quat) * (-1 if quat[3] < 0 else 1)
        return np.hstack([position, quat, self.arm["gripper_open"][frame]]).astype(np.float32)

    def calibration(self, camera: str, frame: int) -> Camera:
        """At the loaded resolution."""
        if camera not in self._recordings:
            raise unknown_choice("loaded camera", camera, self.cameras)
        return self._recordings[camera].calibration(frame)

    def _without_clouds(self, frame: int) -> Observation:
        """All of `demo[frame]` but the point clouds, for a reader that rebuilds them from depth."""
        return self._decode(frame, camera_readings)

    def _decode(self, frame: int, camera_part: Callable[..., Observation]) -> Observation:
        observation = {key: np.array(column[frame]) for key, column in self.arm.items()}
        for name, camera in self._recordings.items():
            observation |= camera_part(
                name, camera.rgb(frame), camera.depth(frame), camera.calibration(frame)
            )
        return observation
