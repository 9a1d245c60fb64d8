"""The camera pose under which the hand's surface, seen in many frames, moves as the hand's poses say.

A point on the gripper keeps its place in the hand's frame. So each frame's points are carried into other
frames by the hand's recorded motion, and should land on the surface that is seen there. This is
point-to-plane ICP, with the extrinsics as its unknown. Under a robust loss, the fingers, a load and the rest
of the arm count for little.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.checks.motion_fit import at_the_hand
from armkit.helpers.demos.checks.samples import transformed
from armkit.helpers.demos.hand_eye.surfaces import Surface

FEWEST_FRAMES = 6
_SCALES = (0.05, 0.04, 0.03, 0.025, 0.02, 0.015, 0.012, 0.009, 0.007, 0.005, 0.004)
"""Metres of misfit that are tolerated at each stage."""
_FACING = 0.7
"""The least cosine between the normals of two points that are taken for the same."""
_LEVER = 0.3
"""Metres, to weigh a turn against a shift."""
_UNSEEN = 1e-4
"""No step is taken in a direction along which a metre changes the squared misfit by less than this."""
_CLEAR = 0.005
"""Metres of standard error, below which the motion shows a direction clearly."""
_MODEL_ERROR = 0.0005
"""Metres of misfit that a whole frame may share, from its pose or its sensor, however many points it has."""


class Effort(NamedTuple):
    frames: int
    partners: int
    """The other frames that each is compared with."""
    points: int
    """Of each frame, in each comparison."""
    steps: int
    """The most at each stage."""


THOROUGH, QUICK = Effort(80, 8, 150, 4), Effort(24, 4, 100, 2)


@dataclass(frozen=True, eq=False)
class Fit:
    extrinsics: FloatArray
    correction: float
    """Metres by which the cloud moves, as a root mean square around the hand's path."""
    uncertainty: float
    """Metres, likewise: about two standard errors."""
    settled_correction: float
    """About as much of the correction as lies along directions that the motion shows clearly."""
    weakest: FloatArray
    """The direction in the world along which the cloud's place is least certain."""
    agreement: float
    """The fraction of the hand's points that land on a surface in another frame, of those that face it."""
    strangers: list[int]
    """Demos that agree with each other and not with the rest, as when a camera was moved between the two."""
    lag: float
    """The frames by which the images are behind the poses."""


class _Matches(NamedTuple):
    """Points of one frame, each with the nearest of another."""

    residuals: FloatArray
    jacobian: FloatArray
    """(N, 7): by a turn about the centre times `_LEVER`, a shift, and the lag."""
    weights: FloatArray
    frames: FloatArray
    """(N, 2), the indices of the two frames."""
    tried: FloatArray
    """(frames, frames): how many points of one were looked for in the other."""


def fit_extrinsics(surfaces: Sequence[Surface], extrinsics: FloatArray, effort: Effort) -> Fit:
    """Starts from `extrinsics`, and keeps them along any direction that the motion does not show."""
    random, fitted, lag = np.random.default_rng(0), extrinsics, 0.0
    path = np.array([surface.hand[:3, 3] for surface in surfaces])
    centre = path.mean(axis=0)
    for scale in _SCALES:
        matcher = _Matcher(surfaces, fitted, scale, effort, random)
        for _ in range(effort.steps):
            matches = matcher.match(fitted, lag, centre)
            step = _step(matches, with_lag=scale < 0.01)
            fitted, lag = _moved(step[:6], centre) @ fitted, lag + step[6]
            if np.linalg.norm(step[:6]) < scale / 20:
                break
    motions = _displacements(path - centre)
    covariance = _covariance(matches, len(surfaces))[:6, :6]
    spread = (motions @ covariance @ motions.swapaxes(1, 2)).mean(axis=0)
    variances, directions = np.linalg.eigh(covariance)
    settled = _step_of(fitted @ np.linalg.inv(extrinsics), centre) @ directions[:, variances < _CLEAR**2]
    landed = np.zeros_like(matches.tried)
    np.add.at(landed, tuple(matches.frames.T), abs(matches.residuals) < scale)
    return Fit(
        extrinsics=fitted,
        correction=cloud_shift(fitted, extrinsics, path),
        uncertainty=2 * float(np.sqrt(spread.trace())),
        settled_correction=float(np.linalg.norm(settled)),
        weakest=np.linalg.eigh(spread)[1][:, -1],
        agreement=float(landed.sum() / max(matches.tried.sum(), 1)),
        strangers=_strangers(landed, matches.tried, [surface.demo for surface in surfaces]),
        lag=-lag,
    )


