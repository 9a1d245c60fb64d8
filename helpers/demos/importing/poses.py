"""An episode's CSV of gripper poses, in whatever units, rotation and order of rows it was saved."""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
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


@dataclass(frozen=True)
class RowOrder:
    rows: NDArray[np.intp]
    column: str | None = None
    """The column that gave the order. None if the rows stay in the file's order."""
    times: FloatArray | None = None
    """Sorted, in the file's own unit."""

    @property
    def time_unit(self) -> str | None:
        """As the column's name states it."""
        if not (named := _TIME.fullmatch((self.column or "").lower())) or not named[1]:
            return None
        return "s" if named[1].startswith("s") else named[1]


def _row_order(table: Table, time_column: str | None, others: Collection[str]) -> RowOrder:
    """Sorts only by a column that is named as a time or a frame number: any other may count down, or rank.

    `others` are the columns that are read as something else.
    """
    taken = {name.lower() for name in others}
    texts = table.texts()
    columns = {name: cells for name, cells in texts if name and name not in taken}
    numeric = (
        name
        for name, cells in columns.items()
        if _TIME.fullmatch(name) and any(map(_NUMBER.fullmatch, cells))
    )
    if time_column and (dates := _dates(columns.get(time_column.lower(), []))):
        return _sorted_by(time_column, dates)
    if clock := time_column or next(numeric, None):
        times = table.numbers([clock])[:, 0]
        return RowOrder(np.argsort(times, kind="stable"), clock, np.sort(times))
    for pattern in _COUNTERS:
        for name, cells in columns.items():
            if pattern.fullmatch(name) and (counts := _counts(cells)):
                return _sorted_by(name, counts)
    for name, cells in columns.items():
        if _DATE.fullmatch(name) and (dates := _dates(cells)):
            return _sorted_by(name, dates)
    # pandas writes its index first, with no name.
    first, cells = texts[0]
    if not first and (counts := _counts(cells)) and max(counts) - min(counts) == len(counts) - 1:
        return _sorted_by("the unnamed index", counts)
    return RowOrder(np.arange(len(table)))


def _sorted_by(column: str, values: list[float]) -> RowOrder:
    return RowOrder(np.argsort(values, kind="stable"), column)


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
    order: RowOrder
    where: Callable[[int], str]
    """The file and line of a row."""

    def __len__(self) -> int:
        return len(self.order.rows)


@dataclass(frozen=True, kw_only=True)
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
        if self.rotation is None and self.rotation_columns:
            raise ArmkitError("Say what --rotation-columns hold: --rotation xyzw, wxyz, rotvec or euler-xyz.")
        axes = self._kind.removeprefix("euler-")
        is_euler = (
            axes != self._kind and re.fullmatch(r"[xyz]{3}|[XYZ]{3}", axes) and axes[0] != axes[1] != axes[2]
        )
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
        self._check_rotation_names()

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
        order = _row_order(table, self.time_column, read)
        arm = {name: column[order.rows] for name, column in arm.items()}
        return Poses(path, arm, order, lambda row: table.where(order.rows[row]))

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
    def _kind(self) -> str:
        return self.rotation or "xyzw"

    @property
    def _is_quaternion(self) -> bool:
        return self._kind in ("xyzw", "wxyz")

    @property
    def _rotation_names(self) -> Sequence[str]:
        if self.rotation_columns:
            return self.rotation_columns
        if self._is_quaternion:
            return [f"q{axis}" for axis in self._kind]
        axes = self._kind.removeprefix("euler-").lower()
        return [_ANGLES[axis] for axis in axes] if sorted(axes) == ["x", "y", "z"] else ["rx", "ry", "rz"]

    @property
    def _gripper_names(self) -> list[str]:
        return [] if self.gripper_column.lower() == "none" else [self.gripper_column]

    def _check_rotation_names(self) -> None:
        named = {angle: axis for axis, angle in _ANGLES.items()}
        letters = "".join(named.get(name.lower(), name[-1:].lower()) for name in self._rotation_names)
        axes = "xyz" if self._kind == "rotvec" else self._kind.removeprefix("euler-").lower()
        if sorted(letters) == sorted(axes) and letters != axes:
            raise ArmkitError(
                f"--rotation-columns {' '.join(self._rotation_names)} are not in the order of --rotation "
                f"{self._kind}."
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
        return Rotation.from_euler(self._kind.removeprefix("euler-"), values, degrees=degrees).as_quat()

    def _opening(self, table: Table) -> FloatArray:
        if not self._gripper_names:
            return np.ones(len(table))
        closed, opened = self.gripper_range or (0.0, 1.0)
        words = _GRIPPER_WORDS | {"open": opened, "closed": closed}
        return (table.numbers(self._gripper_names, words)[:, 0] - closed) / (opened - closed) + 0.0
