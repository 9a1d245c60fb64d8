"""Choosing and opening episodes in RLBench's layout, with no RLBench installed."""

import gc
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from armkit.helpers.camera import camera_names, checked_resolution
from armkit.helpers.camera_recording import CameraRecording
from armkit.helpers.demo import Demo
from armkit.helpers.demo_layout import (
    TRAJECTORY_FILE,
    VARIATION_FILE,
    camera_folders,
    find_episodes,
    task_folder,
    variation_folder,
)
from armkit.helpers.demo_origin import DemoOrigin, read_origin
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.inert_pickle import read_pickle
from armkit.helpers.trajectory import Trajectory, variation_number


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
def _collector_paused() -> Iterator[None]:
    """A pickle's thousands of short-lived objects would set off full collections, which are slow."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collector_paused()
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
        raise ArmkitError(f"{episode} links to {episode.readlink()}, which is gone. Mend or remove the link.")
    return Trajectory(episode / TRAJECTORY_FILE)


def _chosen_cameras(episode: Path, trajectory: Trajectory, cameras: Sequence[str] | None) -> list[str]:
    calibrated, filmed = trajectory.calibrated_cameras(), camera_folders(episode)
    usable = [name for name in calibrated if name in filmed]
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
        if name in filmed and name not in calibrated:
            raise ArmkitError(
                f"{episode / TRAJECTORY_FILE} stores no camera calibration for '{name}'. "
                f"Record it again with {name}_camera_intrinsics and {name}_camera_extrinsics in misc."
            )
        if name not in filmed:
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
