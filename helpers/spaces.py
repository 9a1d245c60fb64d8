"""A pose, an action and an arm's state: the one place that says which number is which.

Networks, replay and environments pass these as flat vectors, of NumPy or torch and with any leading axes.
`of` splits a vector into named parts, which are views, so writing to one writes to the vector. The parts are
in the vector's order, so `np.concatenate(parts, -1)` or `torch.cat(parts, -1)` joins them again.

With two arms, a vector is the right arm's numbers and then the left's. `by_arm` gives it an axis of arms,
which every part then has too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from armkit.helpers.errors import ArmkitError

Array = Any
"""A NumPy array or a torch tensor, which this module does not import."""

POSE_SIZE = 7
ACTION_SIZE = POSE_SIZE + 1
"""For each arm."""


class Pose(NamedTuple):
    position: Array
    """(..., 3) in world metres."""
    quat_xyzw: Array
    """(..., 4)."""

    @classmethod
    def of(cls, vector: Array) -> "Pose":
        """From a pose (..., 7), or from an action (..., 8), which begins with one."""
        vector = _sliceable(vector)
        return cls(vector[..., :3], vector[..., 3:POSE_SIZE])

    @classmethod
    def from_wxyz(cls, position: Array, quat_wxyz: Array) -> "Pose":
        """From a quaternion in MuJoCo's order."""
        return cls(position, quat_wxyz[..., [1, 2, 3, 0]])

    @property
    def quat_wxyz(self) -> Array:
        """A copy of the quaternion in MuJoCo's order."""
        return self.quat_xyzw[..., [3, 0, 1, 2]]


class Action(NamedTuple):
    """Where the gripper goes next, and whether it then opens."""

    position: Array
    quat_xyzw: Array
    gripper: Array
    """(..., 1): above 0.5 opens."""

    @classmethod
    def of(cls, vector: Array) -> "Action":
        vector = _sliceable(vector)
        if vector.shape[-1] != ACTION_SIZE:
            raise ArmkitError(f"One arm's action is {ACTION_SIZE} numbers, not {vector.shape[-1]}.")
        return cls(vector[..., :3], vector[..., 3:POSE_SIZE], vector[..., POSE_SIZE:])

    @property
    def opens(self) -> Array:
        """(...,) booleans."""
        return self.gripper[..., 0] > 0.5


class ArmState(NamedTuple):
    """`low_dim_state`. Without `include_pose`, `position` and `quat_xyzw` have no numbers."""

    gripper: Array
    """(..., 1): 1 is open."""
    position: Array
    quat_xyzw: Array
    fingers: Array
    """(..., 2) in metres, as a Panda's."""
    time: Array
    """(..., 1): from 1 at an episode's first step down to -1 at its last."""

    @classmethod
    def of(cls, vector: Array) -> "ArmState":
        pose = Pose.of(vector[..., 1:-3])
        return cls(vector[..., :1], pose.position, pose.quat_xyzw, vector[..., -3:-1], vector[..., -1:])

    @staticmethod
    def size(include_pose: bool) -> int:
        return 4 + POSE_SIZE if include_pose else 4

    @property
    def is_open(self) -> Array:
        """(...,) booleans."""
        return self.gripper[..., 0] > 0.5


def pose_in(action: Array) -> Array:
    """An action's pose as one vector (..., 7), like an observation's `gripper_pose`."""
    return _sliceable(action)[..., :POSE_SIZE]


def xyz_in(action: Sequence[float]) -> Sequence[float]:
    """The position of an action that is plain numbers, and as such. Compiled code takes them as constants."""
    return action[:3]


def by_arm(vector: Array, arms: int) -> Array:
    """(..., arms * n) as (..., arms, n)."""
    return vector.reshape(*vector.shape[:-1], arms, -1)


def _sliceable(vector: Array) -> Array:
    """Specs and results hold their vectors as tuples and lists."""
    return np.asarray(vector) if isinstance(vector, (tuple, list)) else vector
