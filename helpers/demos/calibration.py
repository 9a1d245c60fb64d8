"""Checking demos' calibration against what they show, before anything is trained on them.

The gripper is the witness. A camera that is rightly calibrated sees a surface close to where the arm says
that the gripper is, and two such cameras put a surface in the same place.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from armkit.helpers.camera import Camera, FloatArray, back_project, pixel_target, project, to_camera_frame
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import MAX_MEDIAN_DEPTH

Cause = Literal[
    "inverted",
    "opengl_axes",
    "depth_unit",
    "pose_unit",
    "disagreement",
    "bounds",
    "gripper",
    "episode_length",
]
OPENGL_AXES = np.diag([1.0, -1.0, -1.0, 1.0])
"""Between a camera that looks along -z with y up, and one that looks along z with y down."""
ADVICE: Mapping[Cause, str] = {
    "inverted": "The extrinsics are probably world-to-camera. Store their inverse, camera-to-world.",
    "opengl_axes": "The extrinsics probably have OpenGL's axes. Negate their second and third columns.",
    "depth_unit": "Check rlbench.depth_scale, the counts in a metre.",
    "pose_unit": "Store gripper_pose and the shift of the extrinsics in metres.",
    "disagreement": "Check both cameras' extrinsics, or leave one out of rlbench.cameras.",
    "bounds": "Widen rlbench.scene_bounds: no action leaves them. `armkit demos inspect` suggests some.",
    "gripper": "If that is wrong, set rlbench.gripper_threshold to the reading above which it is open.",
    "episode_length": "Raise it, or find fewer keypoints with rlbench.keypoints.",
}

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
_SEEN_TOO_NEAR, _ALL_TOO_NEAR, _SEEN_TOO_FAR = 0.7, 0.85, 1.6
"""Ratios of a depth that is seen to the gripper's own."""
_SLACK = 0.015
_MOST_MISPLACED = {0.5: 0.3, 0.2: 0.12}
"""The share of points, by metres from the gripper. A shift along the table shows only on objects."""
_FEWEST_MISPLACED = 15
_LEAST_SHARE_INSIDE = 0.01
"""Walls and floor may fill most of a view, so only a cloud that all but misses the bounds is an error."""


@dataclass(frozen=True)
class Problem:
    cause: Cause
    cameras: tuple[str, ...]
    evidence: str
    """Of the first episode that shows it."""
    episodes: tuple[str, ...]
    stops_training: bool

    def message(self, advice: Mapping[Cause, str] = ADVICE) -> str:
        more = f" and {len(self.episodes) - 1} more" if len(self.episodes) > 1 else ""
        return f"{self.episodes[0]}{more}: {self.evidence} {advice[self.cause]}"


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
    depths: FloatArray
    """For each frame with the gripper in view: its depth, the least and median around it, and the image's."""

    @classmethod
    def of(cls, views: Sequence[_View]) -> "_Fit":
        gaps, depths = [], []
        for view in views:
            seen, own = (to_camera_frame(each, view.camera) for each in (view.points(), view.gripper))
            gaps.append(np.linalg.norm(seen - own, axis=1).min())
            if pixel_target(view.gripper, view.camera, (view.depth.shape[0], view.depth.shape[1]))[1]:
                aside = np.linalg.norm(seen[:, :2] * own[2] / seen[:, 2:] - own[:2], axis=1)
                if (around := seen[aside < _AROUND, 2]).size:
                    depths.append([own[2], *np.quantile(around, [0.02, 0.5]), np.median(seen[:, 2])])
        return cls(np.array(gaps), np.reshape(depths, (-1, 4)))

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
        return self.in_view and behind.mean() >= 0.6

    def is_floating(self, metres: float) -> bool:
        """Nothing is ever seen anywhere near it, not even its own body."""
        own, nearest, _, _ = self.depths.T
        return self.in_view and self.gaps.min() > metres and bool((nearest > _SEEN_TOO_FAR * own).all())

    def beats(self, given: "_Fit") -> bool:
        """By too much to be chance."""
        if not self.in_view or self.is_buried:
            return False
        if self.gaps.max() < _NEAR and given.gaps.mean() > 2 * self.gaps.mean():
            return given.gaps.max() > _NEAR
        # Images that do not show the gripper itself, as a thin or black one, show what it comes near.
        touches = self.gaps.min() < _NEAR / 2 and given.gaps.min() > _NEAR
        return touches and given.gaps.mean() > 2 * self.gaps.mean()


def camera_problems(demo: Demo, keypoints: Sequence[int]) -> list[Problem]:
    """Judged on a few frames."""
    views = {name: _views(demo, name, _telling_frames(demo, keypoints)) for name in demo.cameras}
    problems = []
    for name, recording in demo._recordings.items():
        is_fixed = bool(np.ptp(recording.extrinsics[:, :3, 3], axis=0).max() < _NEAR / 2)
        if len(seen := list(views[name].values())) < 2:
            continue
        if found := _wrong_convention(name, seen) or _wrong_unit(name, seen, recording.depth_scale, is_fixed):
            # A camera on the arm may be too close to the gripper to measure anything near it.
            certain = is_fixed or found[0] != "depth_unit"
            problems.append(Problem(found[0], (name,), found[1], (str(demo.path),), certain))
    sound = [name for name in demo.cameras if not any(name in problem.cameras for problem in problems)]
    for pair in itertools.combinations(sound, 2):
        if evidence := _disagreement({name: views[name] for name in pair}):
            problems.append(Problem("disagreement", pair, evidence, (str(demo.path),), False))
    return problems


