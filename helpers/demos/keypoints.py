"""Keypoint discovery: the few frames of a demo whose poses are worth learning."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.corners import GripperPath
from armkit.helpers.demos.glitches import Jumps
from armkit.helpers.demos.gripper import GripperTrack, changes_in
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation
from armkit.helpers.rotations import step_angles, step_lengths
from armkit.helpers.settings import check_ranges, read_value
from armkit.helpers.spaces import Pose

if TYPE_CHECKING:
    from armkit.helpers.demos.reading import Demo  # Acting needs `KeypointConfig`, but not the demo reader.

Rule = Literal["auto", "stops", "path", "all"]
RULES = {
    "stops": "gripper changes, and where the arm stops",
    "path": "gripper changes, and the corners of the path",
    "all": "every frame, as a key pose",
}
_Threshold = Annotated[float, Field(ge=0, allow_inf_nan=False, description="0 or more")]
_Tolerance = Annotated[float, Field(ge=1e-6, allow_inf_nan=False, description="at least 1e-6")]
_FRAMES_BETWEEN_STOPS = 4
_SAME_POSE = 0.5
"""Two poses count as the same within this fraction of the path's tolerances."""
_SPARSE_METRES, _FEW_STEPS = 0.04, 12
_WAIT_FRAMES = 10
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class KeypointConfig:
    """Which frames of a demo are keypoints."""

    rule: Rule = "auto"
    """Which frames are keypoints. `stops` takes gripper changes, the frames where the arm stops, and the last
    frame; it suits a motion planner, which pauses at each waypoint. `path` takes gripper changes, the corners
    of the path, and its end; it suits people, and scripts that never pause. `all` takes every frame, for
    recordings of key poses alone. `auto` chooses one of the three from the demos, and the run saves its
    choice."""
    stop_speed: _Threshold = 0.1
    """The arm has stopped when no joint is faster than this, in rad/s."""
    stop_distance: _Threshold = 0.001
    """The arm has stopped when the gripper moves at most this many metres in a frame, and turns at most
    `stop_angle`. Used only if joint velocities are absent or all zero."""
    stop_angle: _Threshold = 0.005
    """The arm has stopped when the gripper turns at most this many radians in a frame, and moves at most
    `stop_distance`. Used only if joint velocities are absent or all zero."""
    path_distance: _Tolerance = 0.015
    """Under `path`, how many metres the recorded path may be from the straight line between two keypoints.
    Lower it for finer motions, at the price of more steps."""
    path_angle: _Tolerance = 0.15
    """Under `path`, how many radians the recorded rotation may be from a steady turn between two keypoints.
    Lower it for finer motions, at the price of more steps."""
    skip_glitches: bool = True
    """Leave out frames whose pose no arm could have reached in the time, so that none is a keypoint, the
    start of a replay episode or part of a bound. Keypoints stored with a demo are never left out. Set it to
    false if your arm really makes such steps, as it can between the frames of a slow log."""

    def __post_init__(self) -> None:
        check_ranges(self, "rlbench.keypoints.")
        object.__setattr__(self, "rule", read_value("rlbench.keypoints.rule", self.rule, Rule))


_DEFAULTS = KeypointConfig()


@dataclass(frozen=True)
class _Motion:
    """What the rules need of a demo, or of a list of observations."""

    config: KeypointConfig
    name: str
    frames: NDArray[np.intp]
    """The frame number of each row of `arm` and `is_open`. Glitches are left out."""
    arm: Mapping[str, FloatArray]
    is_open: NDArray[np.bool_]
    is_scripted: bool
    """RLBench or the embedded simulator recorded it."""
    looks_scripted: bool
    """It has the negative focal lengths that only those two use."""

    @classmethod
    def of(cls, demo: Demo, config: KeypointConfig) -> _Motion:
        focal = demo.calibration(demo.cameras[0], 0).intrinsics[0, 0]
        frames = valid_frames(demo, config)
        arm = {key: column[frames] for key, column in demo.arm.items()}
        is_open = demo.gripper.is_open[frames]
        return cls(config, str(demo.path), frames, arm, is_open, demo.is_scripted, focal < 0)

    @classmethod
    def of_observations(cls, demo: Sequence[Observation], config: KeypointConfig) -> _Motion:
        if not all(isinstance(frame, Mapping) for frame in demo):
            raise ArmkitError(
                "keypoint_discovery takes one demo, such as demos[0], or a list of observations."
            )
        if len(demo) < 2:
            raise ArmkitError(f"A demo needs at least 2 frames to have a keypoint; it has {len(demo)}.")
        keys = {"gripper_open", "gripper_pose", "joint_velocities"}.intersection(*demo)
        arm = {key: np.array([frame[key] for frame in demo], np.float64) for key in keys}
        frames = np.arange(len(demo))
        if config.skip_glitches and "gripper_pose" in arm:
            frames = Jumps.of(arm["gripper_pose"]).valid_frames(len(demo))
            arm = {key: column[frames] for key, column in arm.items()}
        is_open = GripperTrack.of(_column(arm, "gripper_open").ravel()).is_open
        focals = [np.ravel(value)[0] for key, value in demo[0].items() if key.endswith("_camera_intrinsics")]
        return cls(config, "A demo", frames, arm, is_open, False, min(focals, default=0) < 0)

    @property
    def poses(self) -> FloatArray:
        return _column(self.arm, "gripper_pose")

    @property
    def has_velocities(self) -> bool:
        """Recorders that cannot measure them leave them out or fill them with zeros."""
        return bool(np.any(self.arm.get("joint_velocities", 0)))

    @cached_property
    def still(self) -> NDArray[np.bool_]:
        if self.has_velocities:
            return np.abs(self.arm["joint_velocities"]).max(axis=1) <= self.config.stop_speed
        return _gripper_is_still(self.poses, self.config)

    @cached_property
    def path(self) -> GripperPath:
        return GripperPath(self.poses, self.config.path_distance, self.config.path_angle)


