"""Opening episodes in RLBench's layout, with no RLBench installed. Images are decoded on use."""

import gc
import itertools
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import Camera, FloatArray, camera_names, checked_resolution
from armkit.helpers.demos.camera_recording import CameraRecording
from armkit.helpers.demos.gripper import GripperTrack, open_above
from armkit.helpers.demos.layout import (
    DESCRIPTIONS_FILE,
    ELSEWHERE,
    TRAJECTORY_FILE,
    VARIATION_FILE,
    DemoOrigin,
    camera_folders,
    check_episode,
    find_episodes,
    image_folder,
    read_lenses,
    read_origin,
    task_folder,
    variation_folder,
)
from armkit.helpers.demos.pickles import read_pickle
from armkit.helpers.demos.trajectory import Trajectory, variation_number
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.lens import Lens
from armkit.helpers.observation import Observation, camera_elements, camera_readings
from armkit.helpers.rotations import canonical
from armkit.helpers.sentences import checked_sentence
from armkit.helpers.spaces import Action, Pose

MAX_DESCRIPTIONS = 1000
ByCamera = tuple[tuple[str, float], ...]
DepthScale = float | Mapping[str, float] | ByCamera | None
"""Counts in a metre: for every camera, or by camera."""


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
            # To a policy that learned from measured widths, the number 1 is a width too.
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
        """All that its observations are read from."""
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
        limit: Take the first so many; fewer is an error.
        depth_scale: Counts in a metre, for a sensor's depth: 1000 for millimetres. Or a dict by camera.
        gripper_threshold: The measured `gripper_open` above which it is open; by default its changes decide.
    """
    if limit is not None and limit < 1:
        raise ArmkitError(f"rlbench.demos must be at least 1, not {limit}.")
    episodes = select_episodes(path, task, variation)
    reading = {"cameras": cameras, "resolution": resolution, "depth_scale": depth_scale}
    return open_demos(episodes, path, limit, gripper_threshold=gripper_threshold, **reading)


def open_demos(
    episodes: Sequence[Path],
    path: Path | str,
    limit: int | None,
    gripper_threshold: float | None,
    **reading: Any,
) -> list[Demo]:
    """The first so many of those that were found under `path`."""
    if limit is not None and len(episodes) < limit:
        raise ArmkitError(
            f"{limit} demos were asked for, but {path} has only {len(episodes)} that fit. "
            f"Set rlbench.demos={len(episodes)}, or record more."
        )
    read: Callable[..., Demo] = partial(open_demo, **reading)
    demos = [read(episode, gripper_threshold=gripper_threshold) for episode in episodes[:limit]]
    # A width that never changes is open or closed by what it is in the demos where it does.
    if (shown := open_above([demo.gripper for demo in demos if demo.gripper.moves])) is None:
        return demos
    return [
        demo if demo.gripper.unclear_width is None else read(demo.path, gripper_threshold=shown)
        for demo in demos
    ]


def select_episodes(
    path: Path | str, task: str | None, variation: int | str | None, *, one_task: bool = True
) -> list[Path]:
    episodes = _of_task(path, task) if one_task or task else find_episodes(path)
    return _of_variation(episodes, variation, path)


def by_variation(episodes: Sequence[Path]) -> dict[int, list[Path]]:
    groups: dict[int, list[Path]] = {}
    for episode in episodes:
        groups.setdefault(_variation(episode), []).append(episode)
    return dict(sorted(groups.items()))


def variations_in_turn(episodes: Sequence[Path]) -> list[Path]:
    """Ordered so that the first few, however many, are spread evenly over the variations."""
    turns = itertools.zip_longest(*by_variation(episodes).values())
    return [episode for turn in turns for episode in turn if episode]


def stored_tasks(path: Path | str) -> list[str]:
    return sorted(set(map(episode_task, find_episodes(path))))


def episode_task(episode: Path) -> str:
    return _task(episode) or episode.parent.name


def demo_origin(path: Path | str, *, task: str | None = None) -> DemoOrigin | None:
    """The origin of the first episode that `load_demos` would open; None for other people's demos."""
    return read_origin(_of_task(path, task)[0])


