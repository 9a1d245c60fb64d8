"""One camera's pictures against the hand's path: whether they agree and, if not, the likely mistake."""

from collections.abc import Mapping

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.problems import Finding
from armkit.helpers.demos.takes.fit import WRIST_LENGTH, Fit, refitted
from armkit.helpers.demos.takes.mistakes import Mistake, known_mistakes
from armkit.helpers.demos.takes.planes import MOST_TILT, TABLE_SHARE
from armkit.helpers.demos.takes.samples import Samples

_MARGIN = 0.06
"""Metres by which a right calibration may be off."""
_ABSENT = 0.05
"""Metres from the outside of a hand to the nearest surface, at which it is not there."""
_OFF_THE_WRIST, _FOREARM, _ARM = 0.15, 0.5, 0.9
"""Metres from a hand within which the arm behind it may be what is seen to move. A search of all turns and
shifts can take an elbow for a hand, which one known mistake hardly does."""
_UNDER_THE_TABLE, _TO_THE_FLOOR = 0.15, 0.4
_SLIGHT = ("turned_images", "quaternion", "rotation", "swapped", "tool_frame", "fixed")
"""Mistakes under which most of the pictures may still agree."""


def known_mistake(
    name: str, samples: Samples, given: Fit, path: FloatArray, others: Mapping[str, Samples]
) -> Finding | None:
    """The one under which the pictures agree with the path, if they do so far better than as recorded."""
    is_good = given.is_good and not samples.is_tilted
    if is_good and given.missed_share <= given.chance:
        return None
    better: list[tuple[float, Mistake, Fit]] = []
    for mistake in known_mistakes(samples, path, others):
        if is_good and mistake.cause not in _SLIGHT:
            continue
        fit = Fit.of(mistake.undone)
        if _explains(mistake, fit, samples, given) and not mistake.undone.is_tilted:
            better.append(((fit.total - fit.missed) / fit.spots, mistake, fit))
    if not better:
        return None
    _, mistake, fit = max(better, key=lambda each: each[0])
    evidence = (
        f"The {name} camera's pose and images do not fit the hand's path, and they do {mistake.phrase}: "
        f"{fit.total} points then move as the poses say, against {given.total}."
    )
    # A calibration that is a little off can lose narrowly to a wrong reading, but not in most takes.
    is_clear = samples.is_tilted or not given.is_good or fit.total > 1.2 * given.total
    return Finding(mistake.cause, evidence, "certain" if is_clear else "likely")


def _explains(mistake: Mistake, fit: Fit, samples: Samples, given: Fit) -> bool:
    if mistake.undone.is_fixed != samples.is_fixed:
        if samples.is_fixed and _changed_share(samples) < 0.15:
            return False
        is_better = not given.is_good or fit.missed_share < given.missed_share
        return fit.is_good and fit.followed.mean() > 0.75 and is_better
    if samples.is_tilted and fit.is_good and fit.total > given.total:
        return True
    return fit.misses_less_than(given) or (
        fit.finds_more_than(given) and _is_not_the_arm(samples, mistake.undone, fit, _FOREARM)
    )


def contradiction(name: str, samples: Samples, given: Fit) -> Finding | None:
    """Whatever its cause."""
    if not samples.is_fixed:
        evidence = f"What the {name} camera sees does not stay in place as it moves: {_told(given)}."
        # Depth that is too small puts every point behind the surface that is seen later.
        is_lost = given.tried.sum() > given.spots / 4 and given.total < 0.1 * given.tried.sum()
        return Finding("calibration", evidence, "likely") if given.is_bad or is_lost else None
    if not given.is_good and _changed_share(samples) > 0.7:
        evidence = (
            f"The {name} camera has one pose throughout, yet all that it sees changes as the hand moves."
        )
        return Finding("mounted", evidence, "likely")
    if given.missed_share <= given.chance and given.followed.all() and given.is_ample:
        return None
    return (
        _knocked(name, samples, given)
        or _moved(name, samples, given)
        or _absent(name, samples, given)
        or _elsewhere(name, samples, given)
    )


def _knocked(name: str, samples: Samples, given: Fit) -> Finding | None:
    """Between two pictures the hand leaps, and so does a part of the scene that otherwise never moves."""
    changes, depth, frames = samples.pictures.changes, samples.pictures.depth, samples.pictures.frames
    for row in filter(given.breaks_at, range(2, len(samples) - 1)):
        stays = ~changes[0, :row].any(axis=0) & ~changes[-1, row:].any(axis=0)
        leaps = (depth[-1] - depth[0])[stays & changes[0, -1]]
        # An arm that only leaves the picture, or enters it, changes the depth one way.
        if min((leaps > 0).sum(), (leaps < 0).sum()) > 0.005 * stays.size or len(leaps) > stays.size / 2:
            evidence = (
                f"Between frames {frames[row - 1]} and {frames[row]}, the hand and the scene leap in the "
                f"{name} camera's images, and its calibration stays the same."
            )
            return Finding("moved", evidence, "certain")
    return None


