"""The tool's poses from joint angles, by a URDF."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.columns import Columns
from armkit.helpers.demos.importing.flags import Flags
from armkit.helpers.errors import ArmkitError, listed, require_extra, unknown_choice
from armkit.helpers.files import read_limited
from armkit.helpers.observation import Observation
from armkit.helpers.rotations import matrix_pose

MAX_URDF_BYTES = 16 * 2**20
_BEYOND_LIMITS = 0.2
"""The fraction of its range by which a joint may pass a limit, since limits in a URDF are often cautious."""
_MOST_TURNS = 4 * np.pi
"""Radians, for a joint that has no limits."""


class Chain:
    """The joints from a base link to a tool link."""

    def __init__(self, urdf: Path, tool: str | None, base: str | None) -> None:
        require_extra("urdf", "pytransform3d", "--urdf")
        by_child = {joint.child: joint for joint in _read_joints(urdf)}
        parents = {joint.parent for joint in by_child.values()}
        ends = sorted(by_child.keys() - parents)
        if tool is None and len(ends) != 1:
            raise ArmkitError(
                f"{urdf} ends in {listed(ends, 20)}. Name the link between the fingertips with --tool-link."
            )
        self.urdf, self.tool = urdf, tool or ends[0]
        for flag, link in (("--tool-link", tool), ("--base-link", base)):
            if link is not None and link not in {*by_child, *parents}:
                raise ArmkitError(f"{flag}, in {urdf}: {unknown_choice('link', link, {*by_child, *parents})}")
        to_tool = _from_root(by_child, self.tool)
        self.base = base or (to_tool[0].parent if to_tool else self.tool)
        to_base = _from_root(by_child, self.base)
        if to_tool and to_tool[0].parent != (to_base[0].parent if to_base else self.base):
            raise ArmkitError(
                f"In {urdf}, no fixed or driven joints lead from {self.base} to {self.tool}. Check "
                "--base-link."
            )
        self._joints = [joint for joint in to_tool if joint not in to_base]
        self._to_base = np.eye(4)
        """For a base that is on a side branch, as a UR arm's is."""
        for joint in (joint for joint in to_base if joint not in to_tool):
            if joint.joint_type != "fixed":
                raise ArmkitError(
                    f"--base-link {base} moves with {joint.joint_name}. Name one that is fixed."
                )
            self._to_base = self._to_base @ joint.child2parent
        self._moving = [joint for joint in self._joints if joint.joint_type != "fixed"]
        if not self._moving:
            raise ArmkitError(f"In {urdf}, no joint moves {self.tool}. Check --tool-link and --base-link.")
        self.names = [joint.joint_name for joint in self._moving]
        self.is_angle = np.array([joint.joint_type != "prismatic" for joint in self._moving])

    def poses(self, values: FloatArray) -> FloatArray:
        """The tool's poses (N, 7) in the base link, from radians and metres (N, joints)."""
        from pytransform3d.trajectories import transforms_from_exponential_coordinates

        matrices, columns = np.linalg.inv(self._to_base), iter(values.T)
        for joint in self._joints:
            matrices = matrices @ joint.child2parent
            if joint.joint_type != "fixed":
                axis = joint.joint_axis / np.linalg.norm(joint.joint_axis)
                screw = np.r_[0, 0, 0, axis] if joint.joint_type == "prismatic" else np.r_[axis, 0, 0, 0]
                matrices = matrices @ transforms_from_exponential_coordinates(np.outer(next(columns), screw))
        return matrix_pose(matrices)

    def check_limits(self, values: FloatArray, where: Callable[[int], str], fix: str) -> None:
        for joint, column in zip(self._moving, values.T, strict=True):
            low, high = joint.limits
            if joint.joint_type == "continuous" or not 0 < high - low < np.inf:
                low, high = -_MOST_TURNS, _MOST_TURNS
            beyond = np.maximum(low - column, column - high)
            if beyond.max() > _BEYOND_LIMITS * (high - low):
                row = int(beyond.argmax())
                raise ArmkitError(
                    f"{where(row)}: {joint.joint_name} would be at {column[row]:.4g}, and {self.urdf.name} "
                    f"lets it go from {low:.3g} to {high:.3g}. {fix}"
                )


