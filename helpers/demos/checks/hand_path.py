"""Whether one camera's images agree with the hand's recorded path and, if not, the likely mistake."""

from collections.abc import Sequence

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.checks.mistakes import Mistake, known_mistakes
from armkit.helpers.demos.checks.motion_fit import WRIST_LENGTH, MotionFit, refitted
from armkit.helpers.demos.checks.samples import MOST_TILT, TABLE_SHARE, Samples
from armkit.helpers.demos.problems import Cause, Problem

_MARGIN = 0.06
"""Metres by which a right calibration may be off."""
_ABSENT = 0.05
"""Metres from the outside of a hand to the nearest surface, at which it is not there."""
_OFF_THE_WRIST, _FOREARM, _ARM = 0.15, 0.5, 0.9
"""Metres from the hand within which a moving object may be its wrist, forearm or arm. The search over all
rotations and shifts can mistake an elbow for the hand, which a known mistake hardly does."""
_UNDER_THE_TABLE, _TO_THE_FLOOR = 0.15, 0.4
_SLIGHT = (
    Cause.turned_images,
    Cause.quaternion,
    Cause.rotation,
    Cause.swapped,
    Cause.tool_frame,
    Cause.fixed,
)
"""Mistakes under which most of the images may still agree."""


def known_mistake(
    samples: Samples, recorded: MotionFit, path: FloatArray, others: Sequence[Samples]
) -> Problem | None:
    """The known mistake, if any, whose correction makes the images agree far better with the path."""
    is_good = recorded.is_good and not samples.is_tilted
    if is_good and recorded.miss_rate <= recorded.chance_miss_rate:
        return None
    better: list[tuple[float, Mistake, MotionFit]] = []
    for mistake in known_mistakes(samples, path, others):
        if is_good and mistake.cause not in _SLIGHT:
            continue
        fit = MotionFit.of(mistake.corrected)
        if _explains(mistake, fit, samples, recorded) and not mistake.corrected.is_tilted:
            better.append(((fit.matches - fit.misses) / fit.points, mistake, fit))
    if not better:
        return None
    _, mistake, fit = max(better, key=lambda each: each[0])
    evidence = (
        f"The {samples.name} camera's pose and images do not fit the hand's path, and they do "
        f"{mistake.phrase}: {fit.matches} points then move as the poses say, against {recorded.matches}."
    )
    # A calibration that is a little off can lose narrowly to a wrong reading, but not in most demos.
    is_clear = samples.is_tilted or not recorded.is_good or fit.matches > 1.2 * recorded.matches
    return Problem(mistake.cause, evidence, "certain" if is_clear else "likely")


def _explains(mistake: Mistake, fit: MotionFit, samples: Samples, recorded: MotionFit) -> bool:
    if mistake.corrected.is_fixed != samples.is_fixed:
        if samples.is_fixed and _changed_share(samples) < 0.15:
            return False
        is_better = not recorded.is_good or fit.miss_rate < recorded.miss_rate
        return fit.is_good and fit.agreeing.mean() > 0.75 and is_better
    if samples.is_tilted and fit.is_good and fit.matches > recorded.matches:
        return True
    return fit.misses_less_than(recorded) or (
        fit.finds_more_than(recorded) and _is_not_the_arm(samples, mistake.corrected, fit, _FOREARM)
    )


def contradiction(samples: Samples, recorded: MotionFit) -> Problem | None:
    """A contradiction between the images and the hand's path, when no known mistake explains it."""
    name = samples.name
    if not samples.is_fixed:
        evidence = f"What the {name} camera sees does not stay in place as it moves: {_tally(recorded)}."
        # Depth that is too small puts every point behind the surface that is seen later.
        is_lost = recorded.tried > recorded.points / 4 and recorded.matches < 0.1 * recorded.tried
        return Problem(Cause.calibration, evidence, "likely") if recorded.is_bad or is_lost else None
    if not recorded.is_good and _changed_share(samples) > 0.7:
        evidence = (
            f"The {name} camera has one pose throughout, yet all that it sees changes as the hand moves."
        )
        return Problem(Cause.mounted, evidence, "likely")
    if recorded.miss_rate <= recorded.chance_miss_rate and recorded.agreeing.all() and recorded.is_ample:
        return None
    return (
        _camera_bumped(samples, recorded)
        or _camera_drifted(samples, recorded)
        or _hand_missing(samples, recorded)
        or _hand_elsewhere(samples, recorded)
    )


def _camera_bumped(samples: Samples, recorded: MotionFit) -> Problem | None:
    """Between two images the hand jumps, and so does a part of the scene that otherwise never moves."""
    changes, depth, frames = samples.images.changes, samples.images.depth, samples.images.frames
    for row in filter(recorded.breaks_at, range(2, len(samples) - 1)):
        stays = ~changes[0, :row].any(axis=0) & ~changes[-1, row:].any(axis=0)
        jumps = (depth[-1] - depth[0])[stays & changes[0, -1]]
        # An arm that only leaves the image, or enters it, changes the depth one way.
        if min((jumps > 0).sum(), (jumps < 0).sum()) > 0.005 * stays.size or len(jumps) > stays.size / 2:
            evidence = (
                f"Between frames {frames[row - 1]} and {frames[row]}, the hand and the scene leap in the "
                f"{samples.name} camera's images, and its calibration stays the same."
            )
            return Problem(Cause.moved, evidence, "certain")
    return None


