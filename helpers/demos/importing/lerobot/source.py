"""A LeRobot data set's episodes as recordings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray, is_rigid
from armkit.helpers.demos.importing.cameras import (
    CALIBRATION_FILES,
    CameraImages,
    depth_scales,
    given_cameras,
    named_cameras,
    no_calibration,
)
from armkit.helpers.demos.importing.columns import NamedColumns
from armkit.helpers.demos.importing.documents import Keys
from armkit.helpers.demos.importing.flags import Flags
from armkit.helpers.demos.importing.intrinsics import FOCAL_KEYS, Intrinsics, read_intrinsics
from armkit.helpers.demos.importing.lerobot.dataset import Dataset, Episode, check_present
from armkit.helpers.demos.importing.lerobot.features import (
    ColumnNames,
    arm_columns,
    calibration_features,
    find_cameras,
)
from armkit.helpers.demos.importing.lerobot.images import Job, check_depth_video, depth_scale, image_jobs
from armkit.helpers.demos.importing.recording import (
    CameraTrack,
    Decode,
    Images,
    Recording,
    Source,
    checked_sentences,
)
from armkit.helpers.demos.layout import checked_variation, child
from armkit.helpers.demos.lerobot_format import JOINT_FEATURES, KEYPOINT, LENS_KEY, VARIATION
from armkit.helpers.errors import ArmkitError, prefixed
from armkit.helpers.lens import Lens

_PARTS = ("intrinsics", "extrinsics")
Numbers = Mapping[str, NDArray[Any]]
"""An episode's features, each flat with a row for each frame."""


class LeRobotSource(Source):
    kind = "a LeRobot data set"

    def __init__(self, path: Path, flags: Flags) -> None:
        self.path, self._dataset = path, Dataset(path)
        features = self._dataset.info.features
        with prefixed(str(path)):
            self._cameras = find_cameras(features, named_cameras(flags))
            names = [camera.name for camera in self._cameras]
            beside = child(path / "meta", *CALIBRATION_FILES) or child(path, *CALIBRATION_FILES)
            self._given, self._scales = given_cameras(flags, names, beside), depth_scales(flags, names)
            self._own = {
                each.name: calibration_features(features, each, len(names) == 1) for each in self._cameras
            }
            for camera in self._cameras:
                check_depth_video(camera.depth, features[camera.depth])
                given, own = self._given[camera.name], self._own[camera.name]
                if lacking := [part for part in _PARTS if not (part in own or getattr(given, part))]:
                    raise no_calibration(camera.name, " or ".join(lacking))
            self._names = ColumnNames(features)
            self._arm = arm_columns(flags, self._names)
        self._is_ours = KEYPOINT in self._names.sizes and VARIATION in self._names.sizes
        self.knows_gripper = self._is_ours
        self._episodes = {Path(f"{path}:episode_{each.index}"): each for each in self._dataset.episodes()}
        self.episodes = list(self._episodes)

    def describe(self) -> list[str]:
        return [
            *(camera.describe() for camera in self._cameras),
            *(line for camera in self._given.values() for line in camera.describe()),
            *self._arm.describe(),
        ]

    def open(self, episode: Path) -> Recording:
        entry, places = self._episodes[episode], self._names.places
        with prefixed(str(episode)):
            for key, (video, _) in entry.videos.items():
                if any(key in (camera.colour, camera.depth) for camera in self._cameras):
                    check_present(video)
            numbers = self._dataset.numbers(entry, self._numeric_keys)
            table = NamedColumns(
                episode, entry.length, lambda name: numbers[places[name][0]][:, places[name][1]]
            )
            arm = self._arm.read(table)
            if (joints := JOINT_FEATURES["joint_positions"]) in numbers:
                arm.setdefault("joint_positions", numbers[joints])
            return Recording(
                path=episode,
                arm=arm,
                cameras=[self._track(camera, numbers, arm["gripper_pose"]) for camera in self._cameras],
                images=partial(self._jobs, entry),
                sentences=checked_sentences(
                    partial(self._sentences, entry, numbers), f"The task of {episode}"
                ),
                variation=checked_variation(numbers[VARIATION][0, 0]) if self._is_ours else 0,
                keypoints=np.flatnonzero(numbers[KEYPOINT]).tolist() if self._is_ours else (),
            )

    @cached_property
    def _numeric_keys(self) -> list[str]:
        keys = [self._names.places[name][0] for names in self._arm.columns.values() for name in names]
        keys += [key for own in self._own.values() for key in own.values()]
        keys += [JOINT_FEATURES["joint_positions"], KEYPOINT, VARIATION, "task_index"]
        return [key for key in dict.fromkeys(keys) if key in self._names.sizes]

    @cached_property
    def _tasks(self) -> dict[int, Any]:
        return self._dataset.tasks()

    def _sentences(self, entry: Episode, numbers: Numbers) -> Sequence[Any]:
        """Several tasks are phrasings of one goal, unless the frames go through them in turn."""
        indices = dict.fromkeys(numbers["task_index"].ravel().tolist()) if "task_index" in numbers else {}
        if entry.tasks and len(indices) <= 1:
            return entry.tasks
        return [", then ".join(str(self._tasks.get(index) or "").rstrip(". ") for index in indices)]

    def _track(self, camera: CameraImages, numbers: Numbers, poses: FloatArray) -> CameraTrack:
        features, own = self._dataset.info.features, self._own[camera.name]
        track = self._given[camera.name].track(
            poses,
            self._scales.get(camera.name, depth_scale(features[camera.depth])),
            lambda: _intrinsics(own["intrinsics"], numbers),
            lambda: _extrinsics(own["extrinsics"], numbers),
        )
        if not (lens := features[camera.colour].about(LENS_KEY)):
            return track
        try:
            return replace(track, intrinsics=replace(track.intrinsics, lens=None), undone_lens=Lens(**lens))
        except (TypeError, ValueError):
            raise ArmkitError(f"the {LENS_KEY} of {camera.colour} is damaged. Export it again.") from None

    def _jobs(self, entry: Episode) -> Iterator[Decode]:
        streams = [
            image_jobs(self._dataset, entry, key, is_depth=key == camera.depth)
            for camera in self._cameras
            for key in (camera.colour, camera.depth)
        ]
        return (partial(_decode, jobs) for jobs in zip(*streams, strict=True))


def _decode(jobs: Sequence[Job]) -> list[Images]:
    pairs = zip(jobs[::2], jobs[1::2], strict=True)
    return [
        Images(colour(), depth(), colour_name, depth_name)
        for (colour, colour_name), (depth, depth_name) in pairs
    ]


def _intrinsics(key: str, numbers: Numbers) -> Intrinsics:
    first = numbers[key][0].tolist()
    with prefixed(key):
        given = dict(zip(FOCAL_KEYS, first, strict=True)) if len(first) == len(FOCAL_KEYS) else first
        intrinsics = read_intrinsics(key, Keys(intrinsics=given))
    if not np.allclose(numbers[key], first):
        raise ArmkitError(f"{key} changes within the episode. Give one matrix with --calibration.")
    return intrinsics


def _extrinsics(key: str, numbers: Numbers) -> FloatArray:
    values = numbers[key].astype(np.float64)
    if values.shape[1] in (12, 16):
        matrices = np.c_[values, np.tile([0, 0, 0, 1], (len(values), 1))][:, :16].reshape(-1, 4, 4)
        if is_rigid(matrices).all():
            return matrices
    raise ArmkitError(
        f"{key} must be a 4x4 matrix from camera to world, row by row. Give the extrinsics with "
        "--calibration."
    )
