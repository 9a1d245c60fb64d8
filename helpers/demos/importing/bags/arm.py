"""The arm in one bag: its poses from /tf or from joint angles, and its gripper."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.bags.contents import Contents
from armkit.helpers.demos.importing.bags.series import Series
from armkit.helpers.demos.importing.columns import GripperColumns, NamedColumns
from armkit.helpers.demos.importing.flags import Flags
from armkit.helpers.demos.importing.kinematics import joint_columns
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import Observation
from armkit.helpers.rotations import matrix_pose, pose_matrix


class BagArm:
    """What is not given is found in the first bag, and then holds for all."""

    def __init__(self, flags: Flags, first: Contents) -> None:
        if "velocity_columns" in flags:
            raise ArmkitError("--velocity-columns would not be used with ROS bags. Leave that out.")
        self._joints = joint_columns(flags)
        if self._joints:
            self.tool, self.base = self._joints.chain.tool, self._joints.chain.base
        else:
            tree, tool, base = first.tree, flags.take("tool_link"), flags.take("base_link")
            self.tool = tree.check_frame(tool, "--tool-link") if tool else tree.tool(first.frame_ids.values())
            self.base = tree.check_frame(base, "--base-link") if base else tree.root_of(self.tool)
        self._gripper = flags.group(GripperColumns)
        if "gripper_column" not in flags:
            fingers = first.joints.fingers(self._joints.names if self._joints else ())
            # One of two fingers may read below 0, where more is then narrower.
            leading = max(fingers, key=lambda name: np.sign(first.joints.series(name).values.mean()))
            measured = self._gripper.finger_columns or fingers
            self._gripper = replace(self._gripper, gripper_column=leading, finger_columns=measured)

    def describe(self) -> list[str]:
        poses = [f"Poses: {self.tool} (--tool-link) in {self.base} (--base-link), from /tf"]
        return [*(self._joints.describe() if self._joints else poses), *self._gripper.describe()]

    def fingers(self, contents: Contents) -> list[Series]:
        return [contents.joints.series(name) for names in self._gripper.columns.values() for name in names]

    def measured(self, contents: Contents) -> list[Series]:
        """What the poses are computed from."""
        if self._joints:
            return list(map(contents.joints.series, self._joints.names))
        if not contents.tree.connects(self.tool, self.base):
            raise ArmkitError(
                f"/tf does not lead from {self.base} to {self.tool}. Record /tf and /tf_static."
            )
        if not (edges := contents.tree.moving_between(self.tool, self.base)):
            raise ArmkitError(
                f"{self.tool} never moves in {self.base}, as when /tf stops before the arm starts. Record "
                "it again, or check --tool-link and --base-link."
            )
        return edges

    def at(self, path: Path, contents: Contents, times: FloatArray) -> Observation:
        angles = np.compress(self._joints.chain.is_angle, self._joints.names).tolist() if self._joints else ()
        table = NamedColumns(
            path,
            len(times),
            lambda name: contents.joints.series(name).number_at(times, is_angle=name in angles),
        )
        if self._joints:
            return self._joints.read(table) | self._gripper.read(table)
        poses = matrix_pose(contents.tree.lookup(self.tool, self.base, times))
        return {"gripper_pose": poses} | self._gripper.read(table)

    def anchor_of(self, contents: Contents, frame: str) -> str | None:
        """The base or the tool, whichever /tf connects a camera's frame to."""
        return next((each for each in (self.base, self.tool) if contents.tree.connects(frame, each)), None)

    def locate(
        self, contents: Contents, frame: str, times: FloatArray, poses: FloatArray
    ) -> FloatArray | None:
        """A frame's pose (N, 4, 4) in the base, if /tf gives it. `poses` are the tool's."""
        if (anchor := self.anchor_of(contents, frame)) is None:
            return None
        relative = contents.tree.lookup(frame, anchor, times)
        return relative if anchor == self.base else pose_matrix(poses) @ relative
