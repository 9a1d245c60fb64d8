"""From a source of recordings to demos: all of them, or none."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from armkit.helpers.console import Bar
from armkit.helpers.demos.contact_sheet import check_sheet_name
from armkit.helpers.demos.gripper import GripperTrack
from armkit.helpers.demos.importing.recording import Recording, Source
from armkit.helpers.demos.importing.repeats import Arms, imported_as, original_of, stored_arms
from armkit.helpers.demos.inspection import DemoSettings, contact_sheet, inspect_demos
from armkit.helpers.demos.layout import episodes_folder, next_episode_number
from armkit.helpers.demos.problems import Cause
from armkit.helpers.demos.writing import add_episode, write_demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import check_outside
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
    Cause.disagreement: "Check --depth-scale, and both cameras' extrinsics (`armkit demos calibrate`).",
    Cause.gripper: "If that is wrong, import again with --gripper-range.",
}


@dataclass(frozen=True, kw_only=True)
class Destination:
    """Each field is the flag of that name."""

    out: Path
    task: str
    variation: int | None
    """None for the one that the source states, or else 0."""
    description: Sequence[str]
    append: bool
    sheet: Path | None
    no_calibration_check: bool

    def episodes(self, recording: Recording) -> Path:
        return episodes_folder(self.out, self.task, self.variation_of(recording))

    def variation_of(self, recording: Recording) -> int:
        return recording.variation if self.variation is None else self.variation


def import_demos(source: Source, to: Destination, bar: Bar) -> dict[str, Any]:
    """Returns the inspection of the new demos. They appear only once all have been read and checked."""
    episodes = episodes_folder(to.out, to.task, to.variation or 0)
    if to.sheet:
        check_sheet_name(to.sheet)
    for path in (episodes, to.sheet or episodes):
        check_outside(path, source.path)
    new = _survey(source, to, bar)
    if not new:
        logger.info(f"Nothing is new, so {episodes.parents[1]} stays as it is.")
        return inspect_demos([], DemoSettings())
    episodes = next(iter(new.values()))
    sheet = to.sheet or episodes.parent / "sheet.png"
    episodes.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=episodes.parent, prefix=".importing-") as staging:
            written = _convert(source, list(new), to, Path(staging), sheet, bar)
            document = _inspect(written, to, sheet, bar)
            for folder in new.values():
                folder.mkdir(parents=True, exist_ok=True)
            places = {str(demo): str(add_episode(demo, new[episode])) for demo, episode in written.items()}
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
    where = os.path.commonpath(list(new.values()))
    logger.info(f"Imported {len(places)} episode{plural} into {where}\nContact sheet: {sheet}")
    return document


def _survey(source: Source, to: Destination, bar: Bar) -> dict[Path, Path]:
    """Read all but the images, and say how it is understood. Returns the folder for each new episode."""
    bar.begin("Reading", len(source.episodes))
    new: dict[Path, Path] = {}
    there: dict[Path, Arms] = {}
    notes: dict[str, None] = {}
    start_closed: dict[Path, str] = {}
    have_sentences = True
    for episode in source.episodes:
        recording = source.open(episode)
        if (folder := to.episodes(recording)) not in there:
            if next_episode_number(folder) and not to.append:
                raise ArmkitError(
                    f"{folder} already holds demos. Add --append to keep them too, or choose another --out."
                )
            there[folder] = stored_arms(folder)
        notes |= dict.fromkeys(recording.describe())
        for warning in recording.warnings:
            logger.warning(f"{episode}: {warning}")
        if not GripperTrack.of(reading := recording.arm["gripper_open"]).is_open[0]:
            start_closed[episode] = f"{reading.min():.3g} to {reading.max():.3g}"
        have_sentences &= bool(recording.sentences)
        if demo := imported_as(recording, there[folder]):
            logger.info(f"{episode} is left out: it is already there, as {demo.name}.")
        else:
            new[episode] = folder
        bar.advance()
    source.refuse_unused_flags()
    if to.description and have_sentences:
        raise ArmkitError(
            "--description would not be used, since every episode has sentences of its own. Remove the flag."
        )
    logger.info("\n  ".join([f"Reading {source.path} as {source.kind}:", *source.describe(), *notes]))
    _check_gripper_direction(source, start_closed)
    return new


def _check_gripper_direction(source: Source, start_closed: Mapping[Path, str]) -> None:
    """Demos usually start open. `start_closed` has those that do not, with the range of their readings."""
    if not source.knows_gripper and 2 * len(start_closed) >= len(source.episodes):
        episode, readings = next(iter(start_closed.items()))
        raise ArmkitError(
            f"If more means wider, the gripper starts closed in {len(start_closed)} of "
            f"{len(source.episodes)} episodes. It reads {readings} in {episode.name}. Give its readings "
            "when closed and when open, with --gripper-range."
        )
    if len(start_closed) == len(source.episodes):
        logger.warning(
            "The gripper starts closed in every episode. If more means closed, say so with --gripper-range."
        )


def _convert(
    source: Source, new: Sequence[Path], to: Destination, staging: Path, sheet: Path, bar: Bar
) -> dict[Path, Path]:
    """Each demo that was written, and the episode that it was made of."""
    written: dict[Path, Path] = {}
    arms: dict[Path, Observation] = {}
    bar.begin("Importing", len(new))
    for done, episode in enumerate(new):
        if done == _CHECKED_EARLY:
            _inspect(written, to, sheet, bar, is_early=True)
            bar.begin("Importing", len(new), done=done)
        recording = source.open(episode)
        said = recording.sentences or to.description
        if twin := original_of(recording, said, arms):
            logger.info(f"{episode} is left out: it is a copy of {written[twin].name}.")
        else:
            try:
                with closing(recording.observations()) as frames:
                    demo = write_demo(
                        staging,
                        frames,
                        task=to.task,
                        variation=to.variation_of(recording),
                        descriptions=said,
                        keypoints=recording.keypoints or None,
                    )
            except ArmkitError as error:
                message = str(error) if str(episode) in str(error) else f"{episode}: {error}"
                raise ArmkitError(message) from None
            arms[demo] = recording.arm
            written[demo] = episode
        bar.advance()
    return written


def _inspect(
    written: Mapping[Path, Path], to: Destination, sheet: Path, bar: Bar, *, is_early: bool = False
) -> dict[str, Any]:
    bar.begin("Inspecting", len(written))
    document = inspect_demos(
        list(written),
        DemoSettings(),
        advice=_ADVICE,
        tick=bar.advance,
        just_written=True,
        each_alone=is_early,
    )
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