@dataclass(frozen=True)
class JointColumns:
    """A `ColumnFormat` for joint angles in place of a pose."""

    chain: Chain
    names: Sequence[str]
    angle_unit: str

    @property
    def columns(self) -> dict[str, Sequence[str]]:
        return {"--joint-columns": self.names}

    def describe(self) -> list[str]:
        chain = self.chain
        return [
            f"Poses: {chain.tool} (--tool-link) in {chain.base} (--base-link), by {chain.urdf.name}",
            f"Joints: {', '.join(self.names)} (--joint-columns), in {self.angle_unit} (--angle-unit)",
        ]

    def read(self, table: Columns) -> Observation:
        values = table.numbers(self.names)
        if self.angle_unit == "deg":
            if 0 < abs(values[:, self.chain.is_angle]).max(initial=0) < 2 * np.pi:
                raise ArmkitError(f"{table.path} has no angle above 6.3 degrees. Use --angle-unit rad.")
            values = np.where(self.chain.is_angle, np.radians(values), values)
        fix = "Check --angle-unit, and that --joint-columns go from the base to the tool."
        self.chain.check_limits(values, table.where, fix)
        return {"gripper_pose": self.chain.poses(values), "joint_positions": values}


def joint_columns(flags: Flags, usual: Callable[[Chain], Sequence[str]] | None = None) -> JointColumns | None:
    """None without `--urdf`. `usual` gives the default columns, which are otherwise the joints' names."""
    if not (urdf := flags.take("urdf")):
        return None
    chain = Chain(urdf, flags.take("tool_link"), flags.take("base_link"))
    names = flags.take("joint_columns") or (usual(chain) if usual else chain.names)
    if len(names) != len(chain.names):
        raise ArmkitError(
            f"{len(chain.names)} joints move {chain.tool}: {', '.join(chain.names)}. Give a column for each, "
            f"in that order, with --joint-columns; not {len(names)}."
        )
    return JointColumns(chain, names, flags.take("angle_unit") or "rad")


def _read_joints(urdf: Path) -> list[Any]:
    from pytransform3d.urdf import UrdfException, parse_urdf

    if not urdf.is_file():
        raise ArmkitError(f"{urdf} is missing. Name the robot's URDF with --urdf.")
    data = read_limited(urdf, MAX_URDF_BYTES)
    try:
        # pytransform3d mends XML that is cut short, which would lose joints.
        robot = ElementTree.fromstring(data.decode(json.detect_encoding(data), errors="replace").strip())
        if any("xacro" in element.tag or "${" in str(element.attrib) for element in robot.iter()):
            raise ArmkitError(f"{urdf} is a xacro file. Expand it first: xacro {urdf.name} > robot.urdf")
        for link in robot.iterfind("{*}link"):
            del link[:]  # Shapes and masses are not needed, so their faults do no harm.
        # A link that floats or slides on a plane becomes a root, as a robot's base is.
        usable = (
            joint for joint in robot.iterfind("{*}joint") if joint.get("type") not in ("floating", "planar")
        )
        robot[:] = [*robot.iterfind("{*}link"), *usable]
        joints: list[Any] = parse_urdf(ElementTree.tostring(robot, encoding="unicode"), strict_check=False)[2]
    except (ElementTree.ParseError, UrdfException, ValueError) as error:
        raise ArmkitError(
            f"{urdf} cannot be read as a URDF ({error}). Fix that, or export it again."
        ) from None
    for joint in joints:
        if np.shape(joint.joint_axis) != (3,) or not np.linalg.norm(joint.joint_axis) > 0:
            raise ArmkitError(f"In {urdf}, the axis of {joint.joint_name} must be 3 numbers, not all 0.")
    if not joints:
        raise ArmkitError(f"{urdf} has no joints. Name the robot's URDF with --urdf.")
    return joints


def _from_root(by_child: dict[str, Any], link: str) -> list[Any]:
    joints: list[Any] = []
    while link in by_child:
        if by_child[link] in joints:
            raise ArmkitError(f"The URDF's joints make a loop at {link}. Remove one of them.")
        joints.insert(0, by_child[link])
        link = by_child[link].parent
    return joints
