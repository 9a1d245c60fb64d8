"""What every simulator checks of an action before it plans a path."""

import numpy as np

from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ACTION_SIZE


def checked_action(action: FloatArray) -> FloatArray:
    """A wrong shape is the caller's mistake, and not an invalid action of the policy."""
    action = np.asarray(action, dtype=np.float64)
    if action.shape != (ACTION_SIZE,):
        raise ArmkitError(
            f"An action is x y z, qx qy qz qw, gripper open: shape ({ACTION_SIZE},), not {action.shape}."
        )
    return action


def unit_pose(action: FloatArray, workspace: FloatArray) -> FloatArray | None:
    """Position and unit quaternion; None if the action names no pose between the workspace's two corners."""
    position, quaternion = action[:3], action[3:7]
    low, high = workspace
    if not np.isfinite(action).all() or np.any(position < low) or np.any(position > high):
        return None
    length = np.hypot.reduce(quaternion)
    return None if length < 1e-6 else np.concatenate([position, quaternion / length])
