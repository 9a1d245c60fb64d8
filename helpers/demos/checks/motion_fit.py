"""Whether what moves in a camera's images moves as the recorded poses and calibration predict.

For a fixed camera, the surfaces near the hand must move with it. For a camera on the arm, the scene must stay
where it is. Neither test needs a model of the gripper, and points that are hidden or out of view are ignored.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.checks.samples import Samples, depth_tolerance, transformed

_HAND, _WRIST, WRIST_LENGTH = 0.15, 0.1, 0.28
"""Metres: a ball around the reported point, and a cylinder along its z axis, in which the wrist lies."""
_FEWEST_POINTS = 60
_CELL, _HEADINGS, _MOST_VOTERS = 0.06, 24, 150


@dataclass(frozen=True)
class MotionFit:
    """Counts of points from one image, by what another image shows where the recording predicts them."""

    tried: int
    """The points that land on a pixel with a measured depth."""
    matched: NDArray[np.intp]
    """(N, N), by pair of images: the points that land on a surface."""
    seen_through: NDArray[np.intp]
    """(N, N): the misses, which land in what the other image shows to be empty space."""
    points: int
    """All the points that changed between images, at the hand or not."""

    @classmethod
    def of(cls, samples: Samples) -> "MotionFit":
        images = samples.images
        pixels = images.changed_foreground if samples.is_fixed else images.changed_scene
        source, target = pixels.source, pixels.target
        if samples.is_fixed:
            points = transformed(
                (np.linalg.inv(samples.hand_to_world) @ samples.to_world)[source], pixels.rays
            )
            near = at_the_hand(points)
            source, target = source[near], target[near]
            points = transformed(samples.hand_to_world[target], points[near])
        else:
            points = transformed(samples.to_world[source], pixels.rays)
        own, seen = samples.look_up(target, points)
        is_measured = (seen > 0).sum(axis=0) >= 2
        matched = ((seen > 0) & (abs(seen - own) < 0.7 * depth_tolerance(own))).any(axis=0)
        missed = is_measured & ~matched & ((seen > own) | (seen == 0)).all(axis=0)
        pairs, count = source * len(samples) + target, len(samples)

        def by_pair(chosen: np.bool_ | NDArray[np.bool_]) -> NDArray[np.intp]:
            return np.bincount(pairs[chosen], minlength=count**2).reshape(count, count)

        return cls(int((is_measured | matched).sum()), by_pair(matched), by_pair(missed), len(pixels.source))

    @property
    def misses(self) -> int:
        return int(self.seen_through.sum())

    @property
    def matches(self) -> int:
        return int(self.matched.sum())

    @property
    def miss_rate(self) -> float:
        return self.misses / max(self.matches + self.misses, 1)

    @property
    def chance_miss_rate(self) -> float:
        """The miss rate that noise alone can give."""
        return float(0.01 + 0.7 / np.sqrt(max(self.matches + self.misses, 1)))

    @property
    def agreeing(self) -> NDArray[np.bool_]:
        """For each image, whether enough of its points are matched in the others."""
        return self.matched.sum(axis=1) >= max(3, 0.02 * self.points / len(self.matched))

    @property
    def is_good(self) -> bool:
        return self.matches >= _FEWEST_POINTS and self.miss_rate < 0.3 and self.agreeing.mean() >= 0.6

    @property
    def is_ample(self) -> bool:
        """Whether the matches are a fair part of all the points that moved."""
        return self.matches > 0.08 * self.points

    @property
    def is_bad(self) -> bool:
        """Whether most of the points that could have matched are misses."""
        return self.misses >= _FEWEST_POINTS and self.miss_rate > 0.7

    def across(self, is_later: NDArray[np.bool_]) -> tuple[int, int]:
        """The matches and the misses between the images that are marked as later and the rest."""
        pairs = is_later[:, None] != is_later
        return int(self.matched[pairs].sum()), int(self.seen_through[pairs].sum())

    def breaks_at(self, row: int) -> bool:
        """Whether the images before `row` disagree with the rest, while each group agrees within itself."""
        matches, misses = self.across(np.arange(len(self.matched)) >= row)
        own_matches, own_misses = self.matches - matches, self.misses - misses
        fails_across = misses > max(_FEWEST_POINTS / 2, 2 * matches)
        return fails_across and own_matches > max(_FEWEST_POINTS, 4 * own_misses)

    def misses_less_than(self, recorded: "MotionFit") -> bool:
        """Whether it fits better than `recorded`, by too much to be chance."""
        is_better = recorded.miss_rate > 3 * self.miss_rate + recorded.chance_miss_rate
        return self.is_good and is_better and self.matches > recorded.matches

    def finds_more_than(self, recorded: "MotionFit") -> bool:
        return self.is_good and self.matches > 5 * recorded.matches and self.is_ample


def at_the_hand(points: FloatArray) -> NDArray[np.bool_]:
    """Which points (N, 3), in the hand's frame, may be on it or its wrist."""
    aside, along = np.hypot(points[:, 0], points[:, 1]), abs(points[:, 2])
    return (np.hypot(aside, along) < _HAND) | ((aside < _WRIST) & (along < WRIST_LENGTH))


def shows_motion(samples: Samples) -> bool:
    """Whether the hand travels, and the images change by more than noise along their edges."""
    if len(samples) < 3 or not samples.hand_travels:
        return False
    changes = samples.images.changes
    patches = changes[..., 1:, 1:] & changes[..., :-1, 1:] & changes[..., 1:, :-1] & changes[..., :-1, :-1]
    return bool(np.median(patches.sum(axis=(2, 3))) >= 3)


def refitted(samples: Samples) -> list[Samples]:
    """The few rotations about z and shifts of a fixed camera that best put a moving object at the hand.

    Under the right rotation, the hand's surface is at the same offset from its pose in every image. So the
    foreground points vote for an offset.
    """
    images = zip(samples.clouds, samples.images.foreground, samples.images.depth, strict=True)
    clouds = [cloud[moves[depth > 0]] for cloud, moves, depth in images]
    clouds = [cloud[:: len(cloud) // _MOST_VOTERS + 1] for cloud in clouds]
    index = np.repeat(np.arange(len(samples)), [len(cloud) for cloud in clouds])
    points, centre = np.concatenate(clouds), samples.positions.mean(axis=0)
    if not len(points):
        return []
    found = []
    for heading in np.linspace(0, 2 * np.pi, _HEADINGS, endpoint=False):
        change = turn_about_z(heading)
        offsets = points @ change[:3, :3].T - samples.positions[index]
        cells = np.floor(offsets / _CELL).astype(np.int64) @ [2**40, 2**20, 1]
        _, first, cell = np.unique(cells, return_index=True, return_inverse=True)
        voted = np.zeros((len(first), len(samples)), bool)
        voted[cell, index] = True
        votes = voted.sum(axis=1)
        # If the whole arm moves as one piece, take the part nearest to the hand's recorded position.
        tied = offsets[first[votes == votes.max()]]
        distances = np.linalg.norm((centre + tied) @ change[:3, :3] - centre, axis=1)
        change[:3, 3] = -tied[distances.argmin()]
        found.append((-votes.max(), -len(tied), heading, change))
    best = [found[0], *sorted(found[1:], key=lambda each: each[:3])[:3]]
    return [replace(samples, extrinsics=change @ samples.extrinsics) for *_, change in best]


def turn_about_z(radians: float) -> FloatArray:
    turn = np.eye(4)
    turn[:2, :2] = [[np.cos(radians), -np.sin(radians)], [np.sin(radians), np.cos(radians)]]
    return turn
