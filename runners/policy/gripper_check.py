"""Refusing a gripper reading that is on another scale than the demos'."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from armkit.helpers.errors import ObservationError
from armkit.helpers.observation import FINGER_TRAVEL, ObservationSpec, Reading, is_flag, read_arm

if TYPE_CHECKING:
    from armkit.runners.policy.demo_facts import DemoFacts


def check_gripper(
    observation: Reading, spec: ObservationSpec, demos: Sequence[DemoFacts], *, first: bool
) -> None:
    """A checkpoint with no facts of its demos is held to less."""
    arm = read_arm(observation, ("gripper_open",), ("gripper_joint_positions",))
    reading, middle = float(arm["gripper_open"]), spec.open_above
    if middle is None:
        is_either = min(abs(reading), abs(reading - 1)) < 0.02
        if not is_either and (any(each.grasps for each in demos) or not 0 < reading < 1):
            raise ObservationError(
                f"gripper_open is {reading:g}, and in the demos it was 1 or 0. Give True or False, or the "
                "same flag as there."
            )
    elif not is_flag(observation["gripper_open"]) and _is_other_unit(reading, middle, first):
        raise ObservationError(
            f"gripper_open is {reading:g}, and in the demos the gripper was open above {middle:.3g}. Give it "
            "in their unit, or as True or False."
        )
    if demos and spec.finger_range != () and (joints := arm.get("gripper_joint_positions")) is not None:
        widest = np.abs(spec.finger_range or FINGER_TRAVEL).max()
        if abs(joints).max() > 10 * widest + 0.1:
            raise ObservationError(
                f"gripper_joint_positions is {joints.round(3).tolist()}, and in the demos none was much over "
                f"{widest:.3g}. Give them in the demos' unit."
            )


def _is_other_unit(width: float, open_above: float, first: bool) -> bool:
    # Where the demos had millimetres, metres or a share would always read as closed.
    return abs(width) > max(10 * abs(open_above), 1) or (first and open_above > 5 and 0.02 < width < 1)
