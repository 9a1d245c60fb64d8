"""From a folder of recordings to demos: all of them, or none."""

import logging
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.console import Bar
from armkit.helpers.demos.contact_sheet import check_sheet_name
from armkit.helpers.demos.gripper import GripperTrack
from armkit.helpers.demos.images import decode_sensor_depth
from armkit.helpers.demos.importing.cameras import Calibration, CalibrationFormat
from armkit.helpers.demos.importing.poses import PoseFormat, Poses
from armkit.helpers.demos.importing.sequences import ImageSequence, Matching, read_colour, read_depth
from armkit.helpers.demos.inspection import DemoSettings, contact_sheet, inspect_demos
from armkit.helpers.demos.layout import entries, episodes_folder, next_episode_number, write_lenses
from armkit.helpers.demos.problems import ADVICE, Cause
from armkit.helpers.demos.reading import ByCamera, checked_depth_scale, scales_by_camera
from armkit.helpers.demos.writing import add_episode, write_demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited
from armkit.helpers.observation import MAX_MEDIAN_DEPTH, Observation
from armkit.helpers.sentences import checked_sentence
from armkit.helpers.settings import read_value
from armkit.helpers.tables import text_lines

logger = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv")
_FOLDER_NAMES = {"colour": ("rgb", "color", "colour"), "depth": ("depth",)}
_ON_THE_SHEET = 10
_CHECKED_EARLY = 3
"""Episodes after which the calibration is first checked, so that a wrong flag does not cost a long import."""
_ADVICE: Mapping[Cause, str] = {
    **ADVICE,
    "inverted": "The extrinsics probably point the other way: change --extrinsics.",
    "opengl_axes": "The camera's axes are probably the other kind: change --camera-axes.",
    "depth_unit": "Check --depth-scale, the counts in a metre.",
    "pose_unit": "Check --position-unit and --extrinsics-unit.",
    "disagreement": "Check both cameras' extrinsics, and --depth-scale.",
    "gripper": "If that is wrong, import again with --gripper-range.",
}


@dataclass(frozen=True)
class _Recording:
    """One episode's files, matched but not yet decoded."""

    poses: Poses
    sequences: list[ImageSequence]
    """Each camera's colour, then its depth."""
    frames: NDArray[np.intp]
    matched: str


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
        self._poses, self._calibration, self._matching = formats
        self.episodes = _episode_folders(folder)
        self.cameras = self._calibration.read(
            calibration or _child(folder, "calibration.json") or folder / "calibration.json"
        )
        names = [camera.name for camera in self.cameras]
        scale = checked_depth_scale(
            read_value("--depth-scale", depth_scale, float | ByCamera), "--depth-scale"
        )
        self._scales = scales_by_camera(scale, names, "--depth-scale:")
        for name in names - self._scales.keys():
            raise ArmkitError(f"--depth-scale names some cameras, but not {name}. Give each its own.")

    def describe(self) -> list[str]:
        scales = ", ".join(f"{name} {scale:g}" for name, scale in self._scales.items())
        lenses = [camera.name for camera in self.cameras if camera.lens]
        return [
            *self._poses.describe(),
            *self._calibration.describe(),
            f"Depth: counts in a metre are {scales} (--depth-scale)",
            *[f"Lens distortion is undone for: {', '.join(lenses)}"] * bool(lenses),
        ]

    def open(self, episode: Path) -> _Recording:
        poses = self._poses.read(_table_of(episode))
        sequences = [
            ImageSequence.of(self._image_folder(episode, camera.name, kind))
            for camera in self.cameras
            for kind in _FOLDER_NAMES
        ]
        return _Recording(poses, sequences, *self._matching.frames(sequences, poses))

    def observations(self, recording: _Recording) -> Iterator[Observation]:
        for *images, row in recording.frames:
            frame = {key: column[row] for key, column in recording.poses.arm.items()}
            files = [
                sequence.files[index] for sequence, index in zip(recording.sequences, images, strict=True)
            ]
            for camera, colour, depth in zip(self.cameras, files[::2], files[1::2], strict=True):
                rgb, metres = self._images(camera, colour, depth)
                frame |= {
                    f"{camera.name}_rgb": rgb,
                    f"{camera.name}_depth": metres,
                    f"{camera.name}_camera_intrinsics": camera.intrinsics,
                    f"{camera.name}_camera_extrinsics": camera.extrinsics(frame["gripper_pose"]),
                }
            yield frame

    def _images(self, camera: Calibration, colour: Path, depth: Path) -> tuple[NDArray[Any], NDArray[Any]]:
        rgb, scale = read_colour(colour), self._scales[camera.name]
        metres = decode_sensor_depth(read_depth(depth), scale)
        if metres.shape != rgb.shape[:2]:
            sizes = ["{1}x{0}".format(*image.shape) for image in (metres, rgb)]
            raise ArmkitError(
                f"{depth} is {sizes[0]}, and {colour.name} is {sizes[1]}. Save depth aligned to the colour "
                "image."
            )
        camera.check_size(colour, rgb.shape[1], rgb.shape[0])
        sample = metres[::4, ::4][metres[::4, ::4] > 0]
        if sample.size and not 0.02 < np.median(sample) <= MAX_MEDIAN_DEPTH:
            raise ArmkitError(
                f"At --depth-scale {scale:g}, the median depth in {depth} is {np.median(sample):.3g} m. "
                "Give the counts in a metre: 1000 for millimetres, 1 for metres."
            )
        return camera.undistort(rgb, metres)

    def _image_folder(self, episode: Path, camera: str, kind: str) -> Path:
        words = _FOLDER_NAMES[kind]
        names = [f"{camera}_{word}" for word in words] + [*words] * (len(self.cameras) == 1)
        if folder := _child(episode, *names):
            return folder
        there = ", ".join(entry.name for entry in entries(episode) if entry.is_dir()) or "no folders"
        raise ArmkitError(
            f"{episode} has no {names[0]} folder for the {kind} images of camera {camera}. It has {there}."
        )


