"""A folder of images as a sequence in time, and matching sequences to each other and to the poses."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.poses import Poses
from armkit.helpers.demos.layout import entries
from armkit.helpers.demos.trajectory import MAX_FRAMES
from armkit.helpers.errors import ArmkitError

_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
TOLERANCE = 0.05
_MOST_UNMATCHED = 0.1
"""The share of an episode's images that may be left out, as when one recorder starts before another."""


@dataclass(frozen=True)
class ImageSequence:
    folder: Path
    files: list[Path]
    numbers: list[Decimal]
    """The last number in each name that is not the same in all: a frame's number, or its time."""

    @classmethod
    def of(cls, folder: Path) -> "ImageSequence":
        files = [file for file in entries(folder) if file.suffix.lower() in _SUFFIXES]
        if not 2 <= len(files) <= MAX_FRAMES:
            raise ArmkitError(f"{folder} has {len(files)} PNG, JPEG or TIFF images, not 2 to {MAX_FRAMES:,}.")
        found = {file: tuple(map(Decimal, re.findall(r"\d+(?:\.\d+)?", file.stem))) for file in files}
        files.sort(key=lambda file: (len(found[file]), found[file]))
        for one, other in itertools.pairwise(files):
            if len(found[one]) != len(found[other]) or found[one] == found[other]:
                raise ArmkitError(
                    f"Cannot tell whether {one} or {other.name} comes first. Keep only the recording's "
                    "images there, named alike, each with its own frame number or time."
                )
        varying = [
            column for column in zip(*map(found.__getitem__, files), strict=True) if len(set(column)) > 1
        ]
        return cls(folder, files, list(varying[-1]))

    @property
    def is_counted(self) -> bool:
        """Whether the names are frame numbers, and not times."""
        steps = [after - before for before, after in itertools.pairwise(self.numbers)]
        return 2 * steps.count(Decimal(1)) >= len(steps) and all(number % 1 == 0 for number in self.numbers)


@dataclass(frozen=True, kw_only=True)
class Matching:
    """Each field is the flag of that name."""

    match: str = "auto"
    time_unit: str | None = None
    image_time_unit: str | None = None
    tolerance: float | None = None

    def frames(self, sequences: Sequence[ImageSequence], poses: Poses) -> tuple[NDArray[np.intp], str]:
        """For each frame, an image of each sequence and then a row of poses; and how they were matched."""
        if not self.is_by_time(sequences, poses):
            return _in_order(sequences, poses), "one row for each image, in order (--match)"
        rows, names = self._units(poses)
        return self._by_time(sequences, poses), (
            f"the nearest in time (--match), within {self._tolerance:g} s (--tolerance); poses' times in "
            f"{rows} (--time-unit), images' in {names} (--image-time-unit)"
        )

    def is_by_time(self, sequences: Sequence[ImageSequence], poses: Poses) -> bool:
        both_have_times = poses.times is not None and not sequences[0].is_counted
        return self.match == "time" or (self.match == "auto" and both_have_times)

    def seconds(self, poses: Poses) -> FloatArray | None:
        """The time of each row, if the log has times as numbers."""
        return None if poses.times is None else poses.times * _SECONDS[self._units(poses)[0]]

    def refuse_time_flags(self) -> None:
        """Refuse the flags of matching by time, in an import that matches no recording that way."""
        if given := [name for name, value in vars(self).items() if value is not None and name != "match"]:
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
            raise ArmkitError(
                f"{flags} would not be used, since rows and images are matched in order. Leave that out; or "
                "name the images by their times, and give --match time."
            )

    @property
    def _tolerance(self) -> float:
        return TOLERANCE if self.tolerance is None else self.tolerance

    def _units(self, poses: Poses) -> tuple[str, str]:
        """The units of the poses' times, and of the times in the images' names."""
        rows = self.time_unit or poses.time_unit or "s"
        return rows, self.image_time_unit or rows

    def _by_time(self, sequences: Sequence[ImageSequence], poses: Poses) -> NDArray[np.intp]:
        if (seconds := self.seconds(poses)) is None:
            raise ArmkitError(f"{poses.path} has no column of times, as numbers. Name it with --time-column.")
        _, names = self._units(poses)
        clocks: dict[Path, FloatArray] = {
            each.folder: np.array(each.numbers, np.float64) * _SECONDS[names] for each in sequences
        }
        clocks[poses.path] = seconds
        lead = clocks[sequences[0].folder]
        chosen, matched = [], np.ones(len(lead), bool)
        for source, clock in clocks.items():
            if (np.diff(clock) < 0).any():
                raise ArmkitError(
                    f"The names in {source} are not plain times. Rename them, or use --match order."
                )
            chosen.append(nearest(clock, lead))
            matched &= abs(clock[chosen[-1]] - lead) <= self._tolerance + 1e-6
            if loses_too_many(matched):
                raise ArmkitError(
                    f"{(~matched).sum()} of the {len(lead)} images in {sequences[0].folder} have no match "
                    f"within {self._tolerance:g} s in {source}. They run from {_span(lead)}, and it from "
                    f"{_span(clock)}, with {len(np.unique(clock))} different times. Check --time-unit and "
                    "--image-time-unit, raise --tolerance, or use --match order if there is one row for "
                    "each image."
                )
        return np.stack(chosen, axis=1)[matched]


def _in_order(sequences: Sequence[ImageSequence], poses: Poses) -> NDArray[np.intp]:
    counted = [sequence for sequence in sequences if sequence.is_counted]
    for one, other in itertools.permutations(counted, 2):
        if lacking := set(one.numbers) - set(other.numbers):
            raise ArmkitError(
                f"{other.folder} has no image number {min(lacking)}, and {one.folder.name} has. "
                "Restore it, or remove that frame's other images and its row."
            )
    for sequence in sequences:
        if len(sequence.files) != len(poses):
            raise ArmkitError(
                f"{sequence.folder} has {len(sequence.files)} images, and {poses.path} has {len(poses)} "
                "rows. Give one row for each image; or name the images by their times, and give "
                "--time-column and --match time."
            )
    return np.arange(len(poses))[:, None].repeat(len(sequences) + 1, axis=1)


def unmatched_warning(images: int) -> list[str]:
    return [f"left out for want of a match within --tolerance: {images} images."] if images else []


def loses_too_many(matched: NDArray[np.bool_]) -> bool:
    return bool(matched.sum() < 2 or (~matched).sum() > max(_MOST_UNMATCHED * len(matched), 1))


def nearest(clock: FloatArray, times: FloatArray) -> NDArray[np.intp]:
    """For each of the times, the index of the nearest in `clock`, which is sorted and has two or more."""
    after = np.searchsorted(clock, times).clip(1, len(clock) - 1)
    return after - (times - clock[after - 1] <= clock[after] - times)


def _span(clock: FloatArray) -> str:
    return f"{clock[0]:.3f} to {clock[-1]:.3f} s"
