"""The distance from the gripper to the surfaces in view. It shows gross mistakes even if nothing moves."""

import itertools
from dataclasses import dataclass

import numpy as np

from armkit.helpers.camera import FloatArray, pixel_target, to_camera_frame
from armkit.helpers.demos.checks.disagreement import compare
from armkit.helpers.demos.checks.mistakes import conventions
from armkit.helpers.demos.checks.samples import Samples
from armkit.helpers.demos.problems import Cause, Problem
from armkit.helpers.observation import MAX_MEDIAN_DEPTH

_USUAL_SCALES = (1, 100, 1000, 4000, 5000, 10_000)
_NEAR = 0.13
"""Metres from the gripper's reported position within which its own body, or what it handles, is seen."""
_SEARCH_RADIUS = 0.15
_FLOATING_GAP = 0.25
_WIDEST_VIEW = np.radians(55)
_SEEN_TOO_NEAR, _ALL_TOO_NEAR, _SEEN_TOO_FAR = 0.7, 0.85, 1.6
"""Ratios of a depth that is seen to the gripper's own."""


@dataclass(frozen=True)
class _Gaps:
    """How well a camera's views agree with where the gripper was."""

    gaps: FloatArray
    """For each frame, the metres from the gripper to the nearest surface."""
    visible: list[int]
    """The frames with the gripper in view."""
    depths: FloatArray
    """(visible, 4): the gripper's depth, the least and the median depth around it, and the image's median."""
    looks_away: bool
    """The gripper is always far to the side of any lens's view, or behind the camera."""

    @classmethod
    def of(cls, samples: Samples) -> "_Gaps":
        gaps, visible, depths, ahead = [], [], [], []
        for frame, (depth, gripper) in enumerate(zip(samples.images.depth, samples.positions, strict=True)):
            camera = samples.camera(frame)
            seen, own = (to_camera_frame(each, camera) for each in (samples.clouds[frame], gripper))
            gaps.append(np.linalg.norm(seen - own, axis=1).min())
            ahead.append(own[2] > np.cos(_WIDEST_VIEW) * np.linalg.norm(own))
            if pixel_target(gripper, camera, depth.shape)[1]:
                aside = np.linalg.norm(seen[:, :2] * own[2] / seen[:, 2:] - own[:2], axis=1)
                if (around := seen[aside < _SEARCH_RADIUS, 2]).size:
                    visible.append(frame)
                    depths.append([own[2], *np.quantile(around, [0.02, 0.5]), np.median(seen[:, 2])])
        return cls(np.array(gaps), visible, np.reshape(depths, (-1, 4)), not any(ahead))

    @property
    def is_buried(self) -> bool:
        """The gripper is usually far behind what the camera sees. An arm in the way fills less of a view."""
        own, _, around, overall = self.depths.T
        behind = (
            (around < _SEEN_TOO_NEAR * own) & (overall < _ALL_TOO_NEAR * own) & (own - around > _NEAR / 2)
        )
        return len(self.visible) >= 2 and behind.mean() >= 0.6

    def is_floating(self, metres: float) -> bool:
        """No surface is ever seen near the gripper, not even its own body."""
        own, nearest, _, _ = self.depths.T
        always = len(self.visible) >= 2 and bool((nearest > _SEEN_TOO_FAR * own).all())
        return always and self.gaps.min() > metres

    def beats(self, recorded: "_Gaps") -> bool:
        """Whether it fits better than `recorded`, by too much to be chance."""
        if self.is_buried:
            return False
        near = self.gaps < _NEAR
        if near.mean() >= 0.6 and near[self.visible].all():
            before = recorded.gaps[near]
            return before.max() > _NEAR and before.mean() > 2 * self.gaps[near].mean()
        # A thin or black gripper may not show in the depth, but the objects that it touches do.
        touches = self.gaps.min() < _NEAR / 2 and recorded.gaps.min() > _NEAR
        is_nearer = recorded.gaps.mean() > 2 * self.gaps.mean()
        in_view = 2 * len(self.visible) >= len(self.gaps)
        return in_view and is_nearer and (touches or recorded.looks_away)


def wrong_convention(samples: Samples) -> Problem | None:
    if (recorded := _Gaps.of(samples)).gaps.max() < _NEAR:
        return None
    better = []
    for mistake in conventions(samples):
        # Only a camera that looks straight down keeps its table level under a mistake, and only if inverted.
        if mistake.corrected.is_tilted or (samples.is_level and mistake.cause != Cause.inverted):
            continue
        if not (fit := _Gaps.of(mistake.corrected)).beats(recorded):
            continue
        # A camera on the arm may rightly have the gripper's origin behind it. Then its frames overlap.
        if samples.is_fixed or samples.is_tilted or 2 * _overlap(samples) <= _overlap(mistake.corrected):
            evidence = (
                f"The {samples.name} camera's pose does not fit the gripper's, which is in view in "
                f"{len(recorded.depths)} of {len(samples)} frames and {recorded.gaps.mean():.2f} m from the "
                f"nearest surface. It is in view in {len(fit.depths)}, and {fit.gaps.mean():.2f} m from one, "
                f"{mistake.phrase}."
            )
            better.append((fit.gaps.mean(), Problem(mistake.cause, evidence, "likely")))
    return min(better, key=lambda each: (each[0], each[1].cause.name))[1] if better else None


def _overlap(samples: Samples) -> int:
    """How many points a moving camera puts in the same place in two frames."""
    positions = samples.positions
    return sum(
        int((compare(samples, first, samples, second)[1] == 0).sum())
        for first, second in itertools.pairwise(range(len(samples)))
        if np.linalg.norm(positions[first] - positions[second]) > _NEAR / 2
    )


def wrong_pose_unit(samples: Samples) -> Problem | None:
    distance = np.median(np.linalg.norm(samples.positions - samples.extrinsics[:, :3, 3], axis=1))
    if distance <= MAX_MEDIAN_DEPTH:
        return None
    evidence = f"The gripper is {distance:,.0f} m from the {samples.name} camera."
    return Problem(Cause.pose_unit, evidence, "certain")


def wrong_depth_unit(samples: Samples, depth_scale: float | None) -> Problem | None:
    fit = _Gaps.of(samples)
    # A hand that stays above the visible table is merely hidden behind something.
    is_buried = fit.is_buried and not (
        samples.is_fixed and max(samples.clearances(), default=-np.inf) > -_NEAR
    )
    if not (is_buried or fit.is_floating(_FLOATING_GAP if samples.is_fixed else 2 * _FLOATING_GAP)):
        return None
    own, nearest, around, _ = fit.depths.T
    side = "behind" if is_buried else "in front of"
    evidence = (
        f"The gripper is {np.median(own):.2f} m from the {samples.name} camera, far {side} "
        f"the surface that is seen there, at {np.median(around):.3g} m."
    )
    ratio = float(np.median(nearest / own))
    if depth_scale is None:
        evidence += (
            f" Depth seems about {max(ratio, 1 / ratio):,.0f} times too {'large' if ratio > 1 else 'small'}."
        )
    else:
        usual = min(_USUAL_SCALES, key=lambda scale: abs(np.log(scale / depth_scale / ratio)))
        fitting = usual if 0.6 < usual / depth_scale / ratio < 1.6 else float(f"{depth_scale * ratio:.2g}")
        evidence += f" A scale of about {fitting:g} would fit, not {depth_scale:g}."
    # A camera on the arm may be too close to the gripper to measure anything near it.
    return Problem(Cause.depth_unit, evidence, "likely" if samples.is_fixed else "possible")
