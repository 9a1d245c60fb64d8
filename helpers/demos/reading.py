"""Opening episodes in RLBench's layout, with no RLBench installed. Images are decoded on use."""

import gc
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, camera_names, checked_resolution
from armkit.helpers.demos.camera_recording import CameraRecording
from armkit.helpers.demos.glitches import Jumps
from armkit.helpers.demos.gripper import GripperTrack, open_above
from armkit.helpers.demos.images import ByCamera, checked_depth_scale, scales_by_camera
from armkit.helpers.demos.layout import (
    DESCRIPTIONS_FILE,
    ELSEWHERE,
    TRAJECTORY_FILE,
    DemoOrigin,
    camera_folders,
    image_folder,
    read_metadata,
    variation_folder,
)
from armkit.helpers.demos.pickles import read_pickle
from armkit.helpers.demos.selection import episode_task, episode_variation, select_episodes
from armkit.helpers.demos.trajectory import Trajectory, read_trajectory
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.lens import Lens
from armkit.helpers.observation import Observation, camera_elements, camera_readings
from armkit.helpers.rotations import canonical
from armkit.helpers.sentences import checked_sentence
from armkit.helpers.spaces import Action, Pose

MAX_DESCRIPTIONS = 1000
DepthScale = float | Mapping[str, float] | ByCamera | None
"""A depth image's counts per metre: one number for all cameras, or one for each."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Demo:
    """A sequence of observations, made by `load_demos`. Each `demo[i]` decodes that frame afresh."""

    path: Path
    task: str
    variation: int
    origin: DemoOrigin | None
    """None unless armkit wrote it."""
    lenses: Mapping[str, Lens] = field(default_factory=dict, repr=False)
    """Of the loaded cameras whose images were undistorted on import."""
    is_scripted: bool
    """RLBench or the embedded simulator recorded it."""
    keyframes: tuple[int, ...]
    """The keypoints that its recorder chose; usually none."""
    arm: Mapping[str, FloatArray] = field(repr=False)
    """The arm's keys of an observation, with one row per frame."""
    gripper: GripperTrack = field(repr=False)
    recordings: Mapping[str, CameraRecording] = field(repr=False)

    @property
    def cameras(self) -> tuple[str, ...]:
        return tuple(self.recordings)

    @property
    def poses(self) -> FloatArray:
        """The gripper's pose in each frame (N, 7). `Pose.of` splits it."""
        return self.arm["gripper_pose"]

    @property
    def positions(self) -> FloatArray:
        """The gripper's position in each frame (N, 3)."""
        return Pose.of(self.poses).position

    @cached_property
    def jumps(self) -> Jumps:
        return Jumps.of(self.poses, self.keyframes)

    @property
    def valid_frames(self) -> NDArray[np.intp]:
        """All but those whose pose is a glitch."""
        return self.jumps.valid_frames(len(self))

    @property
    def resolution(self) -> tuple[int, int]:
        """(width, height) as loaded. Of the first camera, if none was asked for and they differ."""
        height, width = self.recordings[self.cameras[0]].image_shape
        return width, height

    @cached_property
    def descriptions(self) -> tuple[str, ...]:
        """Sentences that each say what it does. There are none if its file of them is missing or bad."""
        try:
            return _read_descriptions(self.path)
        except ArmkitError:
            return ()

    def goal_sentences(self) -> tuple[str, ...]:
        """The descriptions, or an error that says why there are none."""
        try:
            return self.descriptions or _read_descriptions(self.path)
        except ArmkitError as error:
            raise ArmkitError(
                f"{error} A policy with goals needs a sentence for each demo: pickle a list of them there, "
                "or give descriptions= to write_demo, or --description to `armkit demos import`."
            ) from None

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, frame: int) -> Observation:
        observation = self._decode(range(len(self))[operator.index(frame)], camera_elements)
        if self.gripper.width is not None:
            # A policy that learned from measured widths would read the number 1 as a width.
            observation["gripper_open"] = observation["gripper_open"].astype(bool)
        for name, lens in self.lenses.items():
            observation |= {f"{name}_undistorted": np.array(True), f"{name}_lens": lens.as_array()}
        return observation

    def __iter__(self) -> Iterator[Observation]:
        return (self[frame] for frame in range(len(self)))

    def action(self, frame: int) -> NDArray[np.float32]:
        """The action that ends at this frame: position, unit quaternion xyzw with w >= 0, gripper open."""
        position, quat = Pose.of(self.poses[frame])
        action = Action(position, canonical(quat / np.linalg.norm(quat)), self.arm["gripper_open"][[frame]])
        return np.concatenate(action, dtype=np.float32)

    def calibration(self, camera: str, frame: int) -> Camera:
        """At the loaded resolution."""
        if camera not in self.recordings:
            raise unknown_choice("loaded camera", camera, self.cameras)
        return self.recordings[camera].calibration(frame)

    def files(self) -> Iterator[Path]:
        """The files that its observations are read from."""
        yield self.path / TRAJECTORY_FILE
        for camera in self.recordings.values():
            yield from camera.files()

    def without_clouds(self, frame: int) -> Observation:
        """All of `demo[frame]` but the point clouds, for a reader that rebuilds them from depth."""
        return self._decode(frame, camera_readings)

    def _decode(self, frame: int, camera_part: Callable[..., Observation]) -> Observation:
        observation = {key: np.array(column[frame]) for key, column in self.arm.items()}
        for name, camera in self.recordings.items():
            observation |= camera_part(
                name, camera.rgb(frame), camera.depth(frame), camera.calibration(frame)
            )
        return observation


