"""Checking demos' calibration against what they show, before anything is trained on them.

The gripper is the witness. A camera that is rightly calibrated sees a surface close to where the arm says
that the gripper is, and two such cameras put a surface in the same place.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armkit.helpers.camera import Camera, FloatArray, back_project, pixel_target, project, to_camera_frame
from armkit.helpers.demos.gripper import changes_in
from armkit.helpers.demos.problems import Cause, Problem
from armkit.helpers.demos.reading import Demo
from armkit.helpers.observation import MAX_MEDIAN_DEPTH

OPENGL_AXES = np.diag([1.0, -1.0, -1.0, 1.0])
"""Between a camera that looks along -z with y up, and one that looks along z with y down."""
_CONVENTIONS: Mapping[Cause, tuple[str, Callable[[FloatArray], FloatArray]]] = {
    "inverted": ("inverted", np.linalg.inv),
    "opengl_axes": ("turned to look backwards", lambda extrinsics: extrinsics @ OPENGL_AXES),
}
_USUAL_SCALES = (1, 100, 1000, 4000, 5000, 10_000)
_LONGEST_SIDE = 128
_MOST_FRAMES = 6
_NEAR = 0.13
"""Metres from the gripper's reported position within which its own body, or what it handles, is seen."""
_AROUND = 0.15
_ALONE = 0.25
_WIDEST_VIEW = np.radians(55)
_SEEN_TOO_NEAR, _ALL_TOO_NEAR, _SEEN_TOO_FAR = 0.7, 0.85, 1.6
"""Ratios of a depth that is seen to the gripper's own."""
_SLACK = 0.017
_MOST_MISPLACED = {0.5: 0.3, 0.2: 0.12}
"""The share of points, by metres from the gripper. A shift along the table shows only on objects."""
_FEWEST_MISPLACED = 15


@dataclass(frozen=True)
class _View:
    depth: FloatArray
    camera: Camera
    gripper: FloatArray

    def points(self) -> FloatArray:
        return back_project(self.depth, self.camera)[self.depth > 0]


@dataclass(frozen=True)
class _Fit:
    """How well a camera's views agree with where the gripper was."""

    gaps: FloatArray
    """For each frame, the metres from the gripper to the nearest surface."""
    visible: list[int]
    """The frames with the gripper in view."""
    depths: FloatArray
    """For each of those: its depth, the least and median around it, and the image's."""
    looks_away: bool
    """The gripper is always far to the side of any lens's view, or behind the camera."""

    @classmethod
    def of(cls, views: Sequence[_View]) -> "_Fit":
        gaps, visible, depths, ahead = [], [], [], []
        for frame, view in enumerate(views):
            seen, own = (to_camera_frame(each, view.camera) for each in (view.points(), view.gripper))
            gaps.append(np.linalg.norm(seen - own, axis=1).min())
            ahead.append(own[2] > np.cos(_WIDEST_VIEW) * np.linalg.norm(own))
            if pixel_target(view.gripper, view.camera, (view.depth.shape[0], view.depth.shape[1]))[1]:
                aside = np.linalg.norm(seen[:, :2] * own[2] / seen[:, 2:] - own[:2], axis=1)
                if (around := seen[aside < _AROUND, 2]).size:
                    visible.append(frame)
                    depths.append([own[2], *np.quantile(around, [0.02, 0.5]), np.median(seen[:, 2])])
        return cls(np.array(gaps), visible, np.reshape(depths, (-1, 4)), not any(ahead))

    @property
    def in_view(self) -> bool:
        return 2 * len(self.depths) >= len(self.gaps)

    @property
    def is_buried(self) -> bool:
        """The gripper is usually far behind what the camera sees. An arm in the way fills less of a view."""
        own, _, around, overall = self.depths.T
        behind = (
            (around < _SEEN_TOO_NEAR * own) & (overall < _ALL_TOO_NEAR * own) & (own - around > _NEAR / 2)
        )
        return len(self.visible) >= 2 and behind.mean() >= 0.6

    def is_floating(self, metres: float) -> bool:
        """Nothing is ever seen anywhere near it, not even its own body."""
        own, nearest, _, _ = self.depths.T
        always = len(self.visible) >= 2 and bool((nearest > _SEEN_TOO_FAR * own).all())
        return always and self.gaps.min() > metres

    def beats(self, given: "_Fit") -> bool:
        """By too much to be chance."""
        if self.is_buried:
            return False
        near = self.gaps < _NEAR
        if near.mean() >= 0.6 and near[self.visible].all():
            return given.gaps[near].max() > _NEAR and given.gaps[near].mean() > 2 * self.gaps[near].mean()
        # Images that do not show the gripper itself, as a thin or black one, show what it comes near.
        touches = self.gaps.min() < _NEAR / 2 and given.gaps.min() > _NEAR
        return self.in_view and (touches or given.looks_away) and given.gaps.mean() > 2 * self.gaps.mean()