@dataclass(frozen=True, kw_only=True)
class Destination:
    """Each field is the flag of that name."""

    out: Path
    task: str
    variation: int
    description: Sequence[str]
    append: bool
    sheet: Path | None
    no_calibration_check: bool


def import_demos(source: Source, to: Destination, bar: Bar) -> dict[str, Any]:
    """Returns the inspection of the new demos. They appear only once all have been read and checked."""
    episodes = episodes_folder(to.out, to.task, to.variation)
    sheet = to.sheet or episodes.parent / "sheet.png"
    check_sheet_name(sheet)
    for path in (episodes, sheet):
        if path.resolve().is_relative_to(source.folder.resolve()):
            raise ArmkitError(
                f"{path} is inside {source.folder}, which is never changed. Choose a place outside it."
            )
    if next_episode_number(episodes) and not to.append:
        raise ArmkitError(
            f"{episodes} already holds demos. Add --append to keep them too, or choose another --out."
        )
    _survey(source, bar)
    episodes.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=episodes.parent, prefix=".importing-") as staging:
            written = _convert(source, to, Path(staging), sheet, bar)
            document = _inspect(written, source, to, sheet, bar)
            places = {str(folder): str(add_episode(folder, episodes)) for folder in written}
    finally:
        for folder in (episodes, *episodes.parents[:2]):
            with suppress(OSError):
                folder.rmdir()
    for row, recording in zip(document["episodes"], source.episodes, strict=True):
        row |= {"path": places[row["path"]], "source": str(recording)}
    contact_sheet(document, DemoSettings(), sheet, most=_ON_THE_SHEET)
    if not any(any(pixels) for row in document["episodes"] for pixels in row["pixels"].values()):
        logger.warning(
            "No camera sees any keypoint. Check --position-unit, --extrinsics and --extrinsics-unit."
        )
    logger.info(
        f"Imported {len(places)} episode{'s' * (len(places) != 1)} into {episodes}\nContact sheet: {sheet}"
    )
    return document


