"""Opening episodes in RLBench's layout, with no RLBench installed. Images are decoded on use."""

import gc
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import (
    Camera,
    FloatArray,
    camera_names,
    checked_resolution,
    resize_depth,
    resize_intrinsics,
    resize_rgb,
)
from armkit.helpers.demos.images import MAX_IMAGE_BYTES, decode_depth, decode_sensor_depth, png_size, read_png
from armkit.helpers.demos.layout import (
    TRAJECTORY_FILE,
    VARIATION_FILE,
    DemoOrigin,
    camera_folders,
    find_episodes,
    frame_pattern,
    read_origin,
    task_folder,
    variation_folder,
)
from armkit.helpers.demos.pickles import read_pickle
from armkit.helpers.demos.trajectory import Trajectory, variation_number
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.files import check_file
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
    _recordings: Mapping[str, "CameraRecording"] = field(repr=False)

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

    def _files(self) -> Iterator[Path]:
        """All that its observations are read from."""
        yield self.path / TRAJECTORY_FILE
        for camera in self._recordings.values():
            yield from (camera._path(kind, frame) for frame in range(len(self)) for kind in ("rgb", "depth"))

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


class CameraRecording:
    """One camera's frames of an episode: checked when it is opened, decoded one at a time."""

    def __init__(
        self,
        episode: Path,
        name: str,
        trajectory: Trajectory,
        *,
        resolution: tuple[int, int] | None,
        depth_scale: float | None,
    ) -> None:
        self._folders = {kind: episode / f"{name}_{kind}" for kind in ("rgb", "depth")}
        self._patterns = {kind: frame_pattern(folder, kind) for kind, folder in self._folders.items()}
        for kind, folder in self._folders.items():
            for frame in range(len(trajectory)):
                # As text, because making a Path takes longer than the check.
                check_file(f"{folder}/{self._patterns[kind].format(frame)}", MAX_IMAGE_BYTES)
        width, height = png_size(self._path("rgb", 0))
        self._stored_shape = height, width
        self.image_shape = self._stored_shape if resolution is None else (resolution[1], resolution[0])
        self._intrinsics, self._extrinsics = trajectory.calibration(name)
        self._check_calibrated_size()
        self._depth_scale = depth_scale
        self._clip_planes = trajectory.clip_planes(name) if depth_scale is None else None

    def calibration(self, frame: int) -> Camera:
        intrinsics = resize_intrinsics(self._intrinsics[frame], self._stored_shape, self.image_shape)
        return Camera(intrinsics, self._extrinsics[frame].copy())

    def rgb(self, frame: int) -> NDArray[np.uint8]:
        """(H, W, 3)."""
        image = self._read("rgb", frame)
        if image.dtype != np.uint8:
            raise ArmkitError(f"{self._path('rgb', frame)} has 16 bits a channel. Save colour with 8.")
        return resize_rgb(image if image.ndim == 3 else np.dstack([image] * 3), self.image_shape)

    def depth(self, frame: int) -> FloatArray:
        """(H, W) in metres, 0 in a hole."""
        image = self._depth_image(frame)
        if self._depth_scale is not None:
            depth = decode_sensor_depth(image, self._depth_scale)
        elif image.ndim == 3 and self._clip_planes is not None:
            depth = decode_depth(image, *self._clip_planes[frame])
        else:
            cause = "is a grey image" if image.ndim == 2 else "has no near and far planes stored with it"
            raise ArmkitError(
                f"{self._path('depth', frame)} {cause}, so its unit is unknown. "
                "Set rlbench.depth_scale to the counts in a metre: 1000 for millimetres."
            )
        return resize_depth(depth, self.image_shape)

    def verify(self) -> bool:
        """Read every image, and tell whether depth is in RLBench's encoding, whose unit is known."""
        encoded = True
        for frame in range(len(self._intrinsics)):
            self.rgb(frame)
            encoded &= self._depth_image(frame).ndim == 3
        return encoded and self._clip_planes is not None

    def _depth_image(self, frame: int) -> NDArray[Any]:
        image = self._read("depth", frame)
        if image.ndim == 3 and image.dtype != np.uint8:
            raise ArmkitError(f"{self._path('depth', frame)} is 16-bit colour. Save depth as 16-bit grey.")
        return image

    def _path(self, kind: str, frame: int) -> Path:
        return self._folders[kind] / self._patterns[kind].format(frame)

    def _read(self, kind: str, frame: int) -> NDArray[Any]:
        image = read_png(self._path(kind, frame))
        if image.shape[:2] != self._stored_shape:
            height, width = self._stored_shape
            raise ArmkitError(
                f"{self._path(kind, frame)} is {image.shape[1]}x{image.shape[0]}, but the camera's first "
                f"colour frame is {width}x{height}. Colour and depth must share one size and viewpoint."
            )
        return image

    def _check_calibrated_size(self) -> None:
        """RLBench, known by its negative focal lengths, puts the principal point at the image's centre."""
        (fx, _, cx), (_, fy, cy), _ = self._intrinsics[0]
        height, width = self._stored_shape
        # Its two focal lengths are computed apart, and so may differ by rounding.
        if fx < 0 and np.allclose([fx, cx * height], [fy, cy * width]) and abs(cx - width / 2) > 0.5:
            raise ArmkitError(
                f"{self._path('rgb', 0)} is {width}x{height}, but was calibrated at {2 * cx:g}x{2 * cy:g}. "
                "Use the images as they were recorded; rlbench.camera_resolution resizes them correctly."
            )