def _moved(name: str, samples: Samples, given: Fit) -> Finding | None:
    """One end of the take agrees, and the other does not."""
    if given.followed.all() and max(samples.tilts.values(), default=0) <= MOST_TILT:
        return None
    count = max(len(samples) // 3, 3)
    ends = [(part, Fit.of(part)) for part in map(samples.part, (slice(count), slice(-count, None)))]
    for (right, good), (wrong, bad) in (ends, ends[::-1]):
        if not good.is_good or right.is_tilted:
            continue
        if (right.is_level and wrong.is_tilted) or _absent(name, wrong, bad):
            spans = ["from frame {} to {}".format(*end.pictures.frames[[0, -1]]) for end in (right, wrong)]
            evidence = f"The {name} camera's images fit its calibration {spans[0]}, and not {spans[1]}."
            return Finding("moved", evidence, "certain")
    return None


def _absent(name: str, samples: Samples, given: Fit) -> Finding | None:
    """The camera sees through the place where the hand must be."""
    frames = []
    for row in np.flatnonzero(~given.followed).tolist():
        view, position = samples.view(row), samples.poses[row, :3]
        if view.would_show(position, margin=_MARGIN) and view.gap_to(position) > _ABSENT:
            frames.append(str(samples.pictures.frames[row]))
    if len(frames) < 2:
        return None
    evidence = f"The {name} camera sees no hand where the poses put it, in frames {', '.join(frames)}."
    return Finding("calibration", evidence, "certain")


def _elsewhere(name: str, samples: Samples, given: Fit) -> Finding | None:
    """Nothing at the hand moves with it. That it is only hidden is harder to rule out."""
    if given.is_good and given.is_ample:
        return None
    if given.is_bad:
        evidence = f"What the {name} camera sees at the hand does not move with it: {_told(given)}."
        return Finding("calibration", evidence, "likely")
    clearance = max((each for each in samples.clearances() if each < _TO_THE_FLOOR), default=0)
    if not given.is_good and clearance < -_UNDER_THE_TABLE and samples.clearances(TABLE_SHARE):
        evidence = f"The hand goes {-clearance:.2f} m below the table that the {name} camera sees."
        return Finding("calibration", evidence, "likely")
    for other in refitted(samples):
        fit = Fit.of(other)
        if (
            fit.finds_more_than(given)
            and fit.followed.mean() > 0.75
            and _is_not_the_arm(samples, other, fit, _ARM)
        ):
            metres = np.linalg.norm(_offset(samples, other)[0])
            evidence = (
                f"In the {name} camera's images, what moves as the hand does is about {metres:.1f} m from "
                "where the poses put the hand, and nothing there does."
            )
            return Finding("calibration", evidence, "likely")
    return None


def _is_not_the_arm(given: Samples, other: Samples, fit: Fit, reach: float) -> bool:
    """Whether what `other` takes for the hand cannot be the wrist or forearm of one that is out of sight."""
    if not given.is_fixed:
        return True
    offset, axis = _offset(given, other)
    own, seen = given.look_up(np.arange(len(given)), given.poses[:, :3])
    if (seen > np.maximum(own - _MARGIN, 0)).all(axis=0).mean() > 0.6:
        return bool(np.linalg.norm(offset) > _OFF_THE_WRIST)
    # A wrist lies along its hand's z or, under other conventions, is at least most often above it.
    wrists = (each * np.clip(offset @ each, 0, WRIST_LENGTH) for each in (axis, -axis, np.eye(3)[2]))
    aside = min(np.linalg.norm(offset - wrist) for wrist in wrists)
    own, backdrop = given.backdrop(given.poses[:, :3])
    if (backdrop > np.maximum(own - _OFF_THE_WRIST, 0)).mean() >= 0.6:  # At most the arm hides it.
        return bool(aside > _OFF_THE_WRIST)
    # A forearm swings, and so follows its hand only roughly.
    follows_exactly = fit.missed_share < 0.05
    return bool(np.linalg.norm(offset) > reach or (follows_exactly and aside > 1.5 * _OFF_THE_WRIST))


def _offset(given: Samples, other: Samples) -> tuple[FloatArray, FloatArray]:
    """As recorded, in a usual picture: from the hand to what `other` takes for it, and the hand's z axis."""
    offsets = (given.to_world @ np.linalg.inv(other.to_world) @ other.hands - given.hands)[:, :3, 3]
    row = np.linalg.norm(offsets, axis=1).argsort()[len(offsets) // 2]
    return offsets[row], given.hands[row, :3, 2]


def _changed_share(samples: Samples) -> float:
    """Of the picture, between any two."""
    return float(np.median(samples.pictures.changes[np.triu_indices(len(samples), k=1)].mean(axis=(1, 2))))


def _told(fit: Fit) -> str:
    return f"only {fit.total} of {fit.tried.sum()} points are found again where they should be"
