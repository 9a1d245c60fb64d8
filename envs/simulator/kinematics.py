"""Forward and inverse kinematics of the arm, by damped least squares."""

import mujoco
import numpy as np

from armkit.envs.simulator.world import ARM
from armkit.helpers.camera import FloatArray

_DAMPING = 1e-4 * np.eye(6)
_LARGEST_STEP = 0.5
_LIMIT_MARGIN = 0.01


class Kinematics:
    """Works on a state of its own, so it never disturbs the simulation."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._data = mujoco.MjData(model)
        self._tool = self._data.body("tool")
        self._jacobian = np.zeros((6, model.nv))
        self._low = model.jnt_range[ARM, 0] + _LIMIT_MARGIN
        self._high = model.jnt_range[ARM, 1] - _LIMIT_MARGIN

    def forward(self, joints: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The tool's position and quaternion (wxyz)."""
        self._data.qpos[ARM] = joints
        mujoco.mj_kinematics(self._model, self._data)
        return self._tool.xpos.copy(), self._tool.xquat.copy()

    def inverse(
        self, position: FloatArray, quat_wxyz: FloatArray, start: FloatArray, *, tolerance: float, tries: int
    ) -> FloatArray | None:
        """Joints near `start` and within their limits that give the pose, or None after `tries` iterations.

        `tolerance` bounds the length of the error, whose parts are in metres and radians.
        """
        joints = start
        for _ in range(tries):
            here, facing = self.forward(joints)
            error = np.concatenate([position - here, turn_between(facing, quat_wxyz)])
            if error @ error < tolerance**2:
                return joints
            joints = self._improve(joints, error)
        return None

    def _improve(self, joints: FloatArray, error: FloatArray) -> FloatArray:
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_jacBody(self._model, self._data, self._jacobian[:3], self._jacobian[3:], self._tool.id)
        jacobian = self._jacobian[:, ARM]
        step = _least_squares(jacobian, error)
        stuck = np.where(step < 0, joints <= self._low, joints >= self._high)
        if stuck.any():
            step = _least_squares(jacobian * ~stuck, error)
        step *= _LARGEST_STEP / max(np.abs(step).max(), _LARGEST_STEP)
        return np.minimum(np.maximum(joints + step, self._low), self._high)


def turn_between(start_wxyz: FloatArray, end_wxyz: FloatArray) -> FloatArray:
    """The shortest rotation from one orientation to another, as a rotation vector in the world frame."""
    local, world = np.empty(3), np.empty(3)
    mujoco.mju_subQuat(local, end_wxyz, start_wxyz)
    mujoco.mju_rotVecQuat(world, local, start_wxyz)
    return world


def _least_squares(jacobian: FloatArray, error: FloatArray) -> FloatArray:
    # At this size numpy's solver spends most of its time checking its arguments.
    factor, solution = jacobian @ jacobian.T + _DAMPING, np.empty(6)
    mujoco.mju_cholFactor(factor, 0.0)
    mujoco.mju_cholSolve(solution, factor, error)
    return solution @ jacobian
