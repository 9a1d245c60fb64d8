"""The arm's state from named columns of numbers: a pose in any unit and kind of rotation, and a gripper."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from armkit.helpers.camera import FloatArray, is_unit
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation
from armkit.helpers.spaces import Pose

logger = logging.getLogger(__name__)

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_ANGLES = {"x": "roll", "y": "pitch", "z": "yaw"}
_GRIPPER_WORDS = {"true": 1.0, "false": 0.0, "open": 1.0, "closed": 0.0}
_SHORTEST_REACH, _LONGEST_REACH = 0.002, 5.0
"""Metres. A demo's travel lies between these, unless its unit is wrong by a factor of 1000."""


class Columns(Protocol):
    """An episode's numbers, by name, with a row for each moment."""

    path: Path

    def __len__(self) -> int: ...

    def where(self, row: int) -> str: ...

    def numbers(self, columns: Sequence[str], words: Mapping[str, float] | None = None) -> FloatArray:
        """(rows, columns), all finite. `words` may stand for numbers."""


class ColumnFormat(Protocol):
    """How some of the arm's keys are read from columns."""

    @property
    def columns(self) -> dict[str, Sequence[str]]:
        """The columns to read, by the flag that names them."""

    def describe(self) -> list[str]: ...

    def read(self, table: Columns) -> Observation: ...


@dataclass(kw_only=True)
class PoseColumns:
    """Each field is the flag of that name."""

    position_columns: Sequence[str] = ("x", "y", "z")
    position_unit: str = "m"
    rotation: str | None = None
    rotation_columns: Sequence[str] | None = None
    angle_unit: str | None = None

    def __post_init__(self) -> None:
        self._kind = self.rotation or "xyzw"
        self._is_quaternion = self._kind in ("xyzw", "wxyz")
        self._axes = "xyz" if self._kind == "rotvec" else self._kind.removeprefix("euler-")
        self._rotation_names = self.rotation_columns or self._usual_rotation_names()
        self._check_flags()

    @property
    def columns(self) -> dict[str, Sequence[str]]:
        return {
            "--position-columns": self.position_columns,
            "--rotation and --rotation-columns": self._rotation_names,
        }

    def describe(self) -> list[str]:
        rotation = (
            f"a quaternion {self._kind}" if self._is_quaternion else f"{self._kind} in {self.angle_unit}"
        )
        return [
            f"Position: {', '.join(self.position_columns)}, in {self.position_unit} (--position-unit)",
            f"Rotation: {', '.join(self._rotation_names)}, as {rotation} (--rotation)",
        ]

    def read(self, table: Columns) -> Observation:
        positions = table.numbers(self.position_columns) * METRES[self.position_unit]
        self._check_reach(table, positions)
        return {"gripper_pose": np.concatenate(Pose(positions, self._quaternions(table)), -1)}

    def _usual_rotation_names(self) -> list[str]:
        if self._is_quaternion:
            return [f"q{axis}" for axis in self._axes]
        if self._kind != "rotvec" and sorted(self._axes.lower()) == ["x", "y", "z"]:
            return [_ANGLES[axis] for axis in self._axes.lower()]
        return ["rx", "ry", "rz"]

    def _check_flags(self) -> None:
        if self.rotation is None and self.rotation_columns:
            raise ArmkitError("Say what --rotation-columns hold: --rotation xyzw, wxyz, rotvec or euler-xyz.")
        axes = self._axes
        is_euler = re.fullmatch(r"euler-([xyz]{3}|[XYZ]{3})", self._kind) and axes[0] != axes[1] != axes[2]
        if not (is_euler or self._is_quaternion or self._kind == "rotvec"):
            raise ArmkitError(
                f"--rotation must be xyzw, wxyz, rotvec, or euler- and three axes, not {self._kind}. "
                "euler-xyz turns about fixed axes (roll, pitch, yaw), and euler-XYZ about moving ones."
            )
        if len(self._rotation_names) != (count := 4 if self._is_quaternion else 3):
            raise ArmkitError(f"--rotation {self._kind} needs {count} --rotation-columns.")
        if not self._is_quaternion and self.angle_unit is None:
            raise ArmkitError(f"--rotation {self._kind} needs --angle-unit: rad or deg.")
        if self._is_quaternion and self.angle_unit:
            raise ArmkitError(
                "--angle-unit would not be used with a quaternion. Remove it, or add --rotation rotvec or "
                "--rotation euler-xyz."
            )
        named = {angle: axis for axis, angle in _ANGLES.items()}
        letters = "".join(named.get(name.lower(), name[-1:].lower()) for name in self._rotation_names)
        if sorted(letters) == sorted(axes.lower()) and letters != axes.lower():
            raise ArmkitError(
                f"--rotation-columns {' '.join(self._rotation_names)} are not in the order of --rotation "
                f"{self._kind}."
            )

    def _check_reach(self, table: Columns, positions: FloatArray) -> None:
        reach = np.ptp(positions, axis=0).max()
        if _SHORTEST_REACH < reach < _LONGEST_REACH or not reach:
            return
        # In the wrong unit, the usual position is far from the origin too, or most rows are far from it.
        usual = np.median(positions, axis=0)
        apart = np.linalg.norm(positions - usual, axis=1)
        far = np.flatnonzero(apart > _LONGEST_REACH / 2)
        if np.linalg.norm(usual) < _LONGEST_REACH and 0 < len(far) <= len(positions) / 4:
            more = f" and {len(far) - 1} more like it" if len(far) > 1 else ""
            raise ArmkitError(
                f"{table.where(far[0])} puts the gripper {apart[far[0]]:,.0f} m from where it is in the "
                f"other rows. Correct that line{more}: the rest are in {self.position_unit}."
            )
        distance = f"{reach:,.0f} m" if reach > 1 else f"{1000 * reach:.2g} mm"
        raise ArmkitError(
            f"In {table.path} the gripper travels {distance} along its longest axis. Is --position-unit "
            f"{self.position_unit} right?"
        )

    def _quaternions(self, table: Columns) -> FloatArray:
        values = table.numbers(self._rotation_names)
        if self._is_quaternion:
            lengths = np.linalg.norm(values, axis=1)
            if (wrong := ~is_unit(values)).any():
                raise ArmkitError(
                    f"{table.where(int(wrong.argmax()))}: {', '.join(self._rotation_names)} is no unit "
                    f"quaternion: its length is {lengths[wrong.argmax()]:.3g}. Check the row, --rotation, "
                    "and that no digits were rounded away."
                )
            return (values / lengths[:, None])[:, [self._kind.index(axis) for axis in "xyzw"]]
        degrees = self.angle_unit == "deg"
        if not degrees and abs(values).max() > 4 * np.pi:
            raise ArmkitError(
                f"{table.path} has an angle of {abs(values).max():g} radians. Use --angle-unit deg."
            )
        if degrees and 0.5 < abs(values).max() < np.pi + 1e-3:
            logger.warning(
                f"{table.path} has no angle above {np.pi:.2f} degrees. Is it in radians (--angle-unit rad)?"
            )
        if self._kind == "rotvec":
            return Rotation.from_rotvec(values, degrees=degrees).as_quat()
        return Rotation.from_euler(self._axes, values, degrees=degrees).as_quat()