def checked_depth_scale(scale: Any, key: str = "rlbench.depth_scale") -> float | ByCamera | None:
    """In a form that a frozen config can hold."""
    with suppress(TypeError, ValueError):
        if not isinstance(scale, Mapping | list | tuple):
            if scale is None or 0 < scale < math.inf:
                return scale and float(scale)
        elif scale and all(0 < each < math.inf for each in dict(scale).values()):
            return tuple(sorted((name, float(each)) for name, each in dict(scale).items()))
    raise ArmkitError(
        f"{key} must be above 0, or such a number by camera, as in {{front:1000,wrist:10000}}; not {scale}."
    )


def scales_by_camera(scale: float | ByCamera | None, cameras: Sequence[str], blame: str) -> dict[str, Any]:
    """Leaves out a camera that it does not name. `blame` starts the error for a name that is no camera's."""
    scales: dict[str, Any] = dict(scale) if isinstance(scale, tuple) else dict.fromkeys(cameras, scale)
    for name in scales.keys() - cameras:
        raise ArmkitError(f"{blame} {unknown_choice('camera', name, cameras)}")
    return scales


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
    trajectory = _read_trajectory(episode)
    scales = scales_by_camera(
        scale, trajectory.calibrated_cameras(), f"rlbench.depth_scale does not fit {episode}."
    )
    recordings = {
        name: CameraRecording(episode, name, trajectory, resolution=size, depth_scale=scales.get(name))
        for name in _chosen_cameras(episode, trajectory, cameras)
    }
    arm, origin = trajectory.arm(), read_origin(episode)
    gripper = GripperTrack.of(arm["gripper_open"], arm.get("gripper_joint_positions"), gripper_threshold)
    ours = origin is not None and origin.simulator != ELSEWHERE and np.any(arm.get("joint_velocities", 0))
    is_scripted, keyframes = bool(ours) or trajectory.is_from_rlbench(), trajectory.keyframes()
    if gripper_threshold is None and not (is_scripted or keyframes):
        gripper = gripper.as_grasped(Pose.of(arm["gripper_pose"]).position)
    return Demo(
        path=episode,
        task=episode_task(episode),
        variation=_variation(episode, trajectory),
        origin=origin,
        lenses={name: lens for name, lens in read_lenses(episode).items() if name in recordings},
        is_scripted=is_scripted,
        keyframes=keyframes,
        arm=arm
        | {
            "gripper_open": gripper.is_open.astype(np.float32),
            "gripper_joint_positions": gripper.finger_positions(),
        },
        gripper=gripper,
        recordings=recordings,
    )


def _read_trajectory(episode: Path) -> Trajectory:
    check_episode(episode)
    return Trajectory(episode / TRAJECTORY_FILE)


def _read_descriptions(episode: Path) -> tuple[str, ...]:
    """PerAct keeps them in each episode, and RLBench in the variation's folder."""
    places = [episode, *[episode.parents[1]] * (variation_folder(episode) is not None)]
    problems = []
    for file in (place / DESCRIPTIONS_FILE for place in places if (place / DESCRIPTIONS_FILE).exists()):
        try:
            stored = read_pickle(file)
            texts = [stored] if isinstance(stored, str) else stored
            if not isinstance(texts, list | tuple):
                raise ArmkitError(f"{file} holds no list of sentences, as in RLBench before July 2023.")
            said = [text for text in texts if not isinstance(text, str) or text.strip()]
            if not 0 < len(said) <= MAX_DESCRIPTIONS:
                raise ArmkitError(f"{file} must hold 1 to {MAX_DESCRIPTIONS:,} sentences, not {len(said):,}.")
            return tuple(checked_sentence(text, f"A description in {file}") for text in said)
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
                "Set rlbench.variation to one of them, or to all; or tell it, with rlbench.goals=true."
            )
        return episodes
    if variation not in counts:
        raise ArmkitError(
            f"{path} has no demos of variation {variation!r} (it has {listing}). "
            "Set rlbench.variation to one of them, or to all."
        )
    return [episode for episode, number in zip(episodes, numbers, strict=True) if number == variation]
