"""An episode's CSV of gripper poses, in whatever units, rotation and order of rows it was saved."""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from armkit.helpers.camera import FloatArray, is_unit
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation
from armkit.helpers.spaces import Pose
from armkit.helpers.tables import MissingColumnsError, Table

logger = logging.getLogger(__name__)

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_TIME = re.compile(r"(?:t|time|stamp|time[ _]?stamp)(?:[ _(\[]+(s|secs?|seconds|ms|us|ns)[)\]]?)?")
_DATE = re.compile(rf"{_TIME.pattern}|date([ _]?time)?|utc|(recorded[ _])?at")
_COUNTERS = (
    re.compile(r"(frame|image|img)s?[ _-]?(id|idx|index|no\.?|nr\.?|num|number|count|#)?"),
    re.compile(r"(step|time[ _]?step|sample|seq)[ _-]?(id|idx|index|no\.?|nr\.?|num|number|#)?"),
    re.compile(r"index|idx|unnamed: 0"),
)
"""Names of frame numbers, the surest first."""
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
_COUNT = re.compile(r"(\d{1,15})([.,]0+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:")
_ANGLES = {"x": "roll", "y": "pitch", "z": "yaw"}
_GRIPPER_WORDS = {"true": 1.0, "false": 0.0, "open": 1.0, "closed": 0.0}
_SHORTEST_REACH, _LONGEST_REACH = 0.002, 5.0
"""Metres. A demo's travel lies between these, unless its unit is wrong by a factor of 1000."""


def _sort_key(table: Table, time_column: str | None, others: Collection[str]) -> tuple[str | None, Any, bool]:
    """The column that orders the rows, if any; its values; and whether the column holds numeric times.

    It must be named as a time or a frame number, since any other may count down, or rank. `others` are the
    columns that are read as something else.
    """
    taken = {name.lower() for name in others}
    columns = {name: cells for name, cells in table.columns if name and name not in taken}
    if time_column and (dates := _dates(columns.get(time_column.lower(), []))):
        return time_column, dates, False
    clocks = (name for name in filter(_TIME.fullmatch, columns) if any(map(_NUMBER.fullmatch, columns[name])))
    if clock := time_column or next(clocks, None):
        return clock, table.numbers([clock])[:, 0], True
    for pattern in _COUNTERS:
        for name in filter(pattern.fullmatch, columns):
            if counts := _counts(columns[name]):
                return name, counts, False
    for name in filter(_DATE.fullmatch, columns):
        if dates := _dates(columns[name]):
            return name, dates, False
    # pandas writes its index first, with no name.
    first, cells = table.columns[0]
    if not first and (counts := _counts(cells)) and max(counts) - min(counts) == len(counts) - 1:
        return "the unnamed index", counts, False
    return None, range(len(table)), False


def _counts(cells: list[str]) -> list[float]:
    """Empty unless each row has a whole number of its own."""
    counts = [float(count[1]) for count in map(_COUNT.fullmatch, cells) if count]
    return counts if len(set(counts)) == len(cells) else []


def _dates(cells: list[str]) -> list[float]:
    """In seconds. Empty unless each is an ISO date and time."""
    try:
        moments = [datetime.fromisoformat(cell) for cell in cells if _ISO_DATE.match(cell)]
    except ValueError:
        return []
    seconds = [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments]
    return seconds if len(seconds) == len(cells) else []


@dataclass(frozen=True)
class Poses:
    """Rows in the order of time."""

    path: Path
    arm: Observation
    where: Callable[[int], str]
    """The file and line of a row."""
    sorted_by: str | None
    """The column that gave the order. None if the rows stay in the file's order."""
    times: FloatArray | None
    """In the file's own unit, if that column holds numeric times."""

    def __len__(self) -> int:
        return len(self.arm["gripper_pose"])

    @property
    def time_unit(self) -> str | None:
        """As the column's name states it."""
        if not (named := _TIME.fullmatch((self.sorted_by or "").lower())) or not named[1]:
            return None
        return "s" if named[1].startswith("s") else named[1]