def load_demos(
    path: Path | str,
    *,
    cameras: Sequence[str] | None = None,
    resolution: Sequence[int] | None = None,
    task: str | None = None,
    variation: int | str | None = "all",
    limit: int | None = None,
    depth_scale: float | None = None,
) -> list[Demo]:
    """Open the episodes under a data root, a task, a variation or one episode. Images are decoded on use.

    Args:
        cameras: By default, all that an episode has.
        resolution: (width, height); by default, as recorded.
        task: Needed where `path` holds several.
        variation: A number, or "all". None takes the only one present and refuses a mixture.
        limit: Take the first so many; fewer is an error.
        depth_scale: Counts in a metre, for a sensor's depth images: 1000 for millimetres.
    """
    if limit is not None and limit < 1:
        raise ArmkitError(f"rlbench.demos must be at least 1, not {limit}.")
    episodes = _of_variation(_of_task(path, task), variation, path)
    if limit is not None and len(episodes) < limit:
        raise ArmkitError(
            f"{limit} demos were asked for, but {path} has only {len(episodes)} that fit. "
            f"Set rlbench.demos={len(episodes)}, or record more."
        )
    return [
        open_demo(episode, cameras=cameras, resolution=resolution, depth_scale=depth_scale)
        for episode in episodes[:limit]
    ]


def demo_origin(path: Path | str, *, task: str | None = None) -> DemoOrigin | None:
    """The origin of the first episode that `load_demos` would open; None for other people's demos."""
    return read_origin(_of_task(path, task)[0])


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """A pickle's thousands of short-lived objects would set off full collections, which are slow."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_garbage_collection_paused()
def open_demo(
    episode: Path,
    *,
    cameras: Sequence[str] | None = None,
    resolution: Sequence[int] | None = None,
    depth_scale: float | None = None,
) -> Demo:
    """Open one episode's folder, checking all that can be checked without decoding every image."""
    size = None if resolution is None else checked_resolution(resolution)
    if depth_scale is not None and not 0 < depth_scale < math.inf:
        raise ArmkitError(f"rlbench.depth_scale must be above 0, not {depth_scale}.")
    trajectory = _read_trajectory(episode)
    recordings = {
        name: CameraRecording(episode, name, trajectory, resolution=size, depth_scale=depth_scale)
        for name in _chosen_cameras(episode, trajectory, cameras)
    }
    return Demo(
        path=episode,
        task=_task(episode) or episode.parent.name,
        variation=_variation(episode, trajectory),
        origin=read_origin(episode),
        _keyframes=trajectory.keyframes(),
        arm=trajectory.arm(),
        _recordings=recordings,
    )


