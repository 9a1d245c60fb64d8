"""The places in which demos' fixed cameras stood, and what the gripper's motion says of each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from armkit.helpers.camera import FloatArray, shown
from armkit.helpers.demos.hand_eye.fit import FEWEST_FRAMES, QUICK, Effort, Fit, fit_extrinsics
from armkit.helpers.demos.hand_eye.surfaces import Surface, hand_surfaces, pixel_width, turning
from armkit.helpers.demos.problems import Cause, Problem
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import listed

_SAME = 1e-3
"""The most by which two matrices of one camera pose differ."""
_FRAMES_OF_A_DEMO = 4
_MOST_UNCERTAINTY = 0.01
_LEAST_AGREEMENT = 0.25
_NOTICEABLE, _COARSEST_PIXEL = 0.015, 0.02
"""Metres of error that `inspect` reports, and that a pixel may cover for it to look."""
_MOST_INSPECTED = 12
"""Placements, so that a data set with another camera pose in every episode is inspected as quickly as any."""


@dataclass(frozen=True)
class Finding:
    """What fitting a placement gave."""

    demos: Sequence[Demo]
    surfaces: Sequence[Surface]
    fit: Fit | None
    """None if the camera hardly sees the hand."""
    pixel: float
    """Metres at the hand."""

    @property
    def refusal(self) -> str | None:
        """Why the fit must not be used, with what to do about it."""
        if not self.fit:
            return (
                f"It shows something move near the gripper in {len(self.surfaces)} of the frames that were "
                f"tried, and {FEWEST_FRAMES} are needed. Record demos with the gripper in its view."
            )
        if self.fit.strangers:
            names = listed([self.demos[index].path.name for index in self.fit.strangers], 10)
            return (
                f"The gripper is in another place in {names} than in the other demos, as if the camera was "
                "moved in between. Calibrate the two groups apart."
            )
        if self.fit.agreement < _LEAST_AGREEMENT:
            return (
                f"At best {self.fit.agreement:.0%} of the points at the gripper move as its poses say. "
                "Check the conventions with `armkit demos inspect`, and start from extrinsics within 10 cm "
                "and 10 degrees."
            )
        if self.fit.uncertainty > _MOST_UNCERTAINTY:
            direction = self.fit.weakest * np.sign(max(self.fit.weakest, key=abs))
            return (
                f"The motion does not settle where it stands along {shown(direction.round(1) + 0.0)}. Add a "
                "demo in which the gripper, in its view, tilts by 20 degrees or more about two different "
                "axes."
            )
        return None

    @property
    def is_right(self) -> bool:
        """Whether the correction is too small to tell from none. Intrinsics are often off by half a pixel."""
        return bool(self.fit and self.fit.correction < max(self.fit.uncertainty, self.pixel))


@dataclass(frozen=True, eq=False)
class Placement:
    """A camera that has one pose throughout some episodes."""

    camera: str
    extrinsics: FloatArray
    pixel: float
    episodes: dict[Path, float] = field(default_factory=dict)
    """Each with its `turning`."""

    def fit(self, open_demo: Callable[[Path], Demo], effort: Effort) -> Finding:
        paths, half = list(self.episodes), effort.frames // _FRAMES_OF_A_DEMO // 2
        # One demo in which the hand tilts may be all that settles the fit.
        rows = np.argsort(list(self.episodes.values()))[-half:]
        spread = np.linspace(0, len(paths) - 1, half).round().astype(int)
        demos = [open_demo(paths[row]) for row in np.union1d(rows, spread)]
        surfaces = hand_surfaces(demos, self.camera, effort.frames)
        fit = fit_extrinsics(surfaces, self.extrinsics, effort) if len(surfaces) >= FEWEST_FRAMES else None
        return Finding(demos, surfaces, fit, self.pixel)


class Placements:
    """Takes one demo at a time, and keeps only its path."""

    def __init__(self) -> None:
        self.fixed: list[Placement] = []
        self.moving: dict[str, Path] = {}
        """The cameras that move, each with the last episode in which it does."""

    def add(self, demo: Demo) -> None:
        for camera, recording in demo.recordings.items():
            extrinsics = recording.extrinsics[0]
            if np.ptp(recording.extrinsics, axis=0).max() > _SAME:
                self.moving[camera] = demo.path
                continue
            own = (each for each in reversed(self.fixed) if each.camera == camera)
            placement = next((each for each in own if abs(each.extrinsics - extrinsics).max() < _SAME), None)
            if placement is None:
                placement = Placement(camera, extrinsics.copy(), pixel_width(demo, camera))
                self.fixed.append(placement)
            placement.episodes[demo.path] = turning(demo, camera)

    def problems(self, open_demo: Callable[[Path], Demo]) -> Iterator[Problem]:
        """A warning for each camera that a quick fit shows to be centimetres off."""
        placements = [each for each in self.fixed if each.pixel < _COARSEST_PIXEL]
        for placement in sorted(placements, key=lambda each: -len(each.episodes))[:_MOST_INSPECTED]:
            fit = placement.fit(open_demo, QUICK).fit
            if (
                fit
                and fit.agreement >= _LEAST_AGREEMENT
                and fit.settled_correction > max(_NOTICEABLE, 2 * placement.pixel)
            ):
                is_settled = fit.uncertainty < fit.correction / 3
                amount = (
                    f"about {100 * fit.correction:.0f}"
                    if is_settled
                    else f"{100 * fit.settled_correction:.0f} or more"
                )
                evidence = (
                    f"By the gripper's motion, the {placement.camera} camera's cloud is {amount} cm off."
                )
                yield Problem(
                    Cause.offset,
                    evidence,
                    "possible",
                    (placement.camera,),
                    tuple(map(str, placement.episodes)),
                )