def keypoint_discovery(demo: Demo | Sequence[Observation], config: KeypointConfig = _DEFAULTS) -> list[int]:
    """The frames whose poses are learned, by `config.rule`; never frame 0.

    Keyframes stored with the demo are returned instead, if it has any. No image is decoded.
    """
    from armkit.helpers.demos.reading import Demo

    if isinstance(demo, Demo) and demo.keyframes:
        return list(demo.keyframes)
    motion = _Motion.of(demo, config) if isinstance(demo, Demo) else _Motion.of_observations(demo, config)
    rule = _rule_for(motion) if config.rule == "auto" else config.rule
    if rule == "all":
        return motion.frames[1:].tolist()
    rows = _by_path(motion) if rule == "path" else _by_stops(motion.is_open, motion.still)
    if rule == "stops" and motion.still.mean() > 0.5 and len(rows) > 1:
        setting = "stop_speed" if motion.has_velocities else "stop_distance"
        _log.warning(
            f"{motion.name} counts as stopped in {motion.still.sum()} of its {len(motion.frames)} frames, "
            f"which gives {len(rows)} keypoints. If the arm is only slow, lower rlbench.keypoints.{setting}; "
            "if it waits, use rlbench.keypoints.rule=path."
        )
    return motion.frames[rows].tolist()


def valid_frames(demo: Demo, config: KeypointConfig) -> NDArray[np.intp]:
    """The frames that keypoints, episode starts and bounds may be taken from."""
    return demo.valid_frames if config.skip_glitches else np.arange(len(demo))


def first_frame(demo: Demo, config: KeypointConfig = _DEFAULTS) -> int:
    """Where the demo starts: frame 0, unless that is a glitch."""
    return int(valid_frames(demo, config)[0])


def stops_of(demo: Demo, config: KeypointConfig) -> list[int]:
    """The frames at which the demo's actions begin and end: its first, and then its keypoints."""
    return [first_frame(demo, config), *keypoint_discovery(demo, config)]


def with_rule(config: KeypointConfig, demos: Iterable[Demo]) -> KeypointConfig:
    """The config with one rule for all these demos in place of `auto`. Where they differ, that is `path`."""
    if config.rule != "auto":
        return config
    rules = {_rule_for(_Motion.of(demo, config)) for demo in demos}
    return replace(config, rule=rules.pop() if len(rules) == 1 else "path")


def describe_rule(rule: str, *, chosen: bool, given: int) -> str:
    """For the log. `given` is the number of demos that were stored with their own keypoints."""
    how = ", chosen from the demos" if chosen else ""
    own = f" Demos that keep the keypoints stored with them: {given}." if given else ""
    return f"Keypoints by rlbench.keypoints.rule={rule}{how}: {RULES[rule]}.{own}"


def distinct_starts(demo: Demo, end: int, every_n: int, config: KeypointConfig) -> list[int]:
    """Every nth frame before `end`, to start episodes from. Under `path`, a wait gives only one."""
    motion = _Motion.of(demo, config)
    rows = range(0, max(int(motion.frames.searchsorted(end)), 1), every_n)
    if config.rule != "path":
        return motion.frames[rows].tolist()
    kept = [0]
    for row in rows[1:]:
        if (
            motion.path.distance(kept[-1], row) > _SAME_POSE
            or motion.is_open[row] != motion.is_open[kept[-1]]
        ):
            kept.append(row)
    return motion.frames[kept].tolist()