def cloud_shift(one: FloatArray, other: FloatArray, points: FloatArray) -> float:
    """The root mean square of the metres between where two extrinsics put these world points (N, 3)."""
    change = one @ np.linalg.inv(other) - np.eye(4)
    return float(np.sqrt(((points @ change[:3, :3].T + change[:3, 3]) ** 2).sum(axis=1).mean()))


class _Matcher:
    """Which points of which frames are compared at one stage."""

    def __init__(
        self,
        surfaces: Sequence[Surface],
        extrinsics: FloatArray,
        scale: float,
        effort: Effort,
        random: np.random.Generator,
    ) -> None:
        self._surfaces, self._scale = surfaces, scale
        on_hand = []
        for surface in surfaces:
            to_hand = np.linalg.inv(surface.hand) @ extrinsics
            points = surface.points @ to_hand[:3, :3].T + to_hand[:3, 3]
            # While the calibration is far off, so is the place of the hand.
            on_hand.append(np.flatnonzero(at_the_hand(points / (1 + 8 * scale))))
        self._groups = []
        """For each frame: the other frame that each point comes from, the points, and their normals."""
        for target in range(len(surfaces)):
            others = np.delete(np.arange(len(surfaces)), target)
            chosen = [
                (source, random.permutation(on_hand[source])[: effort.points])
                for source in random.permutation(others)[: effort.partners]
            ]
            self._groups.append(
                (
                    np.concatenate([np.full(len(rows), source) for source, rows in chosen]),
                    np.concatenate([surfaces[source].points[rows] for source, rows in chosen]),
                    np.concatenate([surfaces[source].normals[rows] for source, rows in chosen]),
                )
            )

    def match(self, extrinsics: FloatArray, lag: float, centre: FloatArray) -> _Matches:
        velocities = np.array([surface.velocity for surface in self._surfaces])
        hands = np.array([_twisted(lag * each.velocity) @ each.hand for each in self._surfaces])
        to_hands, rotation, position = np.linalg.inv(hands), extrinsics[:3, :3], extrinsics[:3, 3]
        parts, tried = [], np.zeros((len(hands), len(hands)))
        for target, (surface, (sources, points, normals)) in enumerate(
            zip(self._surfaces, self._groups, strict=True)
        ):
            motions = (hands[target] @ to_hands)[sources]
            before = points @ rotation.T + position
            after = transformed(motions, before)
            seen = (after - position) @ rotation
            turned = np.einsum("nij,nj->ni", motions[:, :3, :3], normals @ rotation.T) @ rotation
            # A surface that has turned away from the camera cannot be seen again.
            rows = np.flatnonzero((turned * seen).sum(axis=1) < -0.2 * np.linalg.norm(seen, axis=1))
            reach = 2 * self._scale + surface.spacing
            distances, nearest = surface.tree.query(seen[rows], distance_upper_bound=reach)
            tried[:, target] = np.bincount(sources[rows], minlength=len(hands))
            rows, nearest = rows[distances < reach], nearest[distances < reach]
            is_alike = (turned[rows] * surface.normals[nearest]).sum(axis=1) > _FACING
            rows, nearest = rows[is_alike], nearest[is_alike]
            # With the mean of both normals, two points on one curved surface have no residual.
            normal = turned[rows] + surface.normals[nearest]
            normal /= np.linalg.norm(normal, axis=1, keepdims=True)
            residuals = ((seen[rows] - surface.points[nearest]) * normal).sum(axis=1)
            there = normal @ rotation.T
            here = np.einsum("nji,nj->ni", motions[rows, :3, :3], there)
            by_turn = np.cross(before[rows] - centre, here) - np.cross(after[rows] - centre, there)
            by_lag = (_speed(velocities[target], after[rows]) * there).sum(axis=1)
            by_lag -= (_speed(velocities[sources[rows]], before[rows]) * here).sum(axis=1)
            frames = np.c_[sources[rows], np.full(len(rows), target)]
            parts.append((residuals, np.c_[by_turn / _LEVER, here - there, by_lag], frames))
        residuals, jacobian, frames = map(np.concatenate, zip(*parts, strict=True))
        return _Matches(residuals, jacobian, (1 + (residuals / self._scale) ** 2) ** -2.0, frames, tried)


