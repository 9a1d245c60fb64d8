"""Checking a demo's calibration and images against the hand's path, before anything is trained on it.

The arm reports where its hand is, which gives each camera something to agree with. The tests in `checks/` run
in turn, from the most specific cause to the least, and the first problem that is found is reported.
"""

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from armkit.helpers.demos.checks.alignment import colour_flip, colour_offset, flip_by_motion
from armkit.helpers.demos.checks.disagreement import disagreement
from armkit.helpers.demos.checks.gripper_distance import wrong_convention, wrong_depth_unit, wrong_pose_unit
from armkit.helpers.demos.checks.hand_path import contradiction, known_mistake
from armkit.helpers.demos.checks.motion_fit import MotionFit, shows_motion
from armkit.helpers.demos.checks.pose_log import false_jump, frozen_poses
from armkit.helpers.demos.checks.samples import MOST_TILT, Samples, first_middle_last, spread_frames
from armkit.helpers.demos.checks.stalls import Repeats, find_repeats, stall
from armkit.helpers.demos.problems import POSE_LOG_FAULTS, Cause, Problem
from armkit.helpers.demos.reading import Demo

_FEWEST_IMAGES = 6
_cache: dict[tuple[Path, int], list[Problem]] = {}


def camera_problems(demo: Demo, keypoints: Sequence[int]) -> list[Problem]:
    """At most one for each camera, and one for each pair of cameras that have none of their own."""
    # A run is checked when it is planned and again when each seed starts.
    stamps = tuple((status.st_size, status.st_mtime_ns) for status in map(os.stat, demo.files()))
    scales = tuple((name, recording.depth_scale) for name, recording in demo.recordings.items())
    key = demo.path, hash((stamps, scales, tuple(keypoints), demo.gripper.is_open.tobytes()))
    if key not in _cache:
        _cache[key] = _problems(demo, keypoints)
    return [replace(problem, episodes=(str(demo.path),)) for problem in _cache[key]]


def _problems(demo: Demo, keypoints: Sequence[int]) -> list[Problem]:
    valid = demo.valid_frames
    repeats = {name: find_repeats(recording) for name, recording in demo.recordings.items()}
    cameras: dict[str, Samples] = {}
    for name, own in repeats.items():
        # A camera that is slower than the pose log lags least in the frames where its image is new.
        new = valid[~own["depth"][valid]]
        frames = spread_frames(demo.poses, new if len(new) >= _FEWEST_IMAGES else valid, keypoints)
        if len(samples := Samples.of(demo, name, frames)) >= 2:
            cameras[name] = samples
    found: dict[tuple[str, ...], Problem] = {}
    for name, samples in cameras.items():
        others = [other for other in cameras.values() if other is not samples]
        problem = wrong_pose_unit(samples)
        if not problem and not samples.is_bare:
            problem = stall(demo, samples, repeats[name]) or _unaligned(demo, samples)
        problem = problem or _wrong_path(demo, samples, others, repeats[name])
        if problem and problem.cause in POSE_LOG_FAULTS:
            return [problem]
        # A wrong world frame is reported once, however many cameras show it.
        if problem and not any(problem.cause == each.cause == Cause.not_up for each in found.values()):
            found[name,] = problem
    passed = [samples for name, samples in cameras.items() if (name,) not in found]
    for first, second in itertools.combinations(passed, 2):
        if problem := disagreement(first, second):
            found[first.name, second.name] = problem
    return [replace(problem, cameras=names) for names, problem in found.items()]


def _unaligned(demo: Demo, samples: Samples) -> Problem | None:
    name, recording = samples.name, demo.recordings[samples.name]
    views = [
        samples.view(row, recording.rgb(samples.images.frames[row]))
        for row in first_middle_last(len(samples))
    ]
    turn = colour_flip(views)
    if not turn and samples.is_fixed:
        turn = flip_by_motion(views[0], views[-1], samples.images.changes[0, -1])
    if turn:
        evidence = f"The {name} camera's depth does not fit its colour: one is {turn} against the other."
        return Problem(Cause.turned_images, evidence, "certain")
    if offset := colour_offset(views):
        evidence = (
            f"The {name} camera's depth is not aligned to its colour: their edges meet only once the "
            f"depth is scaled by {offset[0]:g} and shifted by {offset[1]:.0%} of its width."
        )
        return Problem(Cause.unaligned, evidence, "certain")
    return None


def _wrong_path(demo: Demo, samples: Samples, others: Sequence[Samples], repeats: Repeats) -> Problem | None:
    """Wrong poses in a part of the demo look like a wrong calibration, so they are reported first."""
    geometry = _wrong_geometry(demo, samples, others)
    # Images that lag behind the poses also move during a wait, and would be taken for frozen poses.
    if geometry and geometry.cause == Cause.out_of_step and not demo.jumps.gaps:
        return geometry
    return frozen_poses(demo, samples, repeats) or false_jump(demo, samples.name) or geometry


def _wrong_geometry(demo: Demo, samples: Samples, others: Sequence[Samples]) -> Problem | None:
    fit = MotionFit.of(samples) if shows_motion(samples) else None
    if fit and (problem := known_mistake(samples, fit, demo.poses, others)):
        return problem
    follows = fit is not None and fit.is_good
    problem = contradiction(samples, fit) if fit else None
    gross = None
    if not follows:
        # Where things move and nothing else is wrong, a hand that is near no surface is only out of view.
        if problem or not fit or not samples.is_level:
            gross = wrong_convention(samples)
        gross = gross or wrong_depth_unit(samples, demo.recordings[samples.name].depth_scale)
    if gross and problem:
        return replace(gross, certainty=problem.certainty)
    return problem or gross or _tilt(samples, others, follows)


def _tilt(samples: Samples, others: Sequence[Samples], follows: bool) -> Problem | None:
    if not samples.is_tilted:
        return None
    tilt = float(np.median(list(samples.tilts.values())))
    is_wall = abs(tilt - 90) <= MOST_TILT
    z_is_up = any(other.is_level for other in others)
    if is_wall and z_is_up:
        return None
    evidence = (
        f"The {samples.name} camera sees no level table: the surface by the hand is tilted by {tilt:.0f} "
        "degrees."
    )
    if z_is_up or not follows:
        either = "" if z_is_up else " Either the world's z does not point up, or the extrinsics are wrong."
        return Problem(Cause.calibration, evidence + either, "likely")
    return Problem(Cause.not_up, evidence, "likely" if is_wall else "certain")
