"""A camera's pose: a matrix, a position and quaternion, or a file of easy_handeye 1 or 2."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from armkit.helpers.camera import FloatArray, is_rigid, is_unit
from armkit.helpers.demos.checks.mistakes import OPENGL_AXES, ROS_AXES
from armkit.helpers.demos.importing.columns import METRES
from armkit.helpers.demos.importing.documents import Keys, numbers
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.rotations import pose_matrix
from armkit.helpers.spaces import Pose

EXTRINSICS_KEYS = ("extrinsics", "mounted_on")
AXES = {"opencv": np.eye(4), "opengl": OPENGL_AXES, "ros": ROS_AXES}
_FLAT = ("x", "y", "z", "qx", "qy", "qz", "qw")
_NESTED = {"position": ("translation", "position"), "rotation": ("rotation", "orientation")}
_MOUNTS = {"eye_on_base": "world", "eye_in_hand": "gripper"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Extrinsics:
    pose: FloatArray
    """From the optical frame to the world, or to the gripper that carries the camera."""
    on_gripper: bool
    conventions: dict[str, str]
    """How the pose was read, as the value of each flag."""

    def in_world(self, gripper_poses: FloatArray) -> FloatArray:
        """Camera to world (N, 4, 4), for each of the gripper's poses (N, 7)."""
        if self.on_gripper:
            return pose_matrix(gripper_poses) @ self.pose
        return np.broadcast_to(self.pose, (len(gripper_poses), 4, 4))


@dataclass(frozen=True, kw_only=True)
class CalibrationFormat:
    """Each field is the flag of that name, or None. What a hand-eye file states overrides a flag."""

    extrinsics: str | None = None
    extrinsics_unit: str | None = None
    camera_axes: str | None = None

    @property
    def flags(self) -> dict[str, str]:
        """The flags that were given, with their values."""
        return {f"--{name.replace('_', '-')}": value for name, value in vars(self).items() if value}

    def read(self, entry: Keys) -> Extrinsics:
        """From a camera's keys, where a file's name has become a Path."""
        value, mount = entry["extrinsics"], str(entry.get("mounted_on", "")).lower()
        if mount and mount not in _MOUNTS.values():
            raise unknown_choice("mounted_on", mount, _MOUNTS.values())
        conventions = {"--extrinsics": "camera-to-world", "--extrinsics-unit": "m", "--camera-axes": "opencv"}
        keys = Keys.of(value)
        pose = _pose(keys.get("transformation", keys.get("transform", keys or value)))
        parameters = keys | Keys.of(keys.get("parameters"))
        if parameters.keys() & {"eye_on_hand", "calibration_type"}:
            mount = _hand_eye_mount(parameters, mount)
            conventions["--camera-axes"] = self._hand_eye_axes(str(parameters.get("tracking_base_frame")))
        else:
            conventions |= self.flags
        return Extrinsics(
            pose=converted(pose, conventions), on_gripper=mount == "gripper", conventions=conventions
        )

    def _hand_eye_axes(self, frame: str) -> str:
        if "optical" in frame:
            return "opencv"
        # Some drivers give an optical frame such a name too.
        if self.camera_axes is None and frame.endswith("link"):
            raise ArmkitError(
                f"its extrinsics are of {frame}, which in ROS usually has x forward and z up. Add "
                "--camera-axes ros, or --camera-axes opencv if it is an optical frame."
            )
        return self.camera_axes or "opencv"


def converted(poses: FloatArray, conventions: Mapping[str, str]) -> FloatArray:
    """Matrices (..., 4, 4) as camera to world, in metres and optical axes. `conventions` are by flag."""
    poses = np.array(poses)
    poses[..., :3, 3] *= METRES[conventions.get("--extrinsics-unit", "m")]
    if conventions.get("--extrinsics") == "world-to-camera":
        poses = np.linalg.inv(poses)
    return poses @ AXES[conventions.get("--camera-axes", "opencv")]


def _hand_eye_mount(parameters: Keys, given: str) -> str:
    if "eye_on_hand" in parameters:
        mount = "gripper" if parameters.boolean("eye_on_hand") else "world"
    elif (kind := str(parameters["calibration_type"])) in _MOUNTS:
        mount = _MOUNTS[kind]
    else:
        raise unknown_choice("calibration_type", kind, _MOUNTS)
    if given and given != mount:
        raise ArmkitError(
            f"it is mounted_on the {given}, and its hand-eye file is of a camera on the {mount}. Remove "
            "mounted_on, or name the right file."
        )
    return mount


def _pose(value: Any) -> FloatArray:
    if (keys := Keys.of(value)) and "data" not in keys:
        return _named_pose(keys)
    pose = np.r_[numbers(value, "extrinsics", 16, 12), 0, 0, 0, 1][:16].reshape(4, 4)
    if not is_rigid(pose):
        hint = "It looks transposed: write it row by row." if is_rigid(pose.T) else "Check its digits."
        raise ArmkitError(
            f"extrinsics must be a rotation, a shift in the last column, and a last row 0 0 0 1. {hint}"
        )
    return pose


def _named_pose(keys: Keys) -> FloatArray:
    """By name only, since a list does not say whether w is first or last."""
    if parts := keys.renamed(_NESTED):
        keys.refuse_unknown([*_NESTED["position"], *_NESTED["rotation"]])
        turn = {f"q{axis}": each for axis, each in Keys.of(parts.get("rotation")).items()}
        keys = Keys.of(parts.get("position")) | turn
    if not keys.keys() >= set(_FLAT):
        raise ArmkitError(
            f"extrinsics must be a matrix, {', '.join(_FLAT)} by name, or a file that easy_handeye saved."
        )
    keys.refuse_unknown(_FLAT)
    values = keys.numbers(*_FLAT)
    if not is_unit(quat := Pose.of(values).quat_xyzw):
        length = np.linalg.norm(quat)
        raise ArmkitError(f"the extrinsics' quaternion has length {length:.3g}, not 1. Check its digits.")
    return pose_matrix(values)
