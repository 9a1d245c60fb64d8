"""A folder of recordings: finding each episode's files, and reading them as observations."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.glitches import too_fast
from armkit.helpers.demos.images import ByCamera, checked_depth_scale, decode_sensor_depth, scales_by_camera
from armkit.helpers.demos.importing.cameras import CALIBRATION_FILES, Calibration, read_cameras
from armkit.helpers.demos.importing.decoding import read_images
from armkit.helpers.demos.importing.extrinsics import CalibrationFormat
from armkit.helpers.demos.importing.poses import PoseFormat, Poses
from armkit.helpers.demos.importing.sequences import ImageSequence, Matching
from armkit.helpers.demos.layout import entries
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited
from armkit.helpers.lens import Lens
from armkit.helpers.observation import MAX_MEDIAN_DEPTH, Observation
from armkit.helpers.rotations import step_lengths
from armkit.helpers.sentences import checked_sentence
from armkit.helpers.settings import read_value
from armkit.helpers.tables import text_lines

logger = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv")
_FOLDER_NAMES = {"colour": ("rgb", "color", "colour"), "depth": ("depth",)}


@dataclass(frozen=True)
class Recording:
    """One episode's files, matched but not yet decoded."""

    poses: Poses
    cameras: list[Calibration]
    depth_scales: dict[str, float]
    sequences: list[ImageSequence]
    """Each camera's colour, then its depth."""
    frames: NDArray[np.intp]
    """For each frame, the index of its image in each sequence, and then its row of `poses`."""
    matched: str
    """How images and rows were matched, for the log."""

    @property
    def arm(self) -> Observation:
        """With one row for each frame."""
        return {key: column[self.frames[:, -1]] for key, column in self.poses.arm.items()}

    @property
    def lenses(self) -> dict[str, Lens]:
        return {camera.name: lens for camera in self.cameras if (lens := camera.intrinsics.lens)}

    def observations(self, *, undistort: bool = True) -> Iterator[Observation]:
        for *images, row in self.frames:
            frame = {key: column[row] for key, column in self.poses.arm.items()}
            files = [sequence.files[index] for sequence, index in zip(self.sequences, images, strict=True)]
            for calibration, colour, depth in zip(self.cameras, files[::2], files[1::2], strict=True):
                name, camera = calibration.name, calibration.camera(frame["gripper_pose"])
                rgb, metres = self._images(calibration, colour, depth)
                if undistort and (lens := calibration.intrinsics.lens):
                    rgb, metres = lens.undistort(rgb, metres, camera.intrinsics)
                frame |= {
                    f"{name}_rgb": rgb,
                    f"{name}_depth": metres,
                    f"{name}_camera_intrinsics": camera.intrinsics,
                    f"{name}_camera_extrinsics": camera.extrinsics,
                }
            yield frame

    def _images(self, camera: Calibration, colour: Path, depth: Path) -> tuple[NDArray[Any], NDArray[Any]]:
        (rgb, counts), scale = read_images(colour, depth), self.depth_scales[camera.name]
        metres = decode_sensor_depth(counts, scale)
        camera.check_size(colour, rgb.shape[1], rgb.shape[0])
        sample = metres[::4, ::4][metres[::4, ::4] > 0]
        if sample.size and not 0.02 < np.median(sample) <= MAX_MEDIAN_DEPTH:
            raise ArmkitError(
                f"At --depth-scale {scale:g}, the median depth in {depth} is {np.median(sample):.3g} m. "
                "Give the counts in a metre: 1000 for millimetres, 1 for metres."
            )
        return rgb, metres


class Source:
    """A folder for each episode, and how to read them."""

    def __init__(
        self,
        folder: Path,
        calibration: Path | None,
        depth_scale: str,
        formats: tuple[PoseFormat, CalibrationFormat, Matching],
    ) -> None:
        self.folder = folder
        self._poses, conventions, self.matching = formats
        self.episodes = _episode_folders(folder)
        self._cameras = {
            episode: read_cameras(episode, files, conventions)
            for episode, files in _calibration_files(folder, self.episodes, calibration).items()
        }
        self._calibrations = [camera for cameras in self._cameras.values() for camera in cameras]
        _refuse_unused_flags(self._calibrations, calibration, conventions)
        names = list(dict.fromkeys(camera.name for camera in self._calibrations))
        scale = checked_depth_scale(
            read_value("--depth-scale", depth_scale, float | ByCamera), "--depth-scale"
        )
        self._scales = scales_by_camera(scale, names, "--depth-scale:")
        if lacking := [name for name in names if name not in self._scales]:
            raise ArmkitError(f"--depth-scale names some cameras, but not {lacking[0]}. Give each its own.")

    def describe(self) -> list[str]:
        scales = ", ".join(f"{name} {scale:g}" for name, scale in self._scales.items())
        lines = [
            *self._poses.describe(),
            *dict.fromkeys(line for camera in self._calibrations for line in camera.describe()),
            f"Depth: counts in a metre are {scales} (--depth-scale)",
        ]
        own = [
            episode
            for episode, cameras in self._cameras.items()
            if any(file.is_relative_to(episode) for camera in cameras for file in camera.files)
        ]
        if own and self.episodes != [self.folder]:
            lines.append(f"Episodes with a calibration of their own: {len(own)} of {len(self.episodes)}")
        folders = {entry.name.lower() for entry in entries(self.episodes[0]) if entry.is_dir()}
        with_depth = {name.removesuffix("_depth") for name in folders if name.endswith("_depth")}
        if others := sorted(with_depth - {name.lower() for name in self._scales}):
            lines.append(f"Cameras that are left out, since the calibration has none: {', '.join(others)}")
        return lines

    def open(self, episode: Path) -> Recording:
        poses, cameras = self._poses.read(_table_of(episode)), self._cameras[episode]
        sequences = [
            ImageSequence.of(self._image_folder(episode, camera.name, kind))
            for camera in cameras
            for kind in _FOLDER_NAMES
        ]
        frames, matched = self.matching.frames(sequences, poses)
        if (seconds := self.matching.seconds(poses)) is not None:
            _check_speed(poses, seconds, frames[:, -1])
        return Recording(poses, cameras, self._scales, sequences, frames, matched)

    def _image_folder(self, episode: Path, camera: str, kind: str) -> Path:
        words = _FOLDER_NAMES[kind]
        names = [f"{camera}_{word}" for word in words]
        if len(self._cameras[episode]) == 1:
            names += words
        if folder := _child(episode, *names):
            return folder
        there = ", ".join(entry.name for entry in entries(episode) if entry.is_dir()) or "no folders"
        raise ArmkitError(
            f"{episode} has no {names[0]} folder for the {kind} images of camera {camera}. It has {there}."
        )