def load_demos(
    path: Path | str,
    *,
    cameras: Sequence[str] | None = None,
    resolution: Sequence[int] | None = None,
    task: str | None = None,
    variation: int | str | None = "all",
    limit: int | None = None,
    depth_scale: DepthScale = None,
    gripper_threshold: float | None = None,
) -> list[Demo]:
    """Open the episodes under a data root, a task, a variation or one episode. Images are decoded on use.

    Args:
        cameras: By default, all that an episode has.
        resolution: (width, height); by default, as recorded.
        task: Needed where `path` holds several.
        variation: A number, or "all". None takes the only one present and refuses a mixture.
        limit: How many to open, from the first on. It is an error if there are fewer.
        depth_scale: Counts in a metre, for a sensor's depth: 1000 for millimetres. Or a dict by camera.
        gripper_threshold: The measured `gripper_open` above which it is open; by default its changes decide.
    """
    if limit is not None and limit < 1:
        raise ArmkitError(f"rlbench.demos must be at least 1, not {limit}.")
    episodes = select_episodes(path, task, variation)
    reading = {"cameras": cameras, "resolution": resolution, "depth_scale": depth_scale}
    return open_demos(episodes, path, limit, gripper_threshold=gripper_threshold, **reading)


def open_demos(episodes: Sequence[Path], path: Path | str, limit: int | None, **reading: Any) -> list[Demo]:
    """Open the first `limit` of the episodes that were found under `path`, with `open_demo`'s arguments."""
    if limit is not None and len(episodes) < limit:
        raise ArmkitError(
            f"{limit} demos were asked for, but {path} has only {len(episodes)} that fit. "
            f"Set rlbench.demos={len(episodes)}, or record more."
        )
    demos = [open_demo(episode, **reading) for episode in episodes[:limit]]
    # A gripper width that never changes is classed as open or closed by the demos in which it does change.
    reading["gripper_threshold"] = open_above([demo.gripper for demo in demos if demo.gripper.moves])
    if reading["gripper_threshold"] is None:
        return demos
    return [demo if demo.gripper.unclear_width is None else open_demo(demo.path, **reading) for demo in demos]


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
    depth_scale: DepthScale = None,
    gripper_threshold: float | None = None,
) -> Demo:
    """Open one episode's folder, checking all that can be checked without decoding every image."""
    size = None if resolution is None else checked_resolution(resolution)
    scale = checked_depth_scale(depth_scale)
    trajectory = read_trajectory(episode)
    scales = scales_by_camera(
        scale, trajectory.calibrated_cameras(), f"rlbench.depth_scale does not fit {episode}."
    )
    recordings = {
        name: CameraRecording(episode, name, trajectory, resolution=size, depth_scale=scales.get(name))
        for name in _chosen_cameras(episode, trajectory, cameras)
    }
    arm = trajectory.arm()
    origin, lenses = read_metadata(episode)
    gripper = GripperTrack.of(arm["gripper_open"], arm.get("gripper_joint_positions"), gripper_threshold)
    is_simulated = origin is not None and origin.simulator != ELSEWHERE
    has_velocities = bool(np.any(arm.get("joint_velocities", 0)))
    is_scripted = (is_simulated and has_velocities) or trajectory.is_from_rlbench()
    keyframes = trajectory.keyframes()
    if gripper_threshold is None and not (is_scripted or keyframes):
        gripper = gripper.as_grasped(Pose.of(arm["gripper_pose"]).position)
    return Demo(
        path=episode,
        task=episode_task(episode, origin),
        variation=episode_variation(episode, trajectory),
        origin=origin,
        lenses={name: lens for name, lens in lenses.items() if name in recordings},
        is_scripted=is_scripted,
        keyframes=keyframes,
        arm=arm | gripper.observed(),
        gripper=gripper,
        recordings=recordings,
    )


def _read_descriptions(episode: Path) -> tuple[str, ...]:
    """PerAct keeps them in each episode, and RLBench in the variation's folder."""
    places = [episode] if variation_folder(episode) is None else [episode, episode.parents[1]]
    problems = []
    for file in (place / DESCRIPTIONS_FILE for place in places if (place / DESCRIPTIONS_FILE).exists()):
        try:
            stored = read_pickle(file)
            texts = [stored] if isinstance(stored, str) else stored
            if not isinstance(texts, list | tuple):
                raise ArmkitError(f"{file} holds no list of sentences, as in RLBench before July 2023.")
            sentences = [text for text in texts if not isinstance(text, str) or text.strip()]
            if not 0 < (count := len(sentences)) <= MAX_DESCRIPTIONS:
                raise ArmkitError(f"{file} must hold 1 to {MAX_DESCRIPTIONS:,} sentences, not {count:,}.")
            return tuple(checked_sentence(text, f"A description in {file}") for text in sentences)
        except ArmkitError as error:
            problems.append(error)
    raise problems[0] if problems else ArmkitError(f"{episode / DESCRIPTIONS_FILE} is missing.")


def _chosen_cameras(episode: Path, trajectory: Trajectory, cameras: Sequence[str] | None) -> list[str]:
    calibrated, recorded = trajectory.calibrated_cameras(), camera_folders(episode)
    recorded += [name for name in calibrated if trajectory.has_images(name)]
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
            absent = "depth" if image_folder(episode, name, "rgb").is_dir() else "rgb"
            hint = unknown_choice("camera", name, usable) if usable else "Copy or record the episode again."
            raise ArmkitError(f"{image_folder(episode, name, absent)} is missing. {hint}")
    return chosen
