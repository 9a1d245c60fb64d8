"""A bag's `JointState` messages: the fingers, and with a URDF the arm's joints."""

import re
from collections.abc import Sequence

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.bags.bag import Bag, Message
from armkit.helpers.demos.importing.bags.series import Series
from armkit.helpers.errors import ArmkitError, listed, unknown_choice

_FINGER = re.compile(r"finger|gripper|knuckle|jaw|drive_joint", re.IGNORECASE)
_USUAL_TOPIC = "joint_states"
_MOST_LISTED = 40


class Joints:
    def __init__(self, wanted: FloatArray) -> None:
        """`wanted` has the times of the images."""
        self._wanted = wanted
        self._series: dict[str, dict[str, Series]] = {}
        """By joint, and then by topic."""

    def add(self, bag: Bag, message: Message) -> None:
        state = message.content
        time = bag.time(state.header, message.received)
        for name, position in zip(state.name, state.position.tolist(), strict=False):
            by_topic = self._series.setdefault(name, {})
            if message.topic not in by_topic:
                by_topic[message.topic] = Series(f"{name} in {message.topic}", 1, self._wanted)
            by_topic[message.topic].add(time, message.received, (position,))

    def series(self, joint: str) -> Series:
        if not self._series:
            raise ArmkitError(f"it has no JointState, so nothing gives {joint}. Record /joint_states.")
        if joint not in self._series:
            raise unknown_choice("joint", joint, self._series)
        by_topic = self._series[joint]
        topics = [topic for topic in by_topic if topic.strip("/") == _USUAL_TOPIC] or list(by_topic)
        if len(topics) > 1:
            raise ArmkitError(
                f"{joint} is in {' and '.join(topics)}. Name the topics with measured angles, with "
                "--joint-topics."
            )
        return by_topic[topics[0]]

    def fingers(self, arm: Sequence[str]) -> list[str]:
        """The joints of the one gripper, by their names."""
        names = [name for name in self._series if _FINGER.search(name) and name not in arm]
        # A driver may give NaN for a joint that only mimics another.
        names = [name for name in names if np.isfinite(self.series(name).values).all()] or names
        if not names:
            there = f"no joint is named like a finger: {listed(list(self._series), _MOST_LISTED)}"
            raise ArmkitError(
                f"{there if self._series else 'it has no JointState for the fingers'}. Name the gripper's "
                "joint with --gripper-joint, or give --gripper-joint none for a tool that has no gripper."
            )
        readings = np.array([self.series(name).number_at(self._wanted) for name in names])
        moving = readings[np.ptp(readings, axis=1) > 0.2 * np.ptp(readings, axis=1).max()]
        if len(moving) > 1 and abs(np.corrcoef(moving)).min() < 0.8:
            raise ArmkitError(
                f"{listed(names, _MOST_LISTED)} do not move together, as one gripper's fingers would. Name "
                "the gripper's joint with --gripper-joint."
            )
        return names