def own_sentences(episode: Path) -> list[str]:
    """An episode's descriptions, one to a line. A bad file is only a warning, as only goals need it."""
    if not (file := _child(episode, "description.txt", "descriptions.txt")):
        return []
    try:
        lines = [line for line in text_lines(read_limited(file, 2**20)) if line.strip()]
        return [checked_sentence(line, f"A line of {file}") for line in lines]
    except ArmkitError as error:
        logger.warning(f"Its descriptions are left out: {error}")
        return []


def _check_speed(poses: Poses, seconds: FloatArray, rows: NDArray[np.intp]) -> None:
    """A demo stores no timestamps, so a pose that only they show to be wrong must be refused now."""
    path, seconds = poses.arm["gripper_pose"][rows], seconds[rows]
    if step := too_fast(path, seconds):
        before, frame = step
        raise ArmkitError(
            f"{poses.where(rows[frame])}: no arm could have reached the pose of frame {frame}, "
            f"{step_lengths(path[[before, frame]])[0]:.2f} m from that of frame {before} in "
            f"{seconds[frame] - seconds[before]:.3g} s. Correct the poses, or remove the episode."
        )


def _episode_folders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ArmkitError(
            f"{folder} is not a folder. Name the one that holds a folder for each episode; unpack an "
            "archive first."
        )
    # By its images too, so that an episode whose table is missing is named, and not passed over.
    episodes = [
        entry
        for entry in entries(folder)
        if entry.is_dir() and (_has_depth(entry) or (_tables(entry) and re.search(r"\d", entry.name)))
    ]
    if _has_depth(folder) and not episodes:
        return [folder]
    if not episodes:
        there = ", ".join(entry.name for entry in entries(folder)[:10]) or "nothing"
        raise ArmkitError(
            f"No recordings in {folder}, which holds {there}. Each episode needs a folder with poses.csv, "
            "<camera>_rgb/ and <camera>_depth/."
        )
    return episodes


def _calibration_files(folder: Path, episodes: Sequence[Path], named: Path | None) -> dict[Path, list[Path]]:
    """For each episode, the shared calibration file and then its own. Either may be absent."""
    if named and not named.is_file():
        raise ArmkitError(f"{named} is missing. Name the calibration's file with --calibration.")
    shared, files = named or _child(folder, *CALIBRATION_FILES), {}
    for episode in episodes:
        own = None if episode == folder else _child(episode, *CALIBRATION_FILES)
        files[episode] = [file for file in (shared, own) if file]
        if not files[episode]:
            raise ArmkitError(
                f"{folder / CALIBRATION_FILES[0]} is missing, and {episode.name} needs it. Save the "
                "calibration there, or name its file with --calibration."
            )
    return files


def _refuse_unused_flags(
    cameras: Sequence[Calibration], named: Path | None, conventions: CalibrationFormat
) -> None:
    if named and not any(file.samefile(named) for camera in cameras for file in camera.files):
        raise ArmkitError(
            "--calibration would not be used, since every episode has a calibration of its own. Remove the "
            "flag, or those files."
        )
    for flag, value in conventions.flags.items():
        if all(camera.extrinsics.conventions[flag] != value for camera in cameras):
            raise ArmkitError(
                f"{flag} {value} would not be used, since the hand-eye file says otherwise: "
                f"{cameras[0].extrinsics.conventions[flag]}. Remove the flag."
            )


def _has_depth(folder: Path) -> bool:
    return any(entry.is_dir() and entry.name.lower().endswith("depth") for entry in entries(folder))


def _tables(folder: Path) -> list[Path]:
    # Excel keeps a lock file beside a table that is open.
    return [
        file for file in entries(folder) if file.suffix.lower() in _TABLES and not file.name.startswith("~$")
    ]


def _table_of(episode: Path) -> Path:
    tables = _tables(episode)
    if table := tables[0] if len(tables) == 1 else _child(episode, "poses.csv", "poses.txt"):
        return table
    there = ", ".join(table.name for table in tables) or "no CSV file"
    raise ArmkitError(f"{episode} has {there}. Save its gripper poses there as poses.csv.")


def _child(folder: Path, *names: str) -> Path | None:
    """The first of these that the folder has, in any letter case."""
    there = {entry.name.lower(): entry for entry in entries(folder)}
    return next((there[name.lower()] for name in names if name.lower() in there), None)
