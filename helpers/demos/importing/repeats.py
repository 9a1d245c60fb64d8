"""Telling, by its content, whether a recording has been imported already."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.recording import Recording
from armkit.helpers.demos.layout import entries
from armkit.helpers.demos.reading import Demo, open_demo
from armkit.helpers.demos.trajectory import read_trajectory
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation, read_camera
from armkit.helpers.spaces import Pose

_ROUNDING = 1e-3
"""A table that a spreadsheet saved again may have lost digits."""
Arms = Mapping[Path, Observation]
"""For each demo, the arm's keys of its observations, with a row for each frame."""


def stored_arms(episodes: Path) -> Arms:
    arms = {}
    for episode in entries(episodes):
        with suppress(ArmkitError):  # What cannot be opened is no copy of a recording.
            arms[episode] = read_trajectory(episode).arm()
    return arms


def imported_as(recording: Recording, demos: Arms) -> Path | None:
    """The demo that an earlier import made of it. It is an error if it would now be read differently."""
    refusal = None
    for demo in _with_same_path(recording, demos):
        if not _has_same_colour(demo, recording):
            continue
        if not (what := _difference(demo, recording)):
            return demo.path
        if not _is_still(demo):
            refusal = ArmkitError(
                f"{recording.path} is already there as {demo.path}, but the {what} would now "
                "differ. Remove that demo to import it anew, or move the recording away to keep the demo."
            )
    if refusal:
        raise refusal
    return None


def original_of(recording: Recording, sentences: Sequence[str], demos: Arms) -> Path | None:
    """The demo of this import that the recording would repeat in every respect."""
    for demo in _with_same_path(recording, demos):
        if demo.descriptions == tuple(sentences) and not (_difference(demo, recording) or _is_still(demo)):
            return demo.path
    return None


def _with_same_path(recording: Recording, demos: Arms) -> Iterator[Demo]:
    """Only these are worth decoding. Their images must match too, since a scripted path is the same twice."""
    path = Pose.of(recording.arm["gripper_pose"]).position
    for episode, arm in demos.items():
        if _close(Pose.of(arm["gripper_pose"]).position, path):
            yield open_demo(episode)


def _has_same_colour(demo: Demo, recording: Recording) -> bool:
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

    frames = enumerate(recording.observations(undistort=False))
    return bool(cameras) and all(matches(index, frame, name) for index, frame in frames for name in cameras)


def _is_still(demo: Demo) -> bool:
    """Whether its colour images never change, so that they tell no two recordings apart."""
    return all(
        np.array_equal(camera.rgb(0), camera.rgb(frame))
        for camera in demo.recordings.values()
        for frame in reversed(range(len(demo)))
    )


def _difference(demo: Demo, recording: Recording) -> str | None:
    """What would differ from the demo if the recording were imported now, or None."""
    if {camera.name for camera in recording.cameras} != set(demo.cameras):
        return "set of cameras"
    arm = read_trajectory(demo.path).arm()
    for key in arm | recording.arm:
        if key not in arm or key not in recording.arm or not _close(arm[key], recording.arm[key]):
            return key
    for index, frame in enumerate(recording.observations()):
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
