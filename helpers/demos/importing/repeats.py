"""Telling, by its content, whether a take has been imported already."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.source import Recording, Source
from armkit.helpers.demos.layout import TRAJECTORY_FILE, entries
from armkit.helpers.demos.reading import Demo, open_demo
from armkit.helpers.demos.trajectory import Trajectory
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation, read_camera

_ROUNDING = 1e-3
"""A table that a spreadsheet saved again may have lost digits."""


class KnownDemos:
    """Images are decoded only where the gripper's path is the same, which a scripted motion's also is."""

    def __init__(self) -> None:
        self._positions: dict[Path, FloatArray] = {}

    @classmethod
    def in_folder(cls, episodes: Path) -> "KnownDemos":
        known = cls()
        for episode in entries(episodes):
            with suppress(ArmkitError):  # What cannot be opened is no copy of a take.
                known.add(episode, Trajectory(episode / TRAJECTORY_FILE).arm())
        return known

    def add(self, episode: Path, arm: Observation) -> None:
        self._positions[episode] = arm["gripper_pose"][:, :3]

    def imported_as(self, source: Source, take: Recording) -> Path | None:
        """The demo that an earlier import made of this take. It is an error if that read it otherwise."""
        refusal = None
        for demo in self._along(take):
            if not _has_same_colour(demo, source, take):
                continue
            if not (what := _difference(demo, source, take)):
                return demo.path
            if not _is_still(demo):
                refusal = ArmkitError(
                    f"{take.poses.path.parent} is already there as {demo.path}, but the {what} would now "
                    "differ. Remove that demo to import it anew, or move the recording away to keep the demo."
                )
        if refusal:
            raise refusal
        return None

    def original_of(self, source: Source, take: Recording, sentences: Sequence[str]) -> Path | None:
        """The demo of this import that the take would repeat in every respect."""
        for demo in self._along(take):
            if demo.descriptions == tuple(sentences) and not (
                _difference(demo, source, take) or _is_still(demo)
            ):
                return demo.path
        return None

    def _along(self, take: Recording) -> Iterator[Demo]:
        """Those in which the gripper takes the same path."""
        path = take.arm["gripper_pose"][:, :3]
        return (open_demo(episode) for episode, known in self._positions.items() if _close(known, path))


def _has_same_colour(demo: Demo, source: Source, take: Recording) -> bool:
    """In the cameras that both have, with the take undistorted as it is now or as the demo was."""
    cameras = [camera.name for camera in take.cameras if camera.name in demo.cameras]

    def matches(index: int, frame: Observation, name: str) -> bool:
        rgb, depth, camera = read_camera(frame, name)
        stored = demo.recordings[name].rgb(index)
        ways = (take.lenses.get(name), camera), (demo.lenses.get(name), demo.calibration(name, index))
        return any(
            np.array_equal(stored, lens.undistort(rgb, depth, view.intrinsics)[0] if lens else rgb)
            for lens, view in ways
        )

    frames = enumerate(source.observations(take, undistort=False))
    return bool(cameras) and all(matches(index, frame, name) for index, frame in frames for name in cameras)


def _is_still(demo: Demo) -> bool:
    """Whether its colour images never change, so that they tell no two takes apart."""
    return all(
        np.array_equal(camera.rgb(0), camera.rgb(frame))
        for camera in demo.recordings.values()
        for frame in reversed(range(len(demo)))
    )


def _difference(demo: Demo, source: Source, take: Recording) -> str | None:
    """What importing the take now would give otherwise than the demo has it."""
    if {camera.name for camera in take.cameras} != set(demo.cameras):
        return "set of cameras"
    arm = Trajectory(demo.path / TRAJECTORY_FILE).arm()
    for key in arm | take.arm:
        if key not in arm or key not in take.arm or not _close(arm[key], take.arm[key]):
            return key
    for index, frame in enumerate(source.observations(take)):
        for name in demo.cameras:
            rgb, depth, camera = read_camera(frame, name)
            stored = demo.calibration(name, index)
            if not (
                _close(stored.intrinsics, camera.intrinsics) and _close(stored.extrinsics, camera.extrinsics)
            ):
                return f"calibration of camera {name}"
            if not np.array_equal(demo.recordings[name].rgb(index), rgb):
                return f"undistorted colour of camera {name}"
            if not _close(demo.recordings[name].depth(index), depth):
                return f"depth of camera {name}"
    return None


def _close(one: FloatArray, other: FloatArray) -> bool:
    return np.size(one) == np.size(other) and np.allclose(np.ravel(one), np.ravel(other), atol=_ROUNDING)
