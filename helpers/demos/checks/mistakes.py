"""Common mistakes in recordings, each with the samples as they would be if it were corrected."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.checks.motion_fit import turn_about_z
from armkit.helpers.demos.checks.samples import Samples
from armkit.helpers.demos.problems import Cause
from armkit.helpers.spaces import Pose
from armkit.helpers.view import FLIPS

OPENGL_AXES = np.diag([1.0, -1.0, -1.0, 1.0])
"""Between a camera that looks along -z with y up, and one that looks along z with y down."""
ROS_AXES = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
"""From a camera's optical frame to its `camera_link`, which has x forward and z up."""
_IN_MEMORY = {"upside down": ", with their rows in reverse order", "mirrored": ", from left to right"}
_LAGS = (0.05, 0.1, 0.15, 0.2, 0.3)
"""As fractions of the demo's length."""
_USUAL_LAG = 0.12
"""Metres by which a slow camera may be behind the hand."""


@dataclass(frozen=True)
class Mistake:
    cause: Cause
    phrase: str
    """Completes "They fit the hand's path ..."."""
    corrected: Samples


def conventions(samples: Samples) -> Iterator[Mistake]:
    """Other ways to read the numbers of the extrinsics."""
    changes: list[tuple[Cause, str, bool, FloatArray]] = [
        (Cause.inverted, "inverted", True, np.eye(4)),
        (Cause.opengl_axes, "turned to look backwards", False, OPENGL_AXES),
        (Cause.ros_axes, "taken for that of ROS's camera_link, with x forward and z up", False, ROS_AXES),
        (Cause.optical_axes, "taken for an optical frame's, and not for camera_link's", False, ROS_AXES.T),
        (Cause.inverted_opengl_axes, "inverted and turned to look backwards", True, OPENGL_AXES),
        (Cause.inverted_ros_axes, "inverted and taken for that of ROS's camera_link", True, ROS_AXES),
    ]
    # A camera on the arm was calibrated against the hand, or else its pose was logged in every frame.
    parents = [np.eye(4)] if samples.is_fixed else [samples.hand_to_world, np.eye(4)]
    for cause, phrase, inverts, axes in changes:
        for parent in parents if inverts else parents[:1]:
            pose = np.linalg.inv(parent) @ samples.extrinsics
            extrinsics = parent @ (np.linalg.inv(pose) if inverts else pose) @ axes
            yield Mistake(cause, f"with the camera's pose {phrase}", replace(samples, extrinsics=extrinsics))


def known_mistakes(samples: Samples, path: FloatArray, others: Sequence[Samples]) -> Iterator[Mistake]:
    """`path` is the hand's pose in every frame of the demo, and `others` are its other cameras."""
    yield from conventions(samples)
    yield from _turned_images(samples)
    yield from _other_poses(samples, path)
    for other in others:
        if np.array_equal(other.images.frames, samples.images.frames):
            swapped = replace(other, images=samples.images)
            yield Mistake(Cause.swapped, f"with the {other.name} camera's calibration", swapped)
    hands = samples.hand_to_world
    if samples.is_fixed:
        for degrees, angle in ((180, "half a turn"), (90, "a quarter turn"), (-90, "a quarter turn")):
            turned = replace(samples, extrinsics=turn_about_z(np.radians(degrees)) @ samples.extrinsics)
            yield Mistake(Cause.base_frame, f"with the camera's base frame turned by {angle} about z", turned)
        for start in (np.eye(4), np.linalg.inv(hands[0])):
            mounted = replace(samples, extrinsics=hands @ start @ samples.extrinsics)
            yield Mistake(Cause.mounted, "if the camera moves with the hand", mounted)
    else:
        for degrees in (45, 90, 135, 180, -45, -90, -135):
            turn = hands @ turn_about_z(np.radians(degrees)) @ np.linalg.inv(hands)
            phrase = f"with the camera's mount turned by {abs(degrees)} degrees about the hand's z"
            yield Mistake(Cause.tool_frame, phrase, replace(samples, extrinsics=turn @ samples.extrinsics))
        for poses in (np.linalg.inv(hands) @ samples.extrinsics, samples.extrinsics):
            fixed = replace(samples, extrinsics=np.broadcast_to(poses[0], poses.shape))
            yield Mistake(Cause.fixed, "if the camera stands still", fixed)


def _turned_images(samples: Samples) -> Iterator[Mistake]:
    rows, columns = np.indices(samples.images.depth.shape[1:])
    for flip, undo in FLIPS.items():
        stored = undo(np.dstack([columns, rows, np.ones_like(rows)]))
        if min(stored.shape[:2]) > 1:
            to_stored = np.c_[stored[0, 1] - stored[0, 0], stored[1, 0] - stored[0, 0], stored[0, 0]]
            turned = replace(samples, intrinsics=to_stored @ samples.intrinsics)
            yield Mistake(Cause.turned_images, f"if the images are {flip}{_IN_MEMORY.get(flip, '')}", turned)


def _other_poses(samples: Samples, path: FloatArray) -> Iterator[Mistake]:
    (position, quat), frames = Pose.of(samples.poses), samples.images.frames
    quats = {
        "if the quaternion's w comes first": np.roll(quat, -1, axis=1),
        "if the quaternion's w came last, and was read as first": np.roll(quat, 1, axis=1),
    }
    for phrase, other in quats.items():
        poses = np.concatenate(Pose(position, other), -1)
        yield Mistake(Cause.quaternion, phrase, samples.with_poses(poses))
    inverted = np.concatenate(Pose(position, quat * [-1, -1, -1, 1]), -1)
    yield Mistake(Cause.rotation, "with the hand's rotation inverted", samples.with_poses(inverted))
    backwards = path[::-1][frames]
    yield Mistake(Cause.out_of_step, "with the poses in reverse order", samples.with_poses(backwards))
    for lag in {round(sign * share * len(path)) for share in _LAGS for sign in (1, -1)} - {0}:
        phrase = f"with the poses of about {abs(lag)} frames {'later' if lag > 0 else 'earlier'}"
        poses = path.take(frames + lag, axis=0, mode="clip")
        if np.median(np.linalg.norm(Pose.of(poses).position - position, axis=1)) > _USUAL_LAG:
            yield Mistake(Cause.out_of_step, phrase, samples.with_poses(poses))