def _information(matches: _Matches) -> FloatArray:
    """(7, 7): the mean squared change of the residuals with each pair of unknowns."""
    return (matches.jacobian.T * matches.weights) @ matches.jacobian / max(matches.weights.sum(), 1)


def _step(matches: _Matches, *, with_lag: bool) -> FloatArray:
    """One of Gauss-Newton's. A lag is fitted only near the end, since it could stand in for much else."""
    gradient = matches.jacobian.T @ (matches.weights * matches.residuals) / max(matches.weights.sum(), 1)
    damping = np.diag([*[_UNSEEN] * 6, 1e-6 if with_lag else 1e6])
    return -np.linalg.solve(_information(matches) + damping, gradient)


def _covariance(matches: _Matches, count: int) -> FloatArray:
    """Of the unknowns, from how much the frames disagree. A frame's points share their errors."""
    scores = np.zeros((count, 7))
    pulls = matches.jacobian * (matches.weights * matches.residuals / max(matches.weights.sum(), 1))[:, None]
    for frames in matches.frames.T:
        np.add.at(scores, frames, pulls)
    inverse = np.linalg.inv(_information(matches) + np.diag([*[1e-10] * 6, 1e-6]))
    return inverse @ scores.T @ scores @ inverse + _MODEL_ERROR**2 / count * inverse


def _strangers(landed: FloatArray, tried: FloatArray, demo_of_frame: Sequence[int]) -> list[int]:
    """The smaller of two groups of demos, if points land far more often within them than across."""
    demos = np.unique(demo_of_frame)
    members = (demos[:, None] == demo_of_frame).astype(float)
    landed, tried = (members @ (counts + counts.T) @ members.T for counts in (landed, tried))
    # The demos are ordered by the leading eigenvector of their excess agreement, and each cut is tried.
    order = np.linalg.eigh(landed - tried * landed.sum() / max(tried.sum(), 1))[1][:, -1].argsort()
    cuts = [(0.4, order[:0])]
    for count in range(1, len(demos)):
        is_first = np.isin(np.arange(len(demos)), order[:count])
        across = is_first[:, None] != is_first
        if tried[across].sum() > 0.02 * tried.sum() and landed[~across].sum():
            ratio = (
                landed[across].sum() / tried[across].sum() / (landed[~across].sum() / tried[~across].sum())
            )
            cuts.append((ratio, min(order[:count], order[count:], key=len)))
    return sorted(demos[min(cuts, key=lambda cut: cut[0])[1]].tolist())


def _step_of(change: FloatArray, centre: FloatArray) -> FloatArray:
    """The inverse of `_moved`."""
    turn = cv2.Rodrigues(change[:3, :3])[0].ravel()
    return np.r_[_LEVER * turn, change[:3, :3] @ centre + change[:3, 3] - centre]


def _moved(step: FloatArray, centre: FloatArray) -> FloatArray:
    change = _twisted(np.r_[step[:3] / _LEVER, step[3:]])
    change[:3, 3] += centre - change[:3, :3] @ centre
    return change


def _twisted(twist: FloatArray) -> FloatArray:
    """The transform of a small turn about the origin, and a shift."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = cv2.Rodrigues(twist[:3])[0], twist[3:]
    return matrix


def _speed(twist: FloatArray, points: FloatArray) -> FloatArray:
    return np.cross(twist[..., :3], points) + twist[..., 3:]


def _displacements(offsets: FloatArray) -> FloatArray:
    """(N, 3, 6): how points at these offsets from the centre move with each unknown."""
    by_turn = np.cross(np.eye(3), offsets[:, None]).swapaxes(1, 2) / _LEVER
    return np.concatenate([by_turn, np.broadcast_to(np.eye(3), by_turn.shape)], axis=2)