def arm_problems(
    demo: Demo, keypoints: Sequence[int], scene_bounds: Sequence[float] | None, episode_length: int | None
) -> list[Problem]:
    """What a policy could not repeat, or would learn wrongly. No image is decoded."""
    found: dict[Cause, str] = {}
    if scene_bounds is not None:
        bounds, positions = np.reshape(scene_bounds, (2, 3)), demo.arm["gripper_pose"][list(keypoints), :3]
        if (outside := np.flatnonzero(~_inside(positions, bounds))).size:
            found["bounds"] = (
                f"The keypoint at frame {keypoints[outside[0]]}, {positions[outside[0]].round(3).tolist()}, "
                f"lies outside the bounds: {_extent(bounds)}."
            )
    if (width := demo._gripper.unclear_width) is not None:
        state = "open" if demo._gripper.is_open[0] else "closed"
        found["gripper"] = f"gripper_open stays near {width:.3g}, which is read as {state}."
    if episode_length is not None and len(keypoints) > episode_length:
        found["episode_length"] = (
            f"A demo has {len(keypoints)} keypoints, but rlbench.episode_length is {episode_length}."
        )
    return [Problem(cause, (), evidence, (str(demo.path),), False) for cause, evidence in found.items()]


def merge_problems(problems: Iterable[Problem], episodes: int) -> list[Problem]:
    """One for each cause and camera. A camera's fault that most episodes do not show may be chance."""
    groups: dict[tuple[Cause, tuple[str, ...]], list[Problem]] = {}
    for problem in problems:
        groups.setdefault((problem.cause, problem.cameras), []).append(problem)
    return [
        replace(
            group[0],
            episodes=tuple(each.episodes[0] for each in group),
            stops_training=cause == "episode_length"
            or 2 * sum(each.stops_training for each in group) > episodes,
        )
        for (cause, _), group in groups.items()
    ]


def _telling_frames(demo: Demo, keypoints: Sequence[int]) -> list[int]:
    """Keypoints, where the arm is slow and near things, and the first grasp among them."""
    frames = [0, *keypoints]
    if len(frames) < _MOST_FRAMES - 1:
        frames = sorted([*frames, *((start + end) // 2 for start, end in itertools.pairwise(frames))])
    grasp = np.flatnonzero(np.diff(demo._gripper.is_open))[:1] + 1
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


def _wrong_convention(name: str, views: Sequence[_View]) -> tuple[Cause, str] | None:
    given = _Fit.of(views)
    if given.gaps.max() < _NEAR:
        return None
    better = []
    for cause, (phrase, change) in _CONVENTIONS.items():
        cameras = (Camera(view.camera.intrinsics, change(view.camera.extrinsics)) for view in views)
        fit = _Fit.of([replace(view, camera=camera) for view, camera in zip(views, cameras, strict=True)])
        if fit.beats(given):
            evidence = (
                f"The {name} camera's pose does not fit the gripper's, which is in view in "
                f"{len(given.depths)} of {len(views)} frames and {given.gaps.mean():.2f} m from the nearest "
                f"surface. With that pose {phrase}, it is in view in {len(fit.depths)}, and "
                f"{fit.gaps.mean():.2f} m from one."
            )
            better.append((fit.gaps.mean(), cause, evidence))
    return min(better)[1:] if better else None


def _wrong_unit(
    name: str, views: Sequence[_View], depth_scale: float | None, is_fixed: bool
) -> tuple[Cause, str] | None:
    distance = np.median([np.linalg.norm(view.gripper - view.camera.extrinsics[:3, 3]) for view in views])
    if distance > MAX_MEDIAN_DEPTH:
        return "pose_unit", f"The gripper is {distance:,.0f} m from the {name} camera."
    fit = _Fit.of(views)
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
    return np.stack([np.linalg.norm(points - seeing.gripper, axis=1), np.where(apart > slack, apart, 0)])[
        :, shared
    ]


def check_scene_bounds(demo: Demo, scene_bounds: Sequence[float]) -> None:
    """Refuse a demo if a camera's first cloud, or the gripper's whole path, lies outside the bounds.

    `scene_bounds` is the lowest x, y, z and then the highest, in metres.
    """
    bounds = np.reshape(scene_bounds, (2, 3))
    observation = demo[0]
    for camera in demo.cameras:
        points = observation[f"{camera}_point_cloud"].reshape(3, -1).T
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) == 0:
            raise ArmkitError(
                f"The first {camera} depth image of {demo.path} is all holes. Use another camera or episode."
            )
        if _inside(points, bounds).mean() < _LEAST_SHARE_INSIDE:
            raise ArmkitError(
                f"The {camera} point cloud of {demo.path} lies outside rlbench.scene_bounds.\n"
                f"  cloud:  {_extent(points)}\n  bounds: {_extent(bounds)}\n"
                "Both must be in metres in the world frame. Check rlbench.depth_scale (1000 for "
                "millimetres) and the camera's extrinsics, or set rlbench.scene_bounds to your workspace."
            )
    positions = demo.arm["gripper_pose"][:, :3]
    if not _inside(positions, bounds).any():
        raise ArmkitError(
            f"The gripper in {demo.path} is never inside rlbench.scene_bounds.\n"
            f"  gripper: {_extent(positions)}\n  bounds:  {_extent(bounds)}\n"
            "Store gripper_pose in metres in the world frame, or set rlbench.scene_bounds to your workspace."
        )


def _inside(points: FloatArray, bounds: FloatArray) -> np.ndarray:
    return ((points >= bounds[0]) & (points <= bounds[1])).all(axis=1)


def _extent(points: FloatArray) -> str:
    spans = zip("xyz", points.min(axis=0), points.max(axis=0), strict=True)
    return ", ".join(f"{axis} {low:.2f} to {high:.2f}" for axis, low, high in spans)