def camera_problems(demo: Demo, keypoints: Sequence[int]) -> list[Problem]:
    """Judged on a few frames."""
    frames = _telling_frames(demo, keypoints)
    views = {name: _views(demo, name, frames) for name in demo.cameras}
    problems = []
    for name, recording in demo._recordings.items():
        is_fixed = bool(np.ptp(recording.extrinsics[:, :3, 3], axis=0).max() < _NEAR / 2)
        if len(seen := list(views[name].values())) < 2:
            continue
        fit = _Fit.of(seen)
        found = _wrong_convention(name, seen, fit, is_fixed)
        if found := found or _wrong_unit(name, seen, fit, recording.depth_scale, is_fixed):
            # A camera on the arm may be too close to the gripper to measure anything near it.
            certain = is_fixed or found[0] != "depth_unit"
            problems.append(Problem(found[0], (name,), found[1], (str(demo.path),), certain))
    sound = [name for name in demo.cameras if not any(name in problem.cameras for problem in problems)]
    for pair in itertools.combinations(sound, 2):
        if evidence := _disagreement({name: views[name] for name in pair}):
            problems.append(Problem("disagreement", pair, evidence, (str(demo.path),), False))
    return problems


def _telling_frames(demo: Demo, keypoints: Sequence[int]) -> list[int]:
    """Keypoints, where the arm is slow and near things, and the first grasp among them."""
    frames = [0, *keypoints]
    if len(frames) < _MOST_FRAMES - 1:
        frames = sorted([*frames, *((start + end) // 2 for start, end in itertools.pairwise(frames))])
    grasp = changes_in(demo._gripper.is_open)[:1]
    chosen = np.linspace(0, len(frames) - 1, _MOST_FRAMES - len(grasp)).round().astype(int)
    return sorted({*(frames[index] for index in chosen), *grasp.tolist()})


def _views(demo: Demo, camera: str, frames: Sequence[int]) -> dict[int, _View]:
    recording = demo._recordings[camera]
    height, width = recording.stored_shape
    shrink = -(-max(height, width) // _LONGEST_SIDE)
    shape = max(height // shrink, 1), max(width // shrink, 1)
    views = {
        frame: _View(
            recording.depth(frame, shape),
            recording.calibration(frame, shape),
            demo.arm["gripper_pose"][frame, :3],
        )
        for frame in frames
    }
    return {frame: view for frame, view in views.items() if view.depth.any()}


def _wrong_convention(
    name: str, views: Sequence[_View], given: _Fit, is_fixed: bool
) -> tuple[Cause, str] | None:
    if given.gaps.max() < _NEAR:
        return None
    better = []
    for cause, (phrase, change) in _CONVENTIONS.items():
        cameras = (Camera(view.camera.intrinsics, change(view.camera.extrinsics)) for view in views)
        changed = [replace(view, camera=camera) for view, camera in zip(views, cameras, strict=True)]
        if not (fit := _Fit.of(changed)).beats(given):
            continue
        # A camera on the arm may rightly have the gripper's origin behind it. Then its frames overlap.
        may_be_right = cause == "opengl_axes" and not is_fixed and 2 * _overlap(views) > _overlap(changed)
        if not may_be_right:
            evidence = (
                f"The {name} camera's pose does not fit the gripper's, which is in view in "
                f"{len(given.depths)} of {len(views)} frames and {given.gaps.mean():.2f} m from the nearest "
                f"surface. With that pose {phrase}, it is in view in {len(fit.depths)}, and "
                f"{fit.gaps.mean():.2f} m from one."
            )
            better.append((fit.gaps.mean(), cause, evidence))
    return min(better)[1:] if better else None


def _overlap(views: Sequence[_View]) -> int:
    """The points that a moving camera puts in the same place in two frames."""
    moves = (
        pair
        for pair in itertools.pairwise(views)
        if np.linalg.norm(pair[0].gripper - pair[1].gripper) > _NEAR / 2
    )
    return sum(int((_compare(*pair)[1] == 0).sum()) for pair in moves)


def _wrong_unit(
    name: str, views: Sequence[_View], fit: _Fit, depth_scale: float | None, is_fixed: bool
) -> tuple[Cause, str] | None:
    distance = np.median([np.linalg.norm(view.gripper - view.camera.extrinsics[:3, 3]) for view in views])
    if distance > MAX_MEDIAN_DEPTH:
        return "pose_unit", f"The gripper is {distance:,.0f} m from the {name} camera."
    if not (fit.is_buried or fit.is_floating(_ALONE if is_fixed else 2 * _ALONE)):
        return None
    own, nearest, around, _ = fit.depths.T
    side = "behind" if fit.is_buried else "in front of"
    evidence = (
        f"The gripper is {np.median(own):.2f} m from the {name} camera, far {side} "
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
    return "depth_unit", evidence


def _disagreement(views: Mapping[str, Mapping[int, _View]]) -> str | None:
    """A point that one camera sees may be hidden from the other, but the other cannot see through it."""
    for (first, seeing), (second, checking) in itertools.permutations(views.items()):
        frames = [_compare(seeing[frame], checking[frame]) for frame in seeing.keys() & checking.keys()]
        reach, apart = np.concatenate([np.empty((2, 0)), *frames], axis=1)
        for radius, most in _MOST_MISPLACED.items():
            shared = apart[reach < radius]
            if np.count_nonzero(shared) >= _FEWEST_MISPLACED and (share := (shared > 0).mean()) > most:
                return (
                    f"The {first} and {second} cameras disagree: of the surfaces that {first} sees within "
                    f"{radius:g} m of the gripper, {second} sees through {share:.0%}, and puts the nearest "
                    f"{100 * np.median(shared[shared > 0]):.0f} cm away."
                )
    return None


def _compare(seeing: _View, checking: _View) -> FloatArray:
    """For the points that both should see (2, N): metres from the gripper, and by how many misplaced."""
    from scipy.spatial import KDTree  # Slow to import, and one camera needs none.

    points = seeing.points()
    points = points[np.linalg.norm(points - seeing.gripper, axis=1) < max(_MOST_MISPLACED)]
    points = points[to_camera_frame(points, checking.camera)[:, 2] > 0]
    corner = np.floor(project(points, checking.camera))
    inside = ((corner >= 0) & (corner < np.subtract(checking.depth.shape, 1))).all(axis=1)
    points, (rows, columns) = points[inside], corner[inside].astype(int).T
    own = to_camera_frame(points, checking.camera)[:, 2]
    around = np.stack([checking.depth[rows + down, columns + right] for down in (0, 1) for right in (0, 1)])
    # A sensor's error grows with distance, and every calibration is a little off.
    slack = _SLACK + 0.008 * own
    shared = (around > 0).all(axis=0) & (around.max(axis=0) > own - slack)
    apart = np.zeros(len(points))
    if (through := around.min(axis=0) > own + slack).any():
        # Beside an outline, a small error is enough to see past a point.
        apart[through] = KDTree(checking.points()).query(points[through])[0]
    reach = np.linalg.norm(points - seeing.gripper, axis=1)
    return np.stack([reach, np.where(apart > slack, apart, 0)])[:, shared]
