"""A folder of recordings: each episode's images, CSV of poses and calibration."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.demos.importing.cameras import (
    CALIBRATION_FILES,
    depth_scales,
    named_calibration,
    read_cameras,
    refuse_unused_conventions,
)
from armkit.helpers.demos.importing.columns import ArmColumns, GripperColumns, PoseColumns
from armkit.helpers.demos.importing.decoding import read_images
from armkit.helpers.demos.importing.extrinsics import CalibrationFormat
from armkit.helpers.demos.importing.flags import Flags
from armkit.helpers.demos.importing.kinematics import joint_columns
from armkit.helpers.demos.importing.poses import read_poses
from armkit.helpers.demos.importing.recording import (
    Decode,
    Images,
    Recording,
    Source,
    check_speed,
    sentences_in,
)
from armkit.helpers.demos.importing.sequences import ImageSequence, Matching, unmatched_warning
from armkit.helpers.demos.layout import child, entries
from armkit.helpers.errors import ArmkitError

_TABLES = (".csv", ".tsv")
_FOLDER_NAMES = {"colour": ("rgb", "color", "colour"), "depth": ("depth",)}


class FolderSource(Source):
    """A folder for each episode, and how to read them."""

    kind = "images and a CSV"
    knows_gripper = True  # Its user wrote the column, and the manual says how it is read.

    def __init__(self, path: Path, flags: Flags) -> None:
        self.path = path
        self._arm = ArmColumns(joint_columns(flags) or flags.group(PoseColumns), flags.group(GripperColumns))
        self._time_column, self._matching = flags.take("time_column"), flags.group(Matching)
        self._any_by_time = False
        self.episodes = _episode_folders(path)
        named, conventions = named_calibration(flags), flags.group(CalibrationFormat)
        self._cameras = {
            episode: read_cameras(episode, files, conventions)
            for episode, files in _calibration_files(path, self.episodes, named).items()
        }
        self._calibrations = [camera for cameras in self._cameras.values() for camera in cameras]
        if named and not any(file.samefile(named) for camera in self._calibrations for file in camera.files):
            raise ArmkitError(
                "--calibration would not be used, since every episode has a calibration of its own. Remove "
                "the flag, or those files."
            )
        refuse_unused_conventions(self._calibrations, conventions)
        names = list(dict.fromkeys(camera.name for camera in self._calibrations))
        self._scales = depth_scales(flags, names, default="1000")
        self._sentences = {
            episode: sentences_in(child(episode, "description.txt", "descriptions.txt"))
            for episode in self.episodes
        }

    def describe(self) -> list[str]:
        scales = ", ".join(f"{name} {scale:g}" for name, scale in self._scales.items())
        lines = [
            *self._arm.describe(),
            *dict.fromkeys(line for camera in self._calibrations for line in camera.describe()),
            f"Depth: counts in a metre are {scales} (--depth-scale)",
        ]
        own = [
            episode
            for episode, cameras in self._cameras.items()
            if any(file.is_relative_to(episode) for camera in cameras for file in camera.files)
        ]
        if own and self.episodes != [self.path]:
            lines.append(f"Episodes with a calibration of their own: {len(own)} of {len(self.episodes)}")
        folders = {entry.name.lower() for entry in entries(self.episodes[0]) if entry.is_dir()}
        with_depth = {name.removesuffix("_depth") for name in folders if name.endswith("_depth")}
        if others := sorted(with_depth - {name.lower() for name in self._scales}):
            lines.append(f"Cameras that are left out, since the calibration has none: {', '.join(others)}")
        return lines

    def open(self, episode: Path) -> Recording:
        poses, cameras = read_poses(_table_of(episode), self._arm, self._time_column), self._cameras[episode]
        sequences = [
            ImageSequence.of(self._image_folder(episode, camera.name, kind))
            for camera in cameras
            for kind in _FOLDER_NAMES
        ]
        frames, matched = self._matching.frames(sequences, poses)
        self._any_by_time |= self._matching.is_by_time(sequences, poses)
        rows = frames[:, -1]
        arm = {key: column[rows] for key, column in poses.arm.items()}
        if (seconds := self._matching.seconds(poses)) is not None:
            check_speed(arm["gripper_pose"], seconds[rows], lambda frame: poses.where(rows[frame]))
        order = f"sorted by {poses.sorted_by}" if poses.sorted_by else "as in the file"
        return Recording(
            path=episode,
            arm=arm,
            cameras=[camera.track(arm["gripper_pose"], self._scales[camera.name]) for camera in cameras],
            images=partial(_jobs, sequences, frames),
            sentences=self._sentences[episode],
            notes=[f"Rows: {order} (--time-column)", f"Poses and images: {matched}"],
            warnings=unmatched_warning(len(sequences[0].files) - len(frames)),
        )

    def refuse_unused_flags(self) -> None:
        if not self._any_by_time:
            self._matching.refuse_time_flags()

    def _image_folder(self, episode: Path, camera: str, kind: str) -> Path:
        words = _FOLDER_NAMES[kind]
        names = [f"{camera}_{word}" for word in words]
        if len(self._cameras[episode]) == 1:
            names += words
        if folder := child(episode, *names):
            return folder
        there = ", ".join(entry.name for entry in entries(episode) if entry.is_dir()) or "no folders"
        raise ArmkitError(
            f"{episode} has no {names[0]} folder for the {kind} images of camera {camera}. It has {there}."
        )


def holds_recordings(folder: Path) -> bool:
    return any(_has_depth(each) and _tables(each) for each in (folder, *entries(folder)))


def _jobs(sequences: Sequence[ImageSequence], frames: NDArray[np.intp]) -> Iterator[Decode]:
    for *images, _ in frames:
        yield partial(_read_files, [each.files[index] for each, index in zip(sequences, images, strict=True)])


def _read_files(files: Sequence[Path]) -> list[Images]:
    pairs = zip(files[::2], files[1::2], strict=True)
    return [Images(*read_images(colour, depth), str(colour), str(depth)) for colour, depth in pairs]


def _episode_folders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ArmkitError(
            f"{folder} is not a folder, a ROS bag or a robomimic file. Name the folder that holds the "
            "episodes; unpack an archive first."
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
            "<camera>_rgb/ and <camera>_depth/; or name ROS bags, a LeRobot data set or a robomimic file."
        )
    return episodes


def _calibration_files(folder: Path, episodes: Sequence[Path], named: Path | None) -> dict[Path, list[Path]]:
    """For each episode, the shared calibration file and then its own. Either may be absent."""
    shared, files = named or child(folder, *CALIBRATION_FILES), {}
    for episode in episodes:
        own = None if episode == folder else child(episode, *CALIBRATION_FILES)
        files[episode] = [file for file in (shared, own) if file]
        if not files[episode]:
            raise ArmkitError(
                f"{folder / CALIBRATION_FILES[0]} is missing, and {episode.name} needs it. Save the "
                "calibration there, or name its file with --calibration."
            )
    return files


def _has_depth(folder: Path) -> bool:
    return any(entry.is_dir() and entry.name.lower().endswith("depth") for entry in entries(folder))


def _tables(folder: Path) -> list[Path]:
    # Excel keeps a lock file beside a table that is open.
    return [
        file for file in entries(folder) if file.suffix.lower() in _TABLES and not file.name.startswith("~$")
    ]


def _table_of(episode: Path) -> Path:
    tables = _tables(episode)
    if table := tables[0] if len(tables) == 1 else child(episode, "poses.csv", "poses.txt"):
        return table
    there = ", ".join(table.name for table in tables) or "no CSV file"
    raise ArmkitError(f"{episode} has {there}. Save its gripper poses there as poses.csv.")
