"""Whether what moves in a camera's pictures moves as the recording says.

Before a fixed camera, the surfaces at the hand go along with it. Before a camera on the arm, the scene stays
where it is. Neither needs a model of the gripper, and what is hidden or out of view counts for nothing.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.takes.samples import Samples, slack, transformed

_HAND, _WRIST, WRIST_LENGTH = 0.15, 0.1, 0.28
"""Metres: a ball around the reported point, and a cylinder along its z axis, in which the wrist lies."""
_FEWEST_SPOTS = 60
SHORTEST_PATH = 0.1
_CELL, _HEADINGS, _MOST_VOTERS = 0.06, 24, 150


@dataclass(frozen=True)
class Fit:
    """Counts of spots, each moved to where the recording says that it is in another picture."""

    tried: NDArray[np.intp]
    """(N, N), from one picture to another: those that land where something was measured."""
    met: NDArray[np.intp]
    """Likewise: those that land on a surface."""
    passed: NDArray[np.intp]
    """Those that the other picture sees through."""
    spots: int

    @classmethod
    def of(cls, samples: Samples) -> "Fit":
        pictures = samples.pictures
        spots = pictures.foreground_spots if samples.is_fixed else pictures.scene_spots
        source, target = spots.source, spots.target
        if samples.is_fixed:
            points = transformed((np.linalg.inv(samples.hands) @ samples.to_world)[source], spots.rays)
            near = at_the_hand(points)
            source, target = source[near], target[near]
            points = transformed(samples.hands[target], points[near])
        else:
            points = transformed(samples.to_world[source], spots.rays)
        own, seen = samples.look_up(target, points)
        is_measured = (seen > 0).sum(axis=0) >= 2
        met = ((seen > 0) & (abs(seen - own) < 0.7 * slack(own))).any(axis=0)
        missed = is_measured & ~met & ((seen > own) | (seen == 0)).all(axis=0)
        pairs, count = source * len(samples) + target, len(samples)

        def by_pair(chosen: np.bool_ | NDArray[np.bool_]) -> NDArray[np.intp]:
            return np.bincount(pairs[chosen], minlength=count**2).reshape(count, count)

        return cls(by_pair(is_measured | met), by_pair(met), by_pair(missed), len(spots.source))

    @property
    def missed(self) -> int:
        return int(self.passed.sum())

    @property
    def total(self) -> int:
        return int(self.met.sum())

    @property
    def missed_share(self) -> float:
        return self.missed / max(self.total + self.missed, 1)

    @property
    def chance(self) -> float:
        """The share that may be missed for no reason."""
        return float(0.01 + 0.7 / np.sqrt(max(self.total + self.missed, 1)))

    @property
    def followed(self) -> NDArray[np.bool_]:
        """The pictures that agree with others."""
        return self.met.sum(axis=1) >= max(3, 0.02 * self.spots / len(self.met))

    @property
    def is_good(self) -> bool:
        return self.total >= _FEWEST_SPOTS and self.missed_share < 0.3 and self.followed.mean() >= 0.6

    @property
    def is_ample(self) -> bool:
        """What agrees is a fair part of all that moves."""
        return self.total > 0.08 * self.spots

    @property
    def is_bad(self) -> bool:
        """Most of what could have agreed does not."""
        return self.missed >= _FEWEST_SPOTS and self.missed_share > 0.7

    def breaks_at(self, row: int) -> bool:
        """Whether the pictures on one side of this one's start agree, and not with those on the other."""
        is_later = np.arange(len(self.met)) >= row
        across = is_later[:, None] != is_later
        fails = self.passed[across].sum() > max(_FEWEST_SPOTS / 2, 2 * self.met[across].sum())
        return bool(fails and self.met[~across].sum() > max(_FEWEST_SPOTS, 4 * self.passed[~across].sum()))

    def misses_less_than(self, given: "Fit") -> bool:
        """By too much to be chance."""
        is_better = given.missed_share > 3 * self.missed_share + given.chance
        return self.is_good and is_better and self.total > given.total

    def finds_more_than(self, given: "Fit") -> bool:
        return self.is_good and self.total > 5 * given.total and self.is_ample


def at_the_hand(points: FloatArray) -> NDArray[np.bool_]:
    """Which points (N, 3), in the hand's frame, may be on it or its wrist."""
    aside, along = np.hypot(points[:, 0], points[:, 1]), abs(points[:, 2])
    return (np.hypot(aside, along) < _HAND) | ((aside < _WRIST) & (along < WRIST_LENGTH))


def shows_motion(samples: Samples) -> bool:
    """Whether the hand goes anywhere, and more changes in the pictures than noise along their outlines."""
    if len(samples) < 3 or np.ptp(samples.poses[:, :3], axis=0).max() < SHORTEST_PATH:
        return False
    changes = samples.pictures.changes
    patches = changes[..., 1:, 1:] & changes[..., :-1, 1:] & changes[..., 1:, :-1] & changes[..., :-1, :-1]
    return bool(np.median(patches.sum(axis=(2, 3))) >= 3)


def refitted(samples: Samples) -> list[Samples]:
    """A fixed camera turned about z and shifted, in the few ways that best put a moving thing at the hand.

    Under the right turn, the hand's surface lies at one offset from the hand in every picture.
    """
    pictures = zip(samples.clouds, samples.pictures.foreground, samples.pictures.depth, strict=True)
    clouds = [cloud[moves[depth > 0]] for cloud, moves, depth in pictures]
    clouds = [cloud[:: len(cloud) // _MOST_VOTERS + 1] for cloud in clouds]
    index = np.repeat(np.arange(len(samples)), [len(cloud) for cloud in clouds])
    points, centre = np.concatenate(clouds), samples.poses[:, :3].mean(axis=0)
    if not len(points):
        return []
    found = []
    for heading in np.linspace(0, 2 * np.pi, _HEADINGS, endpoint=False):
        change = turn_about_z(heading)
        offsets = points @ change[:3, :3].T - samples.poses[index, :3]
        cells = np.floor(offsets / _CELL).astype(np.int64) @ [2**40, 2**20, 1]
        _, first, cell = np.unique(cells, return_index=True, return_inverse=True)
        voted = np.zeros((len(first), len(samples)), bool)
        voted[cell, index] = True
        votes = voted.sum(axis=1)
        # Of an arm that moves as one piece, the part nearest to where the hand is said to be.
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
