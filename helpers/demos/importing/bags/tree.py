"""A bag's tree of frames, from /tf and /tf_static."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.bags.bag import Bag, Message, frame_name
from armkit.helpers.demos.importing.bags.series import Series
from armkit.helpers.errors import ArmkitError, listed, unknown_choice
from armkit.helpers.spaces import POSE_SIZE

MAX_TF_FRAMES = 10_000
_TOOL = re.compile(
    r"(^|[_/])(tcp|tool\d*|ee|eef|end_?effector|grasp\w*|gripper_frame|pinch)($|_)", re.IGNORECASE
)
_HAND = re.compile(r"(^|[_/])(hand|gripper)(_link)?$", re.IGNORECASE)
_NOT_MEASURED = re.compile(r"target|goal|desired|command|cmd|marker|camera|pose", re.IGNORECASE)
_MOST_LISTED = 40


class Tree:
    def __init__(self, wanted: FloatArray) -> None:
        """`wanted` has the times of the images."""
        self._wanted = wanted
        self._parents: dict[str, str] = {}
        self._edges: dict[str, Series] = {}
        """Each frame's pose in its parent."""
        self._contested: dict[str, str] = {}
        """For a frame that is given two parents, the second."""

    def add(self, bag: Bag, message: Message) -> None:
        is_static = message.topic.endswith("tf_static")
        for each in message.content.transforms:
            parent, child = frame_name(each.header.frame_id), frame_name(each.child_frame_id)
            if child not in self._edges:
                if len(self._edges) == MAX_TF_FRAMES:
                    raise ArmkitError(
                        f"{message.topic} has over {MAX_TF_FRAMES:,} frames. Record only the robot's."
                    )
                self._parents[child] = parent
                self._edges[child] = Series(
                    f"{message.topic} from {parent} to {child}", POSE_SIZE, self._wanted
                )
            elif self._parents[child] != parent:
                self._contested[child] = parent
                continue
            # A static transform holds at all times, and a later one replaces it.
            time = 0.0 if is_static else bag.time(each.header, message.received)
            self._edges[child].add(time, message.received, _numbers(each.transform))

    @property
    def frames(self) -> set[str]:
        return {*self._parents, *self._parents.values()}

    def check_frame(self, frame: str, flag: str) -> str:
        if frame_name(frame) not in self.frames:
            raise ArmkitError(f"{flag}: {unknown_choice('frame in /tf', frame, self.frames)}")
        return frame_name(frame)

    def root_of(self, frame: str) -> str:
        return self._lineage(frame)[-1]

    def connects(self, one: str, other: str) -> bool:
        return self.root_of(one) == self.root_of(other)

    def moving_between(self, one: str, other: str) -> list[Series]:
        """The transforms on the way that change. A constant one holds however rarely it is published."""
        edges = (self._edges[frame] for frames in self._ways(one, other) for frame in frames)
        return [edge for edge in edges if not edge.is_constant]

    def lookup(self, frame: str, base: str, times: FloatArray) -> FloatArray:
        """The frame's pose (N, 4, 4) in the base."""
        up, down = (self._product(frames, times) for frames in self._ways(frame, base))
        return np.linalg.inv(down) @ up

    def tool(self, cameras: Collection[str]) -> str:
        """The one moving frame that can be the tool, or else the one that is named as a tool or a hand is."""
        moving = sorted(
            frame
            for frame in self._parents
            if frame not in cameras
            and any(not self._edges[each].is_constant for each in self._lineage(frame, check=False)[:-1])
        )
        if not moving:
            raise ArmkitError(
                "nothing moves in /tf, so it has no poses of the gripper. Record /tf and /tf_static, or give "
                "--urdf and --tool-link to use the joint angles."
            )
        tools, hands = (
            [frame for frame in moving if kind.search(frame) and not _NOT_MEASURED.search(frame)]
            for kind in (_TOOL, _HAND)
        )
        # A tool's frame is preferred to that of the hand that it is fixed to.
        named = tools + [
            hand
            for hand in hands
            if hand not in tools and not any(self._is_rigid(hand, tool) for tool in tools)
        ]
        if len(choices := named or moving) > 1:
            raise ArmkitError(
                "several frames may be the gripper's: "
                f"{listed([*named, *(each for each in moving if each not in named)], _MOST_LISTED)}. Name "
                "the one between the fingertips with --tool-link."
            )
        return choices[0]

    def _is_rigid(self, one: str, other: str) -> bool:
        return self.connects(one, other) and not self.moving_between(one, other)

    def _lineage(self, frame: str, *, check: bool = True) -> list[str]:
        """The frame and its ancestors."""
        frames = [frame]
        while (parent := self._parents.get(frames[-1])) is not None:
            if check and (other := self._contested.get(frames[-1])):
                raise ArmkitError(
                    f"/tf gives {frames[-1]} two parents, {parent} and {other}. Publish only one."
                )
            if parent in frames:
                raise ArmkitError(f"/tf has a loop at {parent}. Publish one of its transforms no more.")
            frames.append(parent)
        return frames

    def _ways(self, one: str, other: str) -> tuple[list[str], list[str]]:
        """From each frame up to just below the nearest ancestor that they share."""
        first, second = self._lineage(one), self._lineage(other)
        return [each for each in first if each not in second], [each for each in second if each not in first]

    def _product(self, frames: list[str], times: FloatArray) -> FloatArray:
        matrices = np.broadcast_to(np.eye(4), (len(times), 4, 4))
        for frame in frames:
            matrices = self._edges[frame].transform_at(times) @ matrices
        return matrices


def _numbers(transform: Any) -> tuple[float, ...]:
    shift, turn = transform.translation, transform.rotation
    return shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w
