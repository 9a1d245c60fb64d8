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

_ROUNDING = 1e-5
_SLACK = 0.01
"""Metres by which a measured pose may lie outside the limits of the commanded ones."""
_PROJECTIONS = 200


class ActionBox:
    def __init__(self, space: Box, scene_bounds: FloatArray) -> None:
        self._space = space
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        if (low[:3] > scene_bounds[1]).any() or (high[:3] < scene_bounds[0]).any():
            raise self.refusal(f"no position inside rlbench.scene_bounds, {scene_bounds.ravel().tolist()}")
        self.corners = np.clip(scene_bounds, low[:3], high[:3])
        """The least and greatest position that is within both."""
        shortest = np.linalg.norm(np.clip(0, low[3:7], high[3:7]))
        longest = np.linalg.norm(np.maximum(-low[3:7], high[3:7]))
        if not shortest - 1e-3 <= 1 <= longest + 1e-3:
            raise self.refusal("no unit quaternion")
        if not low[7] <= 0.5 < high[7]:
            raise self.refusal("a gripper that cannot both open (above 0.5) and close")

    def clip(self, action: FloatArray) -> tuple[FloatArray, bool]:
        """A member of the space, and whether it names another pose than the action does."""
        space, quat = self._space, action[3:7]
        inside = np.clip(action, space.low, space.high)
        moved = np.abs(inside - action)[:3].max()
        if np.abs(inside[3:7] - quat).max() > _ROUNDING:
            # q and -q are one rotation, and a space may hold only one of them.
            quat = quat / np.linalg.norm(quat)
            turned = max(map(self._unit_quaternion_near, (quat, -quat)), key=lambda near: abs(near @ quat))
            if abs(np.linalg.norm(turned) - 1) > 1e-3:
                raise self.refusal(f"no unit quaternion near {shown(quat)}")
            inside[3:7] = turned
            moved = max(moved, min(np.abs(turned - quat).max(), np.abs(turned + quat).max()))
        return inside.astype(space.dtype), bool(moved > _ROUNDING)

    def require(self, position: ArrayLike, what: str) -> None:
        """Refuse limits that keep the arm from a position. `what` says why it has to go there."""
        if np.abs(np.clip(position, self._space.low[:3], self._space.high[:3]) - position).max() > _SLACK:
            raise self.refusal(f"no position near {shown(position)}, {what}")

    def _unit_quaternion_near(self, quat: FloatArray) -> FloatArray:
        """Clipping changes the length and scaling leaves the limits, so the two take turns."""
        for _ in range(_PROJECTIONS):
            quat = np.clip(quat / (np.linalg.norm(quat) or 1), self._space.low[3:7], self._space.high[3:7])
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