def _rule_for(motion: _Motion) -> Rule:
    config, poses = motion.config, motion.arm.get("gripper_pose")
    # A user who changes a stop_* setting wants the rule `stops`.
    tuned = any(
        value != getattr(_DEFAULTS, key) for key, value in vars(config).items() if key.startswith("stop_")
    )
    if tuned or poses is None or (motion.has_velocities and (poses == poses[0]).all()):
        return "stops"
    steps = step_lengths(poses)
    is_sparse = np.median(steps) >= _SPARSE_METRES
    if (is_sparse or not motion.is_scripted) and _has_only_key_poses(motion, steps):
        return "all"
    if motion.is_scripted:
        # Neither simulator's expert waits before it starts, so a demo that waits was made by someone else.
        stays = np.ptp(Pose.of(poses).position[:_WAIT_FRAMES], axis=0).max() < config.path_distance
        if not stays or (motion.has_velocities and not motion.still[:_WAIT_FRAMES].all()):
            return "stops"
    pauses = motion.has_velocities and _pauses_like_a_planner(motion)
    return "stops" if pauses or _brakes_like_a_planner(motion, steps) else "path"


def _has_only_key_poses(motion: _Motion, steps: FloatArray) -> bool:
    """Whether its frames are far apart, or mostly corners. A demo that waits was sampled at a fixed rate."""
    idle = (steps < _SAME_POSE * motion.config.path_distance) & ~np.diff(motion.is_open)
    if (idle[1:] & idle[:-1]).any():
        return False
    if np.median(steps) >= (_SPARSE_METRES if len(steps) <= _FEW_STEPS else 4 * _SPARSE_METRES):
        return True
    return 2 * len(_by_path(motion)) > len(steps)


def _pauses_like_a_planner(motion: _Motion) -> bool:
    """A planner pauses briefly, never twice in one place, and (except in RLBench) at every bend."""
    longest = max(map(len, _runs(motion.still)), default=0)
    moves = list(itertools.pairwise([0, *_by_stops(motion.is_open, motion.still)]))
    if any(motion.path.distance(*move) < _SAME_POSE for move in moves):
        return False
    if motion.looks_scripted:
        return longest <= _FRAMES_BETWEEN_STOPS
    return longest <= 2 and not any(motion.path.strays(*move) for move in moves)


def _brakes_like_a_planner(motion: _Motion, steps: FloatArray) -> bool:
    """Judged by poses alone: whenever the arm is slow, it is braking evenly to a brief stop."""
    still = _gripper_is_still(motion.poses, motion.config)
    changes = changes_in(motion.is_open)
    slow = np.r_[True, steps < 3 * motion.config.stop_distance]
    at_rest = still | np.isin(np.arange(len(still)), changes)
    for run in _runs(slow)[1:]:
        stop = run[at_rest[run].argmax()]
        if not at_rest[stop] or (np.diff(steps[max(stop - 4, 0) : stop]) >= 0).any():
            return False
    has_waypoints = len(_by_stops(motion.is_open, still)) > len(changes) + 1
    is_brief = max(map(len, _runs(still))) <= _FRAMES_BETWEEN_STOPS and len(_runs(slow)[0]) < _WAIT_FRAMES
    return has_waypoints and is_brief and bool(slow[[*changes, -1]].all())


def _runs(flags: NDArray[np.bool_]) -> list[NDArray[np.intp]]:
    """The frames of each unbroken run of True."""
    runs = np.split(np.arange(len(flags)), changes_in(flags))
    return [run for run in runs if flags[run[0]]]


def _by_path(motion: _Motion) -> list[int]:
    path, last = motion.path, len(motion.frames) - 1
    changes = changes_in(motion.is_open).tolist()
    # What follows the last grasp or release may be only a wait.
    if not changes or path.distance(changes[-1], last) > _SAME_POSE or path.strays(changes[-1], last):
        changes.append(last)
    return [
        frame
        for start, end in itertools.pairwise([0, *changes])
        for frame in (*path.corners(start, end), end)
    ]


def _column(arm: Mapping[str, FloatArray], key: str) -> FloatArray:
    if key not in arm:
        raise ArmkitError(f"Every frame of a demo needs '{key}' for its keypoints to be found.")
    return arm[key]


def _gripper_is_still(poses: FloatArray, config: KeypointConfig) -> NDArray[np.bool_]:
    still = (step_lengths(poses) <= config.stop_distance) & (step_angles(poses) <= config.stop_angle)
    # A demo starts from rest, as its joint velocities would show.
    return np.concatenate([[True], still])


def _by_stops(is_open: NDArray[np.bool_], still: NDArray[np.bool_]) -> list[int]:
    last = len(is_open) - 1
    last_stop = -math.inf
    keypoints = []
    for i in range(last + 1):
        gripper_steady = (is_open[max(i - 2, 0) : i + 2] == is_open[i]).all()
        stopped = still[i] and gripper_steady and i < last - 1 and i - last_stop > _FRAMES_BETWEEN_STOPS
        if stopped:
            last_stop = i
        if i > 0 and (stopped or i == last or is_open[i] != is_open[i - 1]):
            keypoints.append(i)
    if keypoints[-2:] == [last - 1, last]:
        del keypoints[-2]
    return keypoints