def _camera_drifted(samples: Samples, recorded: MotionFit) -> Problem | None:
    """The calibration fits the images at one end of the demo, and not at the other."""
    if recorded.agreeing.all() and max(samples.tilts.values(), default=0) <= MOST_TILT:
        return None
    count = max(len(samples) // 3, 3)
    ends = [(part, MotionFit.of(part)) for part in map(samples.part, (slice(count), slice(-count, None)))]
    for (right, good), (wrong, bad) in (ends, ends[::-1]):
        if not good.is_good or right.is_tilted:
            continue
        if (right.is_level and wrong.is_tilted) or _hand_missing(wrong, bad):
            spans = ["from frame {} to {}".format(*end.images.frames[[0, -1]]) for end in (right, wrong)]
            evidence = (
                f"The {samples.name} camera's images fit its calibration {spans[0]}, and not {spans[1]}."
            )
            return Problem(Cause.moved, evidence, "certain")
    return None


def _hand_missing(samples: Samples, recorded: MotionFit) -> Problem | None:
    """The camera sees through the place where the hand must be."""
    frames = []
    for row in np.flatnonzero(~recorded.agreeing).tolist():
        view, position = samples.view(row), samples.positions[row]
        if view.would_show(position, margin=_MARGIN) and view.gap_to(position) > _ABSENT:
            frames.append(str(samples.images.frames[row]))
    if len(frames) < 2:
        return None
    evidence = (
        f"The {samples.name} camera sees no hand where the poses put it, in frames {', '.join(frames)}."
    )
    return Problem(Cause.calibration, evidence, "certain")


def _hand_elsewhere(samples: Samples, recorded: MotionFit) -> Problem | None:
    """Nothing at the hand's position moves with it. This is never certain, since the hand may be hidden."""
    if recorded.is_good and recorded.is_ample:
        return None
    if recorded.is_bad:
        evidence = (
            f"What the {samples.name} camera sees at the hand does not move with it: {_tally(recorded)}."
        )
        return Problem(Cause.calibration, evidence, "likely")
    clearance = max((each for each in samples.clearances() if each < _TO_THE_FLOOR), default=0)
    if not recorded.is_good and clearance < -_UNDER_THE_TABLE and samples.clearances(TABLE_SHARE):
        evidence = f"The hand goes {-clearance:.2f} m below the table that the {samples.name} camera sees."
        return Problem(Cause.calibration, evidence, "likely")
    for other in refitted(samples):
        fit = MotionFit.of(other)
        fits_better = fit.finds_more_than(recorded) and fit.agreeing.mean() > 0.75
        if fits_better and _is_not_the_arm(samples, other, fit, _ARM):
            metres = np.linalg.norm(_offset(samples, other)[0])
            evidence = (
                f"In the {samples.name} camera's images, what moves as the hand does is about {metres:.1f} m "
                "from where the poses put the hand, and nothing there does."
            )
            return Problem(Cause.calibration, evidence, "likely")
    return None


def _is_not_the_arm(recorded: Samples, other: Samples, fit: MotionFit, reach: float) -> bool:
    """Whether what `other` takes for the hand cannot be the wrist or forearm of one that is out of sight."""
    if not recorded.is_fixed:
        return True
    offset, axis = _offset(recorded, other)
    own, seen = recorded.look_up(np.arange(len(recorded)), recorded.positions)
    if (seen > np.maximum(own - _MARGIN, 0)).all(axis=0).mean() > 0.6:
        return bool(np.linalg.norm(offset) > _OFF_THE_WRIST)
    # A wrist lies along its hand's z or, under other conventions, is at least most often above it.
    wrists = (each * np.clip(offset @ each, 0, WRIST_LENGTH) for each in (axis, -axis, np.eye(3)[2]))
    aside = min(np.linalg.norm(offset - wrist) for wrist in wrists)
    own, background = recorded.background(recorded.positions)
    if (background > np.maximum(own - _OFF_THE_WRIST, 0)).mean() >= 0.6:  # At most the arm hides it.
        return bool(aside > _OFF_THE_WRIST)
    # A forearm swings, and so follows its hand only roughly.
    follows_exactly = fit.miss_rate < 0.05
    return bool(np.linalg.norm(offset) > reach or (follows_exactly and aside > 1.5 * _OFF_THE_WRIST))


def _offset(recorded: Samples, other: Samples) -> tuple[FloatArray, FloatArray]:
    """In the median image: the offset from the hand to what `other` takes for it, and the hand's z axis."""
    hands = recorded.hand_to_world
    offsets = (recorded.to_world @ np.linalg.inv(other.to_world) @ other.hand_to_world - hands)[:, :3, 3]
    row = np.linalg.norm(offsets, axis=1).argsort()[len(offsets) // 2]
    return offsets[row], hands[row, :3, 2]


def _changed_share(samples: Samples) -> float:
    """The median fraction of the pixels that differ between two images."""
    return float(np.median(samples.images.changes[np.triu_indices(len(samples), k=1)].mean(axis=(1, 2))))


def _tally(fit: MotionFit) -> str:
    return f"only {fit.matches} of {fit.tried} points are found again where they should be"
