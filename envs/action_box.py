"""The limits of a Gymnasium action space.

They are often a little inside the scene's bounds, which also hold the table, so an action is clipped to them.
Limits that leave no way to do the task are refused, since clipping would make that look like the policy's
fault.
"""

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from armkit.helpers.camera import FloatArray, shown
from armkit.helpers.errors import ArmkitError
from armkit.helpers.spaces import Action, Pose

_ROUNDING = 1e-5
_SLACK = 0.01
"""Metres by which a measured pose may lie outside the limits of the commanded ones."""
_PROJECTIONS = 200


class ActionBox:
    def __init__(self, space: Box, scene_bounds: FloatArray) -> None:
        self._space = space
        self._low = low = Action.of(space.low.astype(np.float64))
        self._high = high = Action.of(space.high.astype(np.float64))
        least, greatest = scene_bounds
        if (low.position > greatest).any() or (high.position < least).any():
            raise self.refusal(f"no position inside rlbench.scene_bounds, {scene_bounds.ravel().tolist()}")
        self.corners = np.clip(scene_bounds, low.position, high.position)
        """The least and greatest position that is within both the space and the scene's bounds."""
        shortest = np.linalg.norm(np.clip(0, low.quat_xyzw, high.quat_xyzw))
        longest = np.linalg.norm(np.maximum(-low.quat_xyzw, high.quat_xyzw))
        if not shortest - 1e-3 <= 1 <= longest + 1e-3:
            raise self.refusal("no unit quaternion")
        if low.opens or not high.opens:
            raise self.refusal("a gripper that cannot both open (above 0.5) and close")

    def clip(self, action: FloatArray) -> tuple[FloatArray, bool]:
        """The nearest action in the space, and whether that is a different pose."""
        clipped = np.clip(action, self._space.low, self._space.high)
        (position, quat), inside = Pose.of(action), Pose.of(clipped)
        moved = np.abs(inside.position - position).max()
        if np.abs(inside.quat_xyzw - quat).max() > _ROUNDING:
            # q and -q are one rotation, and a space may hold only one of them.
            quat = quat / np.linalg.norm(quat)
            turned = max(map(self._unit_quaternion_near, (quat, -quat)), key=lambda near: abs(near @ quat))
            if abs(np.linalg.norm(turned) - 1) > 1e-3:
                raise self.refusal(f"no unit quaternion near {shown(quat)}")
            inside.quat_xyzw[:] = turned
            moved = max(moved, min(np.abs(turned - quat).max(), np.abs(turned + quat).max()))
        return clipped.astype(self._space.dtype), bool(moved > _ROUNDING)

    def require(self, position: ArrayLike, what: str) -> None:
        """Refuse limits that keep the arm from a position. `what` says why it has to go there."""
        if np.abs(np.clip(position, self._low.position, self._high.position) - position).max() > _SLACK:
            raise self.refusal(f"no position near {shown(position)}, {what}")

    def _unit_quaternion_near(self, quat: FloatArray) -> FloatArray:
        """Clipping changes the length, and normalising may cross the limits, so the two are alternated."""
        for _ in range(_PROJECTIONS):
            quat = np.clip(quat / (np.linalg.norm(quat) or 1), self._low.quat_xyzw, self._high.quat_xyzw)
            if abs(np.linalg.norm(quat) - 1) < _ROUNDING:
                break
        return quat

    def refusal(self, holds: str) -> ArmkitError:
        low, high = shown(self._space.low), shown(self._space.high)
        return ArmkitError(
            f"The environment's action space, from {low} to {high}, "
            f"holds {holds}. An action is an absolute pose in metres, neither relative nor scaled: x y z, "
            "qx qy qz qw, gripper open. Make the environment take that, within limits that cover the task."
        )