def _survey(source: Source, bar: Bar) -> None:
    """Read every table and folder before any image, and say how they are understood."""
    bar.begin("Reading", len(source.episodes))
    matches: dict[str, None] = {}
    start_closed = True
    for episode in source.episodes:
        recording = source.open(episode)
        matches[f"Poses and images: {recording.matched}"] = None
        if unmatched := len(recording.sequences[0].files) - len(recording.frames):
            logger.warning(f"{episode}: left out for want of a match within --tolerance: {unmatched} images.")
        is_open = GripperTrack.of(recording.poses.arm["gripper_open"]).is_open
        start_closed &= not is_open[0]
        bar.advance()
    logger.info("\n  ".join([f"Reading {source.folder} as:", *source.describe(), *matches]))
    if start_closed:
        logger.warning(
            "The gripper starts closed in every episode. If more means closed, say so with --gripper-range."
        )


def _convert(source: Source, to: Destination, staging: Path, sheet: Path, bar: Bar) -> list[Path]:
    written: list[Path] = []
    bar.begin("Importing", len(source.episodes))
    for episode in source.episodes:
        if len(written) == _CHECKED_EARLY:
            _inspect(written, source, to, sheet, bar)
            bar.begin("Importing", len(source.episodes), done=len(written))
        frames = source.observations(source.open(episode))
        try:
            said = _descriptions(episode) or to.description
            written.append(
                write_demo(staging, frames, task=to.task, variation=to.variation, descriptions=said)
            )
        except ArmkitError as error:
            raise ArmkitError(str(error) if str(episode) in str(error) else f"{episode}: {error}") from None
        write_lenses(written[-1], {camera.name: camera.lens for camera in source.cameras if camera.lens})
        bar.advance()
    return written


def _descriptions(episode: Path) -> list[str]:
    """An episode's own sentences, one to a line. Only a policy with goals would miss them."""
    if not (file := _child(episode, "description.txt", "descriptions.txt")):
        return []
    try:
        lines = [line for line in text_lines(read_limited(file, 2**20)) if line.strip()]
        return [checked_sentence(line, f"A line of {file}") for line in lines]
    except ArmkitError as error:
        logger.warning(f"Its descriptions are left out: {error}")
        return []


def _inspect(
    written: Sequence[Path], source: Source, to: Destination, sheet: Path, bar: Bar
) -> dict[str, Any]:
    bar.begin("Inspecting", len(written))
    document = inspect_demos(written, DemoSettings(), advice=_ADVICE, tick=bar.advance)
    problems = document["tasks"][to.task]["problems"]
    recordings = dict(zip(map(str, written), map(str, source.episodes), strict=False))
    for problem in problems:
        first = problem["episodes"][0]
        problem["message"] = problem["message"].replace(first, recordings[first], 1)
        problem["episodes"] = [recordings[episode] for episode in problem["episodes"]]
    errors = [problem["message"] for problem in problems if problem["stops_training"]]
    if errors and not to.no_calibration_check:
        contact_sheet(document, DemoSettings(), sheet, most=_ON_THE_SHEET)
        raise ArmkitError(
            "\n  ".join(errors) + f"\nNothing was imported. {sheet} shows the gripper's path in the images; "
            "if it is right, add --no-calibration-check."
        )
    return document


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


def _has_depth(folder: Path) -> bool:
    return any(entry.is_dir() and entry.name.lower().endswith("depth") for entry in entries(folder))


def _tables(folder: Path) -> list[Path]:
    # Excel keeps a lock file beside a table that is open.
    return [
        file for file in entries(folder) if file.suffix.lower() in _TABLES and not file.name.startswith("~$")
    ]


def _table_of(episode: Path) -> Path:
    tables = _tables(episode)
    if table := tables[0] if len(tables) == 1 else _child(episode, "poses.csv"):
        return table
    there = ", ".join(table.name for table in tables) or "no CSV file"
    raise ArmkitError(f"{episode} has {there}. Save its gripper poses there as poses.csv.")


def _child(folder: Path, *names: str) -> Path | None:
    """The first of these that the folder has, in any letter case."""
    there = {entry.name.lower(): entry for entry in entries(folder)}
    return next((there[name.lower()] for name in names if name.lower() in there), None)
