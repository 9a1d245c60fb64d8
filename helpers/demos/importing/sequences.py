"""A folder of images as a sequence in time, and matching sequences to each other and to the poses."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from armkit.helpers.camera import MAX_IMAGE_SIDE, FloatArray
from armkit.helpers.demos.images import MAX_IMAGE_BYTES
from armkit.helpers.demos.importing.poses import Poses
from armkit.helpers.demos.layout import entries
from armkit.helpers.demos.trajectory import MAX_FRAMES
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import check_file

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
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

    match: str
    time_unit: str
    image_time_unit: str | None
    tolerance: float

    def frames(self, sequences: Sequence[ImageSequence], poses: Poses) -> tuple[NDArray[np.intp], str]:
        """For each frame, an image of each sequence and then a row of poses; and how they were matched."""
        by_time = poses.times is not None and not sequences[0].is_counted
        if self.match == "order" or (self.match == "auto" and not by_time):
            return _in_order(sequences, poses), "one row for each image, in order (--match)"
        names = self.image_time_unit or self.time_unit
        units = f"poses' times in {self.time_unit} (--time-unit), images' in {names} (--image-time-unit)"
        return self._by_time(
            sequences, poses
        ), f"the nearest in time (--match), within {self.tolerance:g} s (--tolerance); {units}"

    def _by_time(self, sequences: Sequence[ImageSequence], poses: Poses) -> NDArray[np.intp]:
        if poses.times is None:
            raise ArmkitError(f"{poses.path} has no column of times. Name it with --time-column.")
        unit = SECONDS[self.image_time_unit or self.time_unit]
        clocks: dict[Path, FloatArray] = {
            each.folder: np.array(each.numbers, np.float64) * unit for each in sequences
        }
        clocks[poses.path] = poses.times * SECONDS[self.time_unit]
        lead = clocks[sequences[0].folder]
        chosen, matched = [], np.ones(len(lead), bool)
        for source, clock in clocks.items():
            if (np.diff(clock) < 0).any():
                raise ArmkitError(
                    f"The names in {source} are not plain times. Rename them, or use --match order."
                )
            chosen.append(_nearest(clock, lead))
            matched &= abs(clock[chosen[-1]] - lead) <= self.tolerance + 1e-6
            if matched.sum() < 2 or (~matched).sum() > max(_MOST_UNMATCHED * len(lead), 1):
                raise ArmkitError(
                    f"{(~matched).sum()} of the {len(lead)} images in {sequences[0].folder} have no match "
                    f"within {self.tolerance:g} s in {source}. They run from {_span(lead)}, and it from "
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


def _nearest(clock: FloatArray, times: FloatArray) -> NDArray[np.intp]:
    after = np.searchsorted(clock, times).clip(1, len(clock) - 1)
    return after - (times - clock[after - 1] <= clock[after] - times)


def _span(clock: FloatArray) -> str:
    return f"{clock[0]:.3f} to {clock[-1]:.3f} s"


def read_colour(path: Path) -> NDArray[np.uint8]:
    """(H, W, 3) RGB."""
    image = _decode(path)
    if image.mode.startswith(("I", "F")):
        raise ArmkitError(
            f"{path} is a deep grey image, as depth is. Are the colour and depth folders swapped?"
        )
    return np.asarray(image.convert("RGB"))


def read_depth(path: Path) -> NDArray[Any]:
    """(H, W), in the sensor's counts."""
    image = _decode(path)
    if not image.mode.startswith(("I", "F")):
        raise ArmkitError(
            f"{path} has 8 bits a channel, so it is a picture of depth and no measurement. "
            "Save depth as 16-bit grey PNG, or as TIFF."
        )
    # Pillow before 10.3 widens a PNG's 16 bits, which would hide that a count is saturated.
    return np.asarray(image, np.uint16 if image.format == "PNG" else None)


def _decode(path: Path) -> Image.Image:
    """With Pillow, since OpenCV fills in a JPEG that is cut short."""
    check_file(path, MAX_IMAGE_BYTES)
    try:
        with Image.open(path, formats=("PNG", "JPEG", "TIFF")) as image:
            if max(image.size) > MAX_IMAGE_SIDE:
                raise ArmkitError(
                    f"{path} is {image.width}x{image.height}; an image may have {MAX_IMAGE_SIDE} pixels a "
                    "side."
                )
            image.load()
            return image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ArmkitError(f"{path} cannot be decoded ({error}). Copy it again.") from None
