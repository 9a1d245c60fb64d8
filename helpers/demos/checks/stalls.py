"""Finding a stalled camera: its image must change when the hand moves in view, or when the camera moves."""

import filecmp
import functools
import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.camera_recording import CameraRecording
from armkit.helpers.demos.checks.samples import TABLE_SHARE, Samples
from armkit.helpers.demos.problems import Cause, Problem
from armkit.helpers.demos.reading import Demo
from armkit.helpers.view import View

Repeats = Mapping[str, NDArray[np.bool_]]
"""For "colour" and "depth": whether each frame is a copy of the one before."""

_LEAST_METRES, _LEAST_FRAMES, _TIMES_USUAL = 0.06, 5, 3
"""A camera that is slower than the pose log repeats every image. A stall is a much longer repeat."""
_ALWAYS_METRES = 0.2
"""No camera is so slow that the hand goes this far between two of its images."""
_HELD = 0.3
"""Metres from a camera on the arm within which it sees what the hand holds."""
_BEHIND, _BORDER = 0.15, 0.03
"""Metres by which a visible hand's position may be behind the background, and must be inside the border."""


def find_repeats(recording: CameraRecording) -> Repeats:
    """Files are compared without decoding them, and nearly all already differ in size."""
    if files := list(recording.files()):
        is_copy = functools.partial(filecmp.cmp, shallow=False)
        return {"colour": _repeated(files[::2], is_copy), "depth": _repeated(files[1::2], is_copy)}
    # Images inside a pickle need no decoding.
    frames = range(len(recording.extrinsics))
    colour, depth = map(recording.rgb, frames), map(recording.depth, frames)
    return {"colour": _repeated(colour, np.array_equal), "depth": _repeated(depth, np.array_equal)}


def _repeated(images: Iterable[Any], is_same: Callable[[Any, Any], bool]) -> NDArray[np.bool_]:
    return np.array([False, *itertools.starmap(is_same, itertools.pairwise(images))])


def stall(demo: Demo, samples: Samples, repeats: Repeats) -> Problem | None:
    recording, positions, valid = demo.recordings[samples.name], demo.positions, demo.valid_frames
    spans = _spans(recording, repeats, samples, positions)
    for kind, first, last, is_long in sorted(spans, key=lambda span: span[1]):
        frames = valid[(valid >= first) & (valid <= last)]
        least = _LEAST_METRES if is_long else _ALWAYS_METRES
        if _extent(positions[frames]) < least:
            continue
        view = _view(recording, first)
        if view.colour_is_blank or (kind == "depth" and view.depth_is_flat):
            continue
        if samples.is_fixed:
            metres = _extent(positions[frames[_in_sight(samples, positions[frames])]])
        elif not demo.gripper.is_open[frames].all() and scene_pixels(view, samples).mean() <= 0.1:
            continue  # What the hand holds may fill the image of a camera on the arm.
        elif kind == "colour":
            metres = _extent(recording.extrinsics[frames, :3, 3])
        else:  # Over a bare table, only a move towards it changes the depth.
            metres = _extent(recording.extrinsics[frames, 2:3, 3])
        if metres >= least:
            both = all(same[first + 1 : last + 1].all() for same in repeats.values())
            images = "images" if both else f"{kind} images"
            evidence = (
                f"The {samples.name} camera's {images} stop changing at frame {first}, and stay the same "
                f"until frame {last}, while the hand moves {metres:.2f} m."
            )
            return Problem(Cause.stalled, evidence, "certain")
    return None


def _spans(
    recording: CameraRecording, repeats: Repeats, samples: Samples, positions: FloatArray
) -> Iterator[tuple[str, int, int, bool]]:
    """Each run of a repeated image: its kind, its first and last frame, and whether it is unusually long."""
    for kind, same in repeats.items():
        starts = np.flatnonzero(~same)
        lengths = np.diff([*starts, len(same)])
        usual = np.median(np.sort(lengths)[:-1]) if len(lengths) > 1 else 1
        for start, length in zip(starts[lengths > 1].tolist(), lengths[lengths > 1].tolist(), strict=True):
            yield kind, start, start + length - 1, length >= max(_LEAST_FRAMES, _TIMES_USUAL * usual)
    # An image that was compressed again, or had noise added, is no exact copy.
    frames, changes = samples.images.frames.tolist(), samples.images.changes
    for index, (before, frame) in enumerate(itertools.pairwise(frames)):
        is_copy = repeats["depth"][before + 1 : frame + 1].all()
        if not is_copy and changes[index, index + 1].mean() < 0.002:
            view = _view(recording, frame)
            if _same_image(view, _view(recording, before)):
                first, last = _whole_run(recording, view, before, frame)
                # A hand that goes away and comes back, as in a second press, also gives the same image twice.
                away = np.linalg.norm(positions[first : last + 1] - positions[frame], axis=1)
                if _same_image(view, _view(recording, first + int(away.argmax()))):
                    yield "depth", first, last, frame - before >= _LEAST_FRAMES


def _whole_run(recording: CameraRecording, view: View, before: int, frame: int) -> tuple[int, int]:
    """The first and last frame that show `view`, which is known to repeat from `before` to `frame`."""

    def stays(other: int) -> bool:
        return _same_image(view, _view(recording, other))

    later = range(frame + 1, len(recording.extrinsics))
    first = bisect_left(range(before), True, key=stays)
    return first, frame + bisect_left(later, True, key=lambda other: not stays(other))


def _same_image(view: View, other: View) -> bool:
    assert view.depth is not None and other.depth is not None
    # A change that is the same all over would pass for noise.
    drift = (view.depth - other.depth)[view.measured & other.measured]
    return view.depth_stays(other) and view.colour_stays(other) and bool(abs(np.median(drift)) < 0.005)


def scene_pixels(view: View, samples: Samples) -> NDArray[np.bool_]:
    """For a camera on the arm: a mask of the table, and of whatever is too far away to be in the hand."""
    assert view.depth is not None
    table = samples.positions[:, 2].min() - max(samples.clearances(TABLE_SHARE), default=np.inf)
    return (view.depth > _HELD) | (view.points[2] < table + 0.01)


def _view(recording: CameraRecording, frame: int) -> View:
    return View.of(recording.rgb(frame), recording.depth(frame), recording.calibration(frame))


def _in_sight(samples: Samples, positions: FloatArray) -> NDArray[np.bool_]:
    """At which positions a hand would be well inside the image, and not hidden by the background."""
    shifts = _BORDER * np.r_[samples.extrinsics[0, :3, :2].T, -samples.extrinsics[0, :3, :2].T]
    own, background = samples.background((positions + shifts[:, None]).reshape(-1, 3))
    return (background > np.maximum(own - _BEHIND, 0)).reshape(len(shifts), -1).all(axis=0)


def _extent(positions: FloatArray) -> float:
    return float(np.linalg.norm(np.ptp(positions, axis=0))) if len(positions) else 0.0
