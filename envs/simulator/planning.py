"""Turns a goal pose into joint set points, one per control period."""

import math

import mujoco
import numpy as np

from armkit.envs.simulator.kinematics import Kinematics
from armkit.envs.simulator.scene import BASE, JOINT_SPEED_LIMITS
from armkit.envs.simulator.world import CONTROL_PERIOD
from armkit.helpers.camera import FloatArray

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


def plan(kinematics: Kinematics, start: FloatArray, pose: FloatArray, *, speed: float) -> FloatArray | None:
    """Set points (n, 7) from the joints `start` to x y z, qx qy qz qw, or None if that is out of reach.

    The tool goes straight if it can, else the joints do. Obstacles are not avoided. `speed` is a fraction of
    the arm's limits.
    """
    position, quat_wxyz = pose[:3], pose[[6, 3, 4, 5]]
    if (knots := _straight_line(kinematics, start, position, quat_wxyz)) is not None:
        distance = float(np.linalg.norm(position - kinematics.forward(start)[0]))
        return _schedule(knots, distance / TOOL_SPEED, speed)
    heading = np.zeros(7)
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
