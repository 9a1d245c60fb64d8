"""The one check of an observation, for recording, practice and acting alike."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import (
    LARGEST_VALUE,
    MAX_IMAGE_SIDE,
    Camera,
    FloatArray,
    is_pinhole,
    is_rigid,
    is_unit,
    shown,
)
from armkit.helpers.camera_check import MOVED, CameraCheck, Expected, Fault, Seen, is_within
from armkit.helpers.errors import ObservationError
from armkit.helpers.observation import (
    FINGER_TRAVEL,
    ObservationSpec,
    Reading,
    has_depth,
    has_usable_cloud,
    is_flag,
    raw_camera,
    read_arm,
    read_cloud,
)
from armkit.helpers.scene import CALIBRATION_CHECKS, CameraFacts, DemoFacts
from armkit.helpers.spaces import Pose
from armkit.helpers.view import View, grid_shape

_BEYOND_REACH = 0.4
_WAY_OUT = "If the calibration is right, turn this check off with rlbench.check_calibration=false."


def check_observation(
    observation: Reading, expected: Expected, *, earlier: Seen | None = None, first: bool = True
) -> Seen:
    """Raise `ObservationError` if it cannot be right. `first` says that it begins an episode."""
    seen, faults = examine(observation, expected, earlier=earlier, first=first)
    if fault := next(faults, None):
        raise ObservationError(
            f"{fault.message} {_WAY_OUT}" if fault.check in CALIBRATION_CHECKS else fault.message
        )
    return seen


def examine(
    observation: Reading, expected: Expected, *, earlier: Seen | None, first: bool
) -> tuple[Seen, Iterator[Fault]]:
    """As `check_observation`, but it raises only for malformed arrays, and returns the other faults."""
    hand = None
    if (vector := read_arm(observation, (), ("gripper_pose",)).get("gripper_pose")) is not None:
        check_pose(vector)
        pose = Pose.of(vector)
        _check_place(pose, expected, first)
        hand = pose.position
    checks = [
        CameraCheck(facts, expected, *source, hand, earlier, first)
        for facts in expected.cameras
        for source in _sources(observation, facts.name, expected.image_shape)
    ]
    seen = Seen(
        hand,
        {each.name: each.view for each in reversed(checks)},
        [each.table.height for each in checks if each.table],
    )
    if earlier and earlier.hand is not None and hand is not None and is_within(hand, earlier.hand, MOVED):
        seen = replace(earlier, tables=seen.tables)  # Keep the earlier images, so that short steps add up.
    return seen, (fault for each in checks for fault in each.faults())


class RecordingCheck:
    """Refuses a camera that fails while a demo is recorded. Its calibration is checked when it is read."""

    _EXPECTED = Expected(cameras=(), off={*CALIBRATION_CHECKS, "relief", "motion"})

    def __init__(self) -> None:
        self._facts: dict[str, CameraFacts] = {}

    def check(self, cameras: Mapping[str, tuple[Any, FloatArray, Camera]], hand: FloatArray) -> None:
        """`cameras` has the result of `read_camera` for each."""
        for name, (_, depth, camera) in cameras.items():
            check_camera(name, camera, depth.shape)
        for name, (rgb, depth, camera) in cameras.items():
            view = View.of(rgb, depth, camera)
            if name not in self._facts:
                # A sensor may have no colour at all, but one that has must not lose it.
                self._facts[name] = CameraFacts(name=name, fails=("colour",) if view.colour_is_blank else ())
            tests = CameraCheck(self._facts[name], self._EXPECTED, view, rgb, depth, hand, None, first=False)
            if fault := next(tests.faults(), None):
                raise ObservationError(fault.message)


def check_pose(pose: FloatArray) -> None:
    if not is_unit(quat := Pose.of(pose).quat_xyzw):
        raise ObservationError(
            "gripper_pose must end in a unit quaternion qx qy qz qw, not one of length "
            f"{np.linalg.norm(quat):.3g}."
        )


def check_gripper(
    observation: Reading, spec: ObservationSpec, demos: Sequence[DemoFacts], *, first: bool
) -> None:
    """Refuse a reading on another scale than the demos'. Without their facts, fewer errors can be found."""
    arm = read_arm(observation, ("gripper_open",), ("gripper_joint_positions",))
    reading, threshold = float(arm["gripper_open"]), spec.open_above
    if threshold is None:
        is_either = min(abs(reading), abs(reading - 1)) < 0.02
        if not is_either and (any(each.grasps for each in demos) or not 0 < reading < 1):
            raise ObservationError(
                f"gripper_open is {reading:g}, and in the demos it was 1 or 0. Give True or False, or the "
                "same flag as there."
            )
    elif not is_flag(observation["gripper_open"]) and _is_other_unit(reading, threshold, first):
        raise ObservationError(
            f"gripper_open is {reading:g}, and in the demos the gripper was open above {threshold:.3g}. "
            "Give it in their unit, or as True or False."
        )
    if demos and spec.finger_range != () and (joints := arm.get("gripper_joint_positions")) is not None:
        widest = np.abs(spec.finger_range or FINGER_TRAVEL).max()
        if abs(joints).max() > 10 * widest + 0.1:
            raise ObservationError(
                f"gripper_joint_positions is {joints.round(3).tolist()}, and in the demos none was much over "
                f"{widest:.3g}. Give them in the demos' unit."
            )


