"""The arm's kinematics, by damped least squares, and paths to a goal pose as joint set points."""

import math

import mujoco
import numpy as np

from armkit.envs.simulator.scene import BASE, HOME, JOINT_SPEED_LIMITS
from armkit.envs.simulator.world import ARM, CONTROL_PERIOD
from armkit.helpers.camera import FloatArray
from armkit.helpers.spaces import Pose

_DAMPING = 1e-4 * np.eye(6)
_LARGEST_STEP = 0.5
_LIMIT_MARGIN = 0.01
_SWIVEL = 2
"""The joint that swings the elbow sideways."""
TOOL_SPEED = 0.8
"""Metres a second, at most, along a straight line."""
_KNOT_DISTANCE = 0.05
_KNOT_ANGLE = 0.25
_KNOT_TOLERANCE = 3e-3
_GOAL_TOLERANCE = 2e-4
_LARGEST_JOINT_JUMP = 0.8
"""More than this between two knots means that the line runs through a singularity."""
_RAMP_PERIODS = 4
_POSTURES = np.array(
    [
        [0.0, 0.2, 0.0, -2.0, 0.0, 2.2, 0.8],
        [0.0, 0.2, 0.0, -2.0, 0.0, 2.2, -1.8],
        [0.5, 0.5, -0.5, -1.8, 1.6, 1.6, 0.0],
        [-0.5, 0.5, 0.5, -1.8, -1.6, 1.6, 0.0],
        [0.0, -0.5, 0.0, -2.2, 0.0, 3.2, 2.0],
        [0.0, -0.5, 0.0, -2.2, 0.0, 3.2, -1.5],
    ]
)
"""Where the search for a goal's joints begins, once turned towards the goal."""


class Kinematics:
    """Works on a state of its own, so it never disturbs the simulation."""

    def __init__(self, model: mujoco.MjModel, *, locks_elbow: bool = False) -> None:
        """With seven free joints, the elbow drifts a little each time the tool returns to a pose."""
        self._model = model
        self._data = mujoco.MjData(model)
        self._tool = self._data.body("tool")
        self._jacobian = np.zeros((6, model.nv))
        self._low = model.jnt_range[ARM, 0] + _LIMIT_MARGIN
        self._high = model.jnt_range[ARM, 1] - _LIMIT_MARGIN
        if locks_elbow:
            self._low[_SWIVEL] = self._high[_SWIVEL] = HOME[_SWIVEL]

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
    # At this size NumPy's solver spends most of its time checking its arguments.
    factor, solution = jacobian @ jacobian.T + _DAMPING, np.empty(6)
    mujoco.mju_cholFactor(factor, 0.0)
    mujoco.mju_cholSolve(solution, factor, error)
    return solution @ jacobian


def plan(kinematics: Kinematics, start: FloatArray, pose: FloatArray, *, speed: float) -> FloatArray | None:
    """Set points (n, 7) from the joints `start` to a pose or an action's, or None if that is out of reach.

    The tool goes straight if it can, else the joints do. Obstacles are not avoided. `speed` is a fraction of
    the arm's limits.
    """
    position, quat_wxyz = Pose.of(pose).position, Pose.of(pose).quat_wxyz
    if (knots := _straight_line(kinematics, start, position, quat_wxyz)) is not None:
        distance = float(np.linalg.norm(position - kinematics.forward(start)[0]))
        return _schedule(knots, distance / TOOL_SPEED, speed)
    heading = np.zeros(len(start))
    heading[0] = math.atan2(position[1] - BASE[1], position[0] - BASE[0])
    for posture in (start, *(_POSTURES + heading)):
        goal = kinematics.inverse(position, quat_wxyz, posture, tolerance=_GOAL_TOLERANCE, tries=30)
        if goal is not None:
            return _schedule(np.stack([start, goal]), 0.0, speed)
    return None


def _straight_line(
    kinematics: Kinematics, start: FloatArray, position: FloatArray, quat_wxyz: FloatArray
) -> FloatArray | None:
    origin, facing = kinematics.forward(start)
    shift, turn = position - origin, np.empty(3)
    mujoco.mju_subQuat(turn, quat_wxyz, facing)
    count = int(max(np.linalg.norm(shift) / _KNOT_DISTANCE, np.linalg.norm(turn) / _KNOT_ANGLE)) + 1
    knots = [start]
    for index in range(1, count + 1):
        mujoco.mju_quatIntegrate(facing, turn, 1 / count)
        tolerance = _GOAL_TOLERANCE if index == count else _KNOT_TOLERANCE
        knot = kinematics.inverse(
            origin + shift * (index / count), facing, knots[-1], tolerance=tolerance, tries=8
        )
        if knot is None or np.abs(knot - knots[-1]).max() > _LARGEST_JOINT_JUMP:
            return None
        knots.append(knot)
    return np.array(knots)


def _schedule(knots: FloatArray, least_seconds: float, speed: float) -> FloatArray:
    """Pass through the knots as fast as the limits allow, with a ramp at either end."""
    by_joints = (np.abs(np.diff(knots, axis=0)) / JOINT_SPEED_LIMITS).max(axis=1)
    seconds = np.maximum(by_joints, max(least_seconds / len(by_joints), 1e-6)) / speed
    times = np.concatenate([[0.0], np.cumsum(seconds)])
    pace = np.convolve(np.ones(math.ceil(times[-1] / CONTROL_PERIOD)), np.ones(_RAMP_PERIODS))
    samples = np.cumsum(pace) * (times[-1] / pace.sum())
    return np.stack([np.interp(samples, times, joint) for joint in knots.T], axis=1)
