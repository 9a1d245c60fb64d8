"""Checking a take's calibration and images against the hand's path, before anything is trained on it.

The hand is the witness, since the arm says where it is. The measures are in `takes/`; here they are applied
in turn, from the cause that is most exactly known to the least, and the first that is found is told.
"""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from armkit.helpers.demos.glitches import Jumps
from armkit.helpers.demos.problems import OF_THE_LOG, Finding, Problem
from armkit.helpers.demos.reading import Demo
from armkit.helpers.demos.takes.alignment import colour_offset, colour_turn, turn_of_motion
from armkit.helpers.demos.takes.disagreement import disagreement
from armkit.helpers.demos.takes.fit import Fit, shows_motion
from armkit.helpers.demos.takes.gaps import wrong_convention, wrong_depth_unit, wrong_pose_unit
from armkit.helpers.demos.takes.hand import contradiction, known_mistake
from armkit.helpers.demos.takes.offsets import false_jump
from armkit.helpers.demos.takes.planes import MOST_TILT
from armkit.helpers.demos.takes.samples import Samples, spread_frames, thirds
from armkit.helpers.demos.takes.stalls import Repeats, find_repeats, stall
from armkit.helpers.demos.takes.waits import frozen_poses

_FEWEST_PICTURES = 6
_judged: dict[tuple[Path, int], list[Problem]] = {}


def camera_problems(demo: Demo, keypoints: Sequence[int]) -> list[Problem]:
    """At most one for each camera, and for each pair of the others."""
    # A run is checked when it is planned and again when each seed starts.
    stamps = tuple((status.st_size, status.st_mtime_ns) for status in map(os.stat, demo.files()))
    scales = tuple((name, recording.depth_scale) for name, recording in demo.recordings.items())
    key = demo.path, hash((stamps, scales, tuple(keypoints), demo.gripper.is_open.tobytes()))
    if key not in _judged:
        _judged[key] = _problems(demo, keypoints)
    return list(_judged[key])


def _problems(demo: Demo, keypoints: Sequence[int]) -> list[Problem]:
    path = demo.arm["gripper_pose"]
    jumps = Jumps.of(path, demo.keyframes)
    sound = jumps.sound(len(demo))
    repeats = {name: find_repeats(recording) for name, recording in demo.recordings.items()}
    cameras: dict[str, Samples] = {}
    for name, own in repeats.items():
        # A camera that is slower than the pose log is least behind when its picture is new.
        new = sound[~own["depth"][sound]]
        frames = spread_frames(path, new if len(new) >= _FEWEST_PICTURES else sound, keypoints)
        if len(samples := Samples.of(demo, name, frames)) >= 2:
            cameras[name] = samples
    found: dict[tuple[str, ...], Finding] = {}
    for name, samples in cameras.items():
        others = {other: own for other, own in cameras.items() if other != name}
        finding = wrong_pose_unit(name, samples)
        if not finding and not samples.is_bare:
            finding = stall(demo, name, repeats[name], samples, sound) or _unaligned(demo, name, samples)
        finding = finding or _wrong_path(demo, name, samples, others, jumps, repeats[name])
        if finding and finding.cause in OF_THE_LOG:
            return [Problem(finding.cause, (), finding.evidence, (str(demo.path),), finding.certainty)]
        # The world's frame is one cause, however many cameras show it.
        if finding and not any(finding.cause == each.cause == "not_up" for each in found.values()):
            found[name,] = finding
    right = [name for name in cameras if (name,) not in found]
    for pair in itertools.combinations(right, 2):
        if finding := disagreement({name: cameras[name] for name in pair}):
            found[pair] = finding
    return [
        Problem(cause, names, evidence, (str(demo.path),), certainty)
        for names, (cause, evidence, certainty) in found.items()
    ]


def _unaligned(demo: Demo, name: str, samples: Samples) -> Finding | None:
    recording = demo.recordings[name]
    views = [samples.view(row, recording.rgb(samples.pictures.frames[row])) for row in thirds(len(samples))]
    turn = colour_turn(views)
    if not turn and samples.is_fixed:
        turn = turn_of_motion(views[0], views[-1], samples.pictures.changes[0, -1])
    if turn:
        evidence = f"The {name} camera's depth does not fit its colour: one is {turn} against the other."
        return Finding("turned_images", evidence, "certain")
    if offset := colour_offset(views):
        evidence = (
            f"The {name} camera's depth is not aligned to its colour: their outlines meet only once the "
            f"depth is scaled by {offset[0]:g} and shifted by {offset[1]:.0%} of its width."
        )
        return Finding("unaligned", evidence, "certain")
    return None


def _wrong_path(
    demo: Demo, name: str, samples: Samples, others: Mapping[str, Samples], jumps: Jumps, repeats: Repeats
) -> Finding | None:
    """Wrong poses in a part of the take look like a wrong calibration, so they are told first."""
    geometry = _wrong_geometry(demo, name, samples, others)
    # Images that are late also move during a wait.
    if geometry and geometry.cause == "out_of_step" and not jumps.gaps:
        return geometry
    frozen = frozen_poses(demo, name, repeats, samples, jumps.sound(len(demo)))
    return frozen or false_jump(demo, name, jumps) or geometry


def _wrong_geometry(demo: Demo, name: str, samples: Samples, others: Mapping[str, Samples]) -> Finding | None:
    fit = Fit.of(samples) if shows_motion(samples) else None
    if fit and (finding := known_mistake(name, samples, fit, demo.arm["gripper_pose"], others)):
        return finding
    follows = fit is not None and fit.is_good
    finding, gross = contradiction(name, samples, fit) if fit else None, None
    if not follows:
        # Where things move and nothing is amiss, a hand that is near no surface is only out of view.
        if finding or not fit or not samples.is_level:
            gross = wrong_convention(name, samples)
        gross = gross or wrong_depth_unit(name, samples, demo.recordings[name].depth_scale)
    if gross and finding:
        return gross._replace(certainty=finding.certainty)
    return finding or gross or _tilt(name, samples, others, follows)


def _tilt(name: str, samples: Samples, others: Mapping[str, Samples], follows: bool) -> Finding | None:
    if not samples.is_tilted:
        return None
    tilt = float(np.median(list(samples.tilts.values())))
    is_wall = abs(tilt - 90) <= MOST_TILT
    z_is_up = any(other.is_level for other in others.values())
    if is_wall and z_is_up:
        return None
    evidence = (
        f"The {name} camera sees no level table: the surface by the hand is tilted by {tilt:.0f} degrees."
    )
    if z_is_up or not follows:
        either = "" if z_is_up else " Either the world's z does not point up, or the extrinsics are wrong."
        return Finding("calibration", evidence + either, "likely")
    return Finding("not_up", evidence, "likely" if is_wall else "certain")
