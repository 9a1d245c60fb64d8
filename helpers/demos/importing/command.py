"""From a folder of recordings to demos: all of them, or none."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from armkit.helpers.console import Bar
from armkit.helpers.demos.contact_sheet import check_sheet_name
from armkit.helpers.demos.gripper import GripperTrack
from armkit.helpers.demos.importing.repeats import Arms, imported_as, original_of, stored_arms
from armkit.helpers.demos.importing.source import Source, own_sentences
from armkit.helpers.demos.inspection import DemoSettings, contact_sheet, inspect_demos
from armkit.helpers.demos.layout import episodes_folder, next_episode_number, write_lenses
from armkit.helpers.demos.problems import Cause
from armkit.helpers.demos.writing import add_episode, write_demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation

logger = logging.getLogger(__name__)

_ON_THE_SHEET = 10
_CHECKED_EARLY = 3
"""Episodes after which the calibration is first checked, so that a wrong flag does not cost a long import."""
_ADVICE = {
    Cause.inverted: "The extrinsics probably point the other way: change --extrinsics.",
    Cause.opengl_axes: "The camera's axes are probably the other kind: change --camera-axes.",
    Cause.depth_unit: "Check --depth-scale, the counts in a metre.",
    Cause.pose_unit: "Check --position-unit and --extrinsics-unit.",
    Cause.disagreement: "Check both cameras' extrinsics, and --depth-scale.",
    Cause.gripper: "If that is wrong, import again with --gripper-range.",
}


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
    new = _survey(source, to, stored_arms(episodes), bar)
    if not new:
        logger.info(f"Nothing is new, so {episodes} stays as it is.")
        return inspect_demos([], DemoSettings())
    episodes.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=episodes.parent, prefix=".importing-") as staging:
            written = _convert(source, new, to, Path(staging), sheet, bar)
            document = _inspect(written, to, sheet, bar)
            places = {str(folder): str(add_episode(folder, episodes)) for folder in written}
    finally:
        for folder in (episodes, *episodes.parents[:2]):
            with suppress(OSError):
                folder.rmdir()
    for row, recording in zip(document["episodes"], written.values(), strict=True):
        row |= {"path": places[row["path"]], "source": str(recording)}
    contact_sheet(document, DemoSettings(), sheet, most=_ON_THE_SHEET)
    if not any(any(pixels) for row in document["episodes"] for pixels in row["pixels"].values()):
        logger.warning(
            "No camera sees any keypoint. Check --position-unit, --extrinsics and --extrinsics-unit."
        )
    plural = "" if len(places) == 1 else "s"
    logger.info(f"Imported {len(places)} episode{plural} into {episodes}\nContact sheet: {sheet}")
    return document


def _survey(source: Source, to: Destination, there: Arms, bar: Bar) -> dict[Path, Sequence[str]]:
    """Read every table and folder, and say how they are understood. Returns the new episodes' sentences."""
    bar.begin("Reading", len(source.episodes))
    sentences = {episode: own_sentences(episode) for episode in source.episodes}
    if to.description and all(sentences.values()):
        raise ArmkitError(
            "--description would not be used, since every episode has a description.txt. Remove the flag, or "
            "add its sentence to those files."
        )
    new: dict[Path, Sequence[str]] = {}
    notes: dict[str, None] = {}
    start_closed, by_time = True, False
    for episode in source.episodes:
        recording = source.open(episode)
        column = recording.poses.sorted_by
        notes[f"Rows: {f'sorted by {column}' if column else 'as in the file'} (--time-column)"] = None
        notes[f"Poses and images: {recording.matched}"] = None
        by_time |= source.matching.is_by_time(recording.sequences, recording.poses)
        if unmatched := len(recording.sequences[0].files) - len(recording.frames):
            logger.warning(f"{episode}: left out for want of a match within --tolerance: {unmatched} images.")
        is_open = GripperTrack.of(recording.poses.arm["gripper_open"]).is_open
        start_closed &= not is_open[0]
        if demo := imported_as(recording, there):
            logger.info(f"{episode} is left out: it is already there, as {demo.name}.")
        else:
            new[episode] = sentences[episode] or to.description
        bar.advance()
    if not by_time:
        source.matching.refuse_time_flags()
    logger.info("\n  ".join([f"Reading {source.folder} as:", *source.describe(), *notes]))
    if start_closed:
        logger.warning(
            "The gripper starts closed in every episode. If more means closed, say so with --gripper-range."
        )
    return new


def _convert(
    source: Source, new: Mapping[Path, Sequence[str]], to: Destination, staging: Path, sheet: Path, bar: Bar
) -> dict[Path, Path]:
    """Each demo that was written, and the episode that it was made of."""
    written: dict[Path, Path] = {}
    arms: dict[Path, Observation] = {}
    bar.begin("Importing", len(new))
    for done, (episode, said) in enumerate(new.items()):
        if done == _CHECKED_EARLY:
            _inspect(written, to, sheet, bar)
            bar.begin("Importing", len(new), done=done)
        recording = source.open(episode)
        if twin := original_of(recording, said, arms):
            logger.info(f"{episode} is left out: it is a copy of {written[twin].name}.")
        else:
            frames = recording.observations()
            try:
                demo = write_demo(staging, frames, task=to.task, variation=to.variation, descriptions=said)
            except ArmkitError as error:
                message = str(error) if str(episode) in str(error) else f"{episode}: {error}"
                raise ArmkitError(message) from None
            write_lenses(demo, recording.lenses)
            arms[demo] = recording.arm
            written[demo] = episode
        bar.advance()
    return written


def _inspect(written: Mapping[Path, Path], to: Destination, sheet: Path, bar: Bar) -> dict[str, Any]:
    bar.begin("Inspecting", len(written))
    document = inspect_demos(list(written), DemoSettings(), advice=_ADVICE, tick=bar.advance)
    problems = document["tasks"][to.task]["problems"]
    recordings = {str(demo): str(episode) for demo, episode in written.items()}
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