def _read_trajectory(episode: Path) -> Trajectory:
    if episode.is_symlink() and not episode.exists():
        raise ArmkitError(f"{episode} links to {episode.readlink()}, which is gone. Fix or remove the link.")
    return Trajectory(episode / TRAJECTORY_FILE)


def _chosen_cameras(episode: Path, trajectory: Trajectory, cameras: Sequence[str] | None) -> list[str]:
    calibrated, recorded = trajectory.calibrated_cameras(), camera_folders(episode)
    usable = [name for name in calibrated if name in recorded]
    if cameras is None:
        if not usable:
            raise ArmkitError(
                f"{episode} has no <camera>_rgb and <camera>_depth folders for any calibrated camera "
                f"({', '.join(calibrated)}). Copy or record the episode again."
            )
        return usable
    chosen = list(camera_names(cameras))
    if not chosen:
        raise ArmkitError("rlbench.cameras must name at least one camera.")
    for name in chosen:
        if name in recorded and name not in calibrated:
            raise ArmkitError(
                f"{episode / TRAJECTORY_FILE} stores no camera calibration for '{name}'. "
                f"Record it again with {name}_camera_intrinsics and {name}_camera_extrinsics in misc."
            )
        if name not in recorded:
            absent = "depth" if (episode / f"{name}_rgb").is_dir() else "rgb"
            hint = unknown_choice("camera", name, usable) if usable else "Copy or record the episode again."
            raise ArmkitError(f"{episode / f'{name}_{absent}'} is missing. {hint}")
    return chosen


def _task(episode: Path) -> str | None:
    origin = read_origin(episode)
    return origin.task if origin else task_folder(episode)


def _of_task(path: Path | str, task: str | None) -> list[Path]:
    tasks = {episode: _task(episode) for episode in find_episodes(path)}
    names = sorted({name for name in tasks.values() if name})
    if task is not None and names:
        # Colosseum numbers a task's folders by the factor that each varies.
        numbered = [name for name in names if re.fullmatch(rf"{re.escape(task)}_\d+", name)]
        if task not in names and not numbered:
            raise ArmkitError(f"{unknown_choice('demos of task', task, names)} Looked in {path}.")
        names = [task] if task in names else numbered
    if len(names) > 1:
        raise ArmkitError(f"{path} holds several tasks: {', '.join(names)}. Name one, or its folder.")
    return [episode for episode, name in tasks.items() if name is None or name in names]


def _variation(episode: Path, trajectory: Trajectory | None = None) -> int:
    """From the cheapest source that has it. The pickled Demo's own attribute is always 0 in PerAct."""
    file = episode / VARIATION_FILE
    if file.exists():
        return variation_number(read_pickle(file), file)
    if (number := variation_folder(episode)) is not None:
        return number
    return (trajectory or _read_trajectory(episode)).variation() or 0


def _of_variation(episodes: list[Path], variation: int | str | None, path: Path | str) -> list[Path]:
    if variation == "all":
        return episodes
    numbers = [_variation(episode) for episode in episodes]
    counts = Counter(numbers)
    listing = ", ".join(f"{count} of variation {number}" for number, count in sorted(counts.items()))
    if variation is None:
        if len(counts) > 1:
            raise ArmkitError(
                f"{path} mixes variations ({listing}), and the policy is not told which one is wanted. "
                "Set rlbench.variation to one of them, or to all."
            )
        return episodes
    if variation not in counts:
        raise ArmkitError(
            f"{path} has no demos of variation {variation!r} (it has {listing}). "
            "Set rlbench.variation to one of them, or to all."
        )
    return [episode for episode, number in zip(episodes, numbers, strict=True) if number == variation]