@dataclass(kw_only=True)
class PoseFormat:
    """Each field is the flag of that name."""

    position_columns: Sequence[str]
    position_unit: str
    rotation: str | None
    rotation_columns: Sequence[str] | None
    angle_unit: str | None
    gripper_column: str
    gripper_range: Sequence[float] | None
    finger_columns: Sequence[str]
    velocity_columns: Sequence[str]
    time_column: str | None

    def __post_init__(self) -> None:
        self._kind = self.rotation or "xyzw"
        self._is_quaternion = self._kind in ("xyzw", "wxyz")
        self._axes = "xyz" if self._kind == "rotvec" else self._kind.removeprefix("euler-")
        self._rotation_names = self.rotation_columns or self._usual_rotation_names()
        self._gripper_names = [] if self.gripper_column.lower() == "none" else [self.gripper_column]
        self._check_flags()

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
        if self.gripper_range and not self._gripper_names:
            raise ArmkitError("--gripper-range would not be used with --gripper-column none. Remove one.")
        if self.gripper_range and not 0 < abs(self.gripper_range[1] - self.gripper_range[0]) < np.inf:
            raise ArmkitError("--gripper-range takes two different readings: when closed, then when open.")
        named = {angle: axis for axis, angle in _ANGLES.items()}
        letters = "".join(named.get(name.lower(), name[-1:].lower()) for name in self._rotation_names)
        if sorted(letters) == sorted(axes.lower()) and letters != axes.lower():
            raise ArmkitError(
                f"--rotation-columns {' '.join(self._rotation_names)} are not in the order of --rotation "
                f"{self._kind}."
            )

    def describe(self) -> list[str]:
        rotation = (
            f"a quaternion {self._kind}" if self._is_quaternion else f"{self._kind} in {self.angle_unit}"
        )
        ends = (
            "{:g} is closed and {:g} open".format(*self.gripper_range)
            if self.gripper_range
            else "more is wider"
        )
        return [
            f"Position: {', '.join(self.position_columns)}, in {self.position_unit} (--position-unit)",
            f"Rotation: {', '.join(self._rotation_names)}, as {rotation} (--rotation)",
            f"Gripper: {self.gripper_column}, where {ends} (--gripper-range)"
            if self._gripper_names
            else "Gripper: none, so always open",
        ]

    def read(self, path: Path) -> Poses:
        table = self._table(path)
        if len(table) < 2:
            raise ArmkitError(f"{path} has {len(table)} rows of poses, and a demo needs 2 or more.")
        positions = table.numbers(self.position_columns) * METRES[self.position_unit]
        self._check_reach(table, positions)
        arm = {
            "gripper_pose": np.concatenate(Pose(positions, self._quaternions(table)), -1),
            "gripper_open": self._opening(table),
        }
        joints = {"gripper_joint_positions": self.finger_columns, "joint_velocities": self.velocity_columns}
        arm |= {key: table.numbers(names) for key, names in joints.items() if names}
        read = [name for flag, names in self._columns.items() if flag != "--time-column" for name in names]
        sorted_by, values, is_time = _sort_key(table, self.time_column, read)
        rows = np.argsort(values, kind="stable")
        arm = {name: column[rows] for name, column in arm.items()}
        times = values[rows] if is_time else None
        return Poses(path, arm, lambda row: table.where(rows[row]), sorted_by, times)

    def _check_reach(self, table: Table, positions: FloatArray) -> None:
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

    @property
    def _columns(self) -> dict[str, Sequence[str]]:
        """The columns to read, by the flag that names them."""
        return {
            "--position-columns": self.position_columns,
            "--rotation and --rotation-columns": self._rotation_names,
            "--gripper-column (none, if it has no gripper)": self._gripper_names,
            "--finger-columns": self.finger_columns,
            "--velocity-columns": self.velocity_columns,
            "--time-column": [self.time_column] if self.time_column else [],
        }

    def _table(self, path: Path) -> Table:
        try:
            return Table(path, [name for names in self._columns.values() for name in names])
        except MissingColumnsError as error:
            flags = [flag for flag, names in self._columns.items() if set(names) & set(error.missing)]
            raise ArmkitError(f"{error} Name yours with {', '.join(flags)}.") from None

    def _quaternions(self, table: Table) -> FloatArray:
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

    def _opening(self, table: Table) -> FloatArray:
        if not self._gripper_names:
            return np.ones(len(table))
        closed, opened = self.gripper_range or (0.0, 1.0)
        words = _GRIPPER_WORDS | {"open": opened, "closed": closed}
        return (table.numbers(self._gripper_names, words)[:, 0] - closed) / (opened - closed) + 0.0