def _is_other_unit(width: float, open_above: float, first: bool) -> bool:
    # Where the demos had millimetres, a width in metres or as a fraction would always read as closed.
    return abs(width) > max(10 * abs(open_above), 1) or (first and open_above > 5 and 0.02 < width < 1)


def check_camera(name: str, camera: Camera, shape: tuple[int, ...]) -> None:
    _check_calibration(name, *(np.asarray(each, float).tobytes() for each in vars(camera).values()), shape)


@lru_cache(maxsize=16)
def _check_calibration(name: str, intrinsics: bytes, extrinsics: bytes, shape: tuple[int, ...]) -> None:
    """Cached, since a fixed camera gives the same calibration each time."""
    camera = Camera(np.frombuffer(intrinsics).reshape(3, 3), np.frombuffer(extrinsics).reshape(4, 4))
    size = "{1}x{0}".format(*shape)
    if max(shape) > MAX_IMAGE_SIDE:
        raise ObservationError(f"{name}_depth is {size}; an image may have {MAX_IMAGE_SIDE} pixels a side.")
    if not is_pinhole(camera.intrinsics) or abs(camera.intrinsics).max() >= LARGEST_VALUE:
        raise ObservationError(
            f"{name}_camera_intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], not "
            f"{camera.intrinsics.tolist()}."
        )
    if not is_rigid(camera.extrinsics) or abs(camera.extrinsics).max() >= LARGEST_VALUE:
        raise ObservationError(
            f"{name}_camera_extrinsics must be a rotation, a shift in its last column and a last row "
            f"0 0 0 1, not {camera.extrinsics.round(3).tolist()}."
        )


def _check_place(pose: Pose, expected: Expected, first: bool) -> None:
    if expected.bounds is None:
        return
    low, high = np.reshape(expected.bounds, (2, 3))
    if (beyond := np.maximum(low - pose.position, pose.position - high).max()) > _BEYOND_REACH:
        raise ObservationError(
            f"gripper_pose puts the hand at {shown(pose.position)}, {beyond:,.1f} m from the scene's bounds "
            "and from anywhere in the demos. Give it in metres, in the demos' frame."
        )
    if first and expected.start_pose is not None and "hand" not in expected.off:
        usual = Pose.of(expected.start_pose).quat_xyzw
        # The cosine of half the angle to the usual start: as given, and if w came first.
        given, reordered = (abs(each.quat_xyzw @ usual) for each in (pose, Pose.from_wxyz(*pose)))
        if given < np.cos(np.radians(30)) and reordered > np.cos(np.radians(5)):
            raise ObservationError(
                f"gripper_pose ends in {shown(pose.quat_xyzw)}, which is how the demos begin if w comes "
                "first. Give the quaternion as qx qy qz qw."
            )


def _sources(
    observation: Reading, name: str, image_shape: tuple[int, int]
) -> Iterator[tuple[View, NDArray[np.uint8], NDArray[Any] | None]]:
    """A policy acts on a cloud if it is given one, and replay stores the depth. So both have to be right."""
    shape, view = grid_shape(image_shape), None
    has_cloud = has_usable_cloud(observation, name, image_shape)
    if not has_cloud or has_depth(observation, name):
        rgb, depth, camera = raw_camera(observation, name)
        check_camera(name, camera, depth.shape)
        yield (view := View.of(rgb, depth, camera, shape)), rgb, depth
    if has_cloud:
        rgb, cloud = read_cloud(observation, name)
        of_cloud = View.of_cloud(rgb, cloud, shape)
        if view is None or _differ(of_cloud, view):
            yield of_cloud, rgb, None


def _differ(one: View, other: View) -> bool:
    return bool((one.measured != other.measured).any() or (abs(one.points - other.points) > 1e-3).any())
