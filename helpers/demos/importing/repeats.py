"""Telling, by its content, whether a recording has been imported already."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.source import Recording, Source
from armkit.helpers.demos.layout import entries
from armkit.helpers.demos.reading import Demo, open_demo
from armkit.helpers.demos.trajectory import read_trajectory
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation, read_camera
from armkit.helpers.spaces import Pose

_ROUNDING = 1e-3
"""A table that a spreadsheet saved again may have lost digits."""


class KnownDemos:
    """Paths are compared first, and then images, since a scripted motion has the same path each time."""

    def __init__(self) -> None:
        self._positions: dict[Path, FloatArray] = {}

    @classmethod
    def in_folder(cls, episodes: Path) -> "KnownDemos":
        known = cls()
        for episode in entries(episodes):
            with suppress(ArmkitError):  # What cannot be opened is no copy of a recording.
                known.add(episode, read_trajectory(episode).arm())
        return known

    def add(self, episode: Path, arm: Observation) -> None:
        self._positions[episode] = Pose.of(arm["gripper_pose"]).position

    def imported_as(self, source: Source, recording: Recording) -> Path | None:
        """The demo that an earlier import made of it. It is an error if it would now be read differently."""
        refusal = None
        for demo in self._along(recording):
            if not _has_same_colour(demo, source, recording):
                continue
            if not (what := _difference(demo, source, recording)):
                return demo.path
            if not _is_still(demo):
                refusal = ArmkitError(
                    f"{recording.poses.path.parent} is already there as {demo.path}, but the {what} would "
                    "now differ. Remove that demo to import it anew, or move the recording away to keep the "
                    "demo."
                )
        if refusal:
            raise refusal
        return None

    def original_of(self, source: Source, recording: Recording, sentences: Sequence[str]) -> Path | None:
        """The demo of this import that the recording would repeat in every respect."""
        for demo in self._along(recording):
            if demo.descriptions == tuple(sentences) and not (
                _difference(demo, source, recording) or _is_still(demo)
            ):
                return demo.path
        return None

    def _along(self, recording: Recording) -> Iterator[Demo]:
        """The demos in which the gripper takes the same path."""
        path = Pose.of(recording.arm["gripper_pose"]).position
        return (open_demo(episode) for episode, known in self._positions.items() if _close(known, path))


def _has_same_colour(demo: Demo, source: Source, recording: Recording) -> bool:
    """Compares the cameras that both have, undistorting by the present lens or by the demo's."""
    cameras = [camera.name for camera in recording.cameras if camera.name in demo.cameras]

    def matches(index: int, frame: Observation, name: str) -> bool:
        rgb, depth, camera = read_camera(frame, name)
        stored = demo.recordings[name].rgb(index)
        ways = (recording.lenses.get(name), camera), (demo.lenses.get(name), demo.calibration(name, index))
        return any(
            np.array_equal(stored, lens.undistort(rgb, depth, view.intrinsics)[0] if lens else rgb)
            for lens, view in ways
        )

    frames = enumerate(source.observations(recording, undistort=False))
    return bool(cameras) and all(matches(index, frame, name) for index, frame in frames for name in cameras)


def _is_still(demo: Demo) -> bool:
    """Whether its colour images never change, so that they tell no two recordings apart."""
    return all(
        np.array_equal(camera.rgb(0), camera.rgb(frame))
        for camera in demo.recordings.values()
        for frame in reversed(range(len(demo)))
    )


def _difference(demo: Demo, source: Source, recording: Recording) -> str | None:
    """What would differ from the demo if the recording were imported now, or None."""
    if {camera.name for camera in recording.cameras} != set(demo.cameras):
        return "set of cameras"
    arm = read_trajectory(demo.path).arm()
    for key in arm | recording.arm:
        if key not in arm or key not in recording.arm or not _close(arm[key], recording.arm[key]):
            return key
    for index, frame in enumerate(source.observations(recording)):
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
