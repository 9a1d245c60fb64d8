"""The calibration file: JSON, whose intrinsics may each be a ROS `camera_info` YAML file instead."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from armkit.helpers.bounded_yaml import load_yaml
from armkit.helpers.camera import FloatArray, is_pinhole, is_rigid
from armkit.helpers.demos.calibration import OPENGL_AXES
from armkit.helpers.demos.importing.poses import METRES
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.files import read_limited
from armkit.helpers.lens import COEFFICIENT_COUNTS, Lens

logger = logging.getLogger(__name__)

MAX_CALIBRATION_BYTES = 2**20
_FORM = '{"front": {"intrinsics": [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], "extrinsics": a 4x4 matrix}}'
_KEYS = ("intrinsics", "extrinsics", "distortion", "distortion_model", "width", "height", "mounted_on")
_ROS_KEYS = {
    "intrinsics": ("camera_matrix", "k"),
    "distortion": ("distortion_coefficients", "d"),
    "distortion_model": ("distortion_model", "camera_model"),
    "width": ("image_width", "width"),
    "height": ("image_height", "height"),
}
"""As the calibration tools save them, and as a CameraInfo message is printed."""


@dataclass(kw_only=True, eq=False)
class Calibration:
    """Of one camera."""

    name: str
    intrinsics: FloatArray
    pose: FloatArray
    """Camera to world, or to the gripper that carries it."""
    on_gripper: bool
    size: tuple[int, int] | None
    """(width, height), if the file says for which images it holds."""
    lens: Lens | None

    def extrinsics(self, gripper_pose: FloatArray) -> FloatArray:
        carrier = np.eye(4)
        if self.on_gripper:
            carrier[:3, :3], carrier[:3, 3] = (
                Rotation.from_quat(gripper_pose[3:]).as_matrix(),
                gripper_pose[:3],
            )
        return carrier @ self.pose

    def check_size(self, image: Path, width: int, height: int) -> None:
        (_, _, cx), (_, _, cy), _ = self.intrinsics
        # No lens is so far off centre, and intrinsics for twice or half the size are.
        fits = abs(cx / width - 0.5) < 0.24 and abs(cy / height - 0.5) < 0.24
        if self.size is None and not fits:
            raise ArmkitError(
                f"{image} is {width}x{height}, and the principal point of camera {self.name} is at ({cx:g}, "
                f"{cy:g}), as if for another size. Give intrinsics for these images, or if they are, add "
                "their width and height to the calibration."
            )
        if self.size not in (None, (width, height)):
            calibrated = "{}x{}".format(*self.size or ())
            raise ArmkitError(
                f"{image} is {width}x{height}, and camera {self.name} was calibrated at {calibrated}. Give "
                "intrinsics for these images."
            )

    def undistort(self, rgb: NDArray[Any], depth: FloatArray) -> tuple[NDArray[Any], NDArray[Any]]:
        return self.lens.undistort(rgb, depth, self.intrinsics) if self.lens else (rgb, depth)


@dataclass(frozen=True, kw_only=True)
class CalibrationFormat:
    """Each field is the flag of that name."""

    extrinsics: str
    extrinsics_unit: str
    camera_axes: str

    def describe(self) -> list[str]:
        return [
            f"Extrinsics: {self.extrinsics} (--extrinsics), in {self.extrinsics_unit} (--extrinsics-unit), "
            f"with {self.camera_axes} axes (--camera-axes)"
        ]

    def read(self, path: Path) -> list[Calibration]:
        document = _load(path)
        if "intrinsics" in _lower(document):
            document = {"front": document}
        cameras = {name: entry for name, entry in document.items() if isinstance(entry, dict)}
        if not cameras:
            raise ArmkitError(f"{path} describes no camera. Write {_FORM}.")
        _warn_of_unused(path, document.keys() - cameras.keys())
        calibrations = []
        for name, entry in cameras.items():
            try:
                calibrations.append(self._camera(name, _lower(entry), path))
            except ArmkitError as error:
                raise ArmkitError(f"{path}, camera {name}: {error}") from None
        return calibrations

    def _camera(self, name: str, entry: dict[str, Any], path: Path) -> Calibration:
        for key in ("intrinsics", "extrinsics"):
            if key not in entry:
                raise ArmkitError(f"it has no {key}, only {', '.join(entry)}. Write {_FORM}.")
        _warn_of_unused(path, {f"{name}.{key}" for key in entry if key not in _KEYS})
        if isinstance(file := entry["intrinsics"], str):
            entry = entry | _camera_info(path.parent / file.replace("\\", "/"))
        if (mount := str(entry.get("mounted_on", "world")).lower()) not in ("world", "gripper"):
            raise unknown_choice("mounted_on", mount, ("world", "gripper"))
        size = (
            _numbers([entry.get("width"), entry.get("height")], "width and height", 2)
            if entry.keys() & {"width", "height"}
            else None
        )
        return Calibration(
            name=name,
            intrinsics=_intrinsics(entry["intrinsics"]),
            pose=self._pose(entry["extrinsics"]),
            on_gripper=mount == "gripper",
            size=None if size is None else (int(size[0]), int(size[1])),
            lens=_lens(entry),
        )

    def _pose(self, value: Any) -> FloatArray:
        pose = np.r_[_numbers(value, "extrinsics", 16, 12), 0, 0, 0, 1][:16].reshape(4, 4)
        if not is_rigid(pose):
            hint = "It looks transposed: write it row by row." if is_rigid(pose.T) else "Check its digits."
            raise ArmkitError(
                f"extrinsics must be a rotation, a shift in the last column, and a last row 0 0 0 1. {hint}"
            )
        pose[:3, 3] *= METRES[self.extrinsics_unit]
        pose = np.linalg.inv(pose) if self.extrinsics == "world-to-camera" else pose
        return pose @ OPENGL_AXES if self.camera_axes == "opengl" else pose


def _load(path: Path) -> dict[str, Any]:
    """JSON, or YAML if it is named so."""
    if not path.is_file():
        raise ArmkitError(
            f"{path} is missing. Save the calibration there, or name its file with --calibration."
        )
    data = read_limited(path, MAX_CALIBRATION_BYTES)
    try:
        if path.suffix.lower() in (".yaml", ".yml"):
            # A message that was echoed from a topic ends in a line of dashes.
            document = load_yaml(re.sub(rb"\n---\s*\Z", b"\n", data))
        else:
            document = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        fix = (
            "Write plain JSON, with no comments or trailing commas."
            if isinstance(error, json.JSONDecodeError)
            else "Fix that."
        )
        raise ArmkitError(f"{path} cannot be read: {' '.join(str(error).split())}. {fix}") from None
    if not isinstance(document, dict):
        raise ArmkitError(f"{path} holds no keys. Write {_FORM}.")
    return {str(key): value for key, value in document.items()}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if seen.setdefault(key, value) != value:
            raise ValueError(f"it gives {key} twice")
    return seen


def _lower(entry: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in entry.items() if value is not None}


def _warn_of_unused(path: Path, keys: set[str]) -> None:
    if keys:
        logger.warning(
            f"{path}: not used: {', '.join(sorted(keys))}. A camera's keys are {', '.join(_KEYS)}."
        )


def _camera_info(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ArmkitError(f"its intrinsics name {path}, which is missing.")
    info = _lower(_load(path))
    found = {ours: info[key] for ours, theirs in _ROS_KEYS.items() for key in theirs if key in info}
    if "intrinsics" not in found:
        raise ArmkitError(f"{path} has no camera_matrix, so it is no camera_info file.")
    return {key: value.get("data") if isinstance(value, dict) else value for key, value in found.items()}


def _intrinsics(value: Any) -> FloatArray:
    if isinstance(value, dict):
        named = _lower(value)
        if named.keys() != {"fx", "fy", "cx", "cy"}:
            raise ArmkitError(f"intrinsics must have just fx, fy, cx and cy, not {', '.join(named)}.")
        value = [named["fx"], 0, named["cx"], 0, named["fy"], named["cy"], 0, 0, 1]
    matrix = _numbers(value, "intrinsics", 9).reshape(3, 3)
    if not is_pinhole(matrix):
        hint = " It looks transposed: write it row by row." * bool(is_pinhole(matrix.T))
        raise ArmkitError(f"intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]].{hint}")
    return matrix


def _lens(entry: Mapping[str, Any]) -> Lens | None:
    model = str(entry.get("distortion_model") or "plumb_bob").lower()
    if entry.get("distortion", None if entry.get("distortion_model") else []) == []:
        return None
    if model not in COEFFICIENT_COUNTS:
        raise unknown_choice("distortion_model", model, COEFFICIENT_COUNTS)
    what = f"the distortion coefficients of {model}"
    coefficients = _numbers(entry.get("distortion"), what, *COEFFICIENT_COUNTS[model])
    return Lens(model, tuple(coefficients)) if model == "equidistant" or coefficients.any() else None


def _numbers(value: Any, what: str, *counts: int) -> FloatArray:
    try:
        numbers = np.array(value, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        numbers = np.empty(0)
    if numbers.size not in counts or not np.isfinite(numbers).all():
        raise ArmkitError(f"{what} must be {' or '.join(map(str, counts))} numbers, not {str(value)[:200]}.")
    return numbers