@dataclass(kw_only=True)
class GripperColumns:
    """The gripper, and the joint speeds that show stops. Each field is the flag of that name."""

    gripper_column: str = "gripper"
    gripper_range: Sequence[float] | None = None
    finger_columns: Sequence[str] = ()
    velocity_columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._gripper_names = [] if self.gripper_column.lower() == "none" else [self.gripper_column]
        if self.gripper_range and not self._gripper_names:
            raise ArmkitError("--gripper-range would not be used with --gripper-column none. Remove one.")
        if self.gripper_range and not 0 < abs(self.gripper_range[1] - self.gripper_range[0]) < np.inf:
            raise ArmkitError("--gripper-range takes two different readings: when closed, then when open.")

    @property
    def columns(self) -> dict[str, Sequence[str]]:
        return {
            "--gripper-column (none, if it has no gripper)": self._gripper_names,
            "--finger-columns": self.finger_columns,
            "--velocity-columns": self.velocity_columns,
        }

    def describe(self) -> list[str]:
        if not self._gripper_names:
            return ["Gripper: none, so always open"]
        ends = (
            "{:g} is closed and {:g} open".format(*self.gripper_range)
            if self.gripper_range
            else "more is wider"
        )
        return [f"Gripper: {self.gripper_column}, where {ends} (--gripper-range)"]

    def read(self, table: Columns) -> Observation:
        joints = {"gripper_joint_positions": self.finger_columns, "joint_velocities": self.velocity_columns}
        arm = {"gripper_open": self._opening(table)}
        return arm | {key: table.numbers(names) for key, names in joints.items() if names}

    def _opening(self, table: Columns) -> FloatArray:
        if not self._gripper_names:
            return np.ones(len(table))
        closed, opened = self.gripper_range or (0.0, 1.0)
        words = _GRIPPER_WORDS | {"open": opened, "closed": closed}
        return (table.numbers(self._gripper_names, words)[:, 0] - closed) / (opened - closed) + 0.0


@dataclass(frozen=True)
class ArmColumns:
    """All the arm's keys of an observation."""

    hand: ColumnFormat
    gripper: GripperColumns

    @property
    def columns(self) -> dict[str, Sequence[str]]:
        return self.hand.columns | self.gripper.columns

    def describe(self) -> list[str]:
        return self.hand.describe() + self.gripper.describe()

    def read(self, table: Columns) -> Observation:
        if len(table) < 2:
            raise ArmkitError(f"{table.path} has {len(table)} rows of poses, and a demo needs 2 or more.")
        return self.hand.read(table) | self.gripper.read(table)

    def advice(self, missing: Sequence[str]) -> str:
        """What to do about columns that a table lacks."""
        flags = [flag for flag, names in self.columns.items() if set(names) & set(missing)]
        advice = f"Name yours with {', '.join(flags)}."
        if "--position-columns" in flags:
            advice += " For joint angles, give --urdf and --tool-link."
        return advice


class NamedColumns:
    """`Columns` that are arrays already. `column` gives the numbers under a name."""

    def __init__(self, path: Path, length: int, column: Callable[[str], FloatArray]) -> None:
        self.path, self._length, self._column = path, length, column

    def __len__(self) -> int:
        return self._length

    def where(self, row: int) -> str:
        return f"{self.path}, frame {row}"

    def numbers(self, columns: Sequence[str], words: Mapping[str, float] | None = None) -> FloatArray:
        values = np.column_stack([self._column(name) for name in columns]).astype(np.float64)
        for row, place in np.argwhere(~np.isfinite(values))[:1]:
            raise ArmkitError(
                f"{self.where(row)}: {columns[place]} is {values[row, place]}. Correct it, or remove the "
                "episode."
            )
        return values
