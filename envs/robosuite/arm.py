"""robosuite's Panda in armkit's frame, and the servo that steers it through robosuite's OSC controller."""

import mujoco
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, expm
from scipy.spatial.transform import Rotation

FloatArray = NDArray[np.float64]

CONTROL_HZ = 20
_SITE = "gripper0_right_grip_site"
_SITE_TO_TOOL = Rotation.from_euler("z", -90, degrees=True)
"""robosuite's fingers close along x, and armkit's along y."""
_FULL_COMMAND = np.repeat([0.05, 0.5], 3)
"""The metres and radians by which a command of 1 puts the controller's goal ahead of the hand."""
_STIFFNESS, _DAMPING = 150.0, 2 * np.sqrt(150.0)
"""The controller's own gains."""
_APPROACH_RATE = 14.0
"""The servo's speed for each unit of distance that is left, in 1/s."""
_BRAKING = 0.25
"""The fraction of a full command with which the servo plans to brake. A stretched arm brakes weakly."""
_FASTEST_TURN = 1.15
"""In rad/s. The wrist's torque limit allows little more, and a turn that lags adds a corner to a demo."""
_ARRIVED = np.array([0.001, np.radians(0.5)])
_SLOW = np.array([0.02, 0.15])
_STILL = np.array([0.004, 0.03])
"""In m/s and rad/s."""


class Arm:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._model, self._data = model, data

    @property
    def position(self) -> FloatArray:
        """The point between the fingertips."""
        return self._data.site(_SITE).xpos.copy()

    @property
    def rotation(self) -> Rotation:
        return Rotation.from_matrix(self._data.site(_SITE).xmat.reshape(3, 3)) * _SITE_TO_TOOL

    @property
    def fingers(self) -> FloatArray:
        """Each finger's metres from closed."""
        return np.abs([self._data.joint(f"gripper0_right_finger_joint{n}").qpos[0] for n in (1, 2)])

    @property
    def is_still(self) -> bool:
        return _is_within(self._velocity(), _STILL)

    def has_reached(self, position: FloatArray, rotation: Rotation) -> bool:
        return _is_within(self._error(position, rotation), _ARRIVED) and _is_within(self._velocity(), _SLOW)

    def command_towards(self, position: FloatArray, rotation: Rotation) -> FloatArray:
        """The controller's six inputs, with which the hand moves along a line and turns evenly."""
        from_velocity, from_command = self._response()
        inverse = np.linalg.pinv(from_command, rcond=1e-4)
        error = self._error(position, rotation)
        to_stop, to_go = -inverse @ from_velocity @ self._velocity(), inverse @ error
        # The speed from which steady braking stops at the pose, as in v = sqrt(2 a d).
        braking_rate = np.sqrt(2 * _BRAKING * CONTROL_HZ / max(abs(to_go).max(), 1e-9))
        turning_rate = _FASTEST_TURN / max(float(np.linalg.norm(error[3:])), 1e-9)
        to_go *= min(_APPROACH_RATE, braking_rate, turning_rate)
        # As much of that velocity as commands between -1 and 1 can give.
        room = (1 - np.sign(to_go) * to_stop) / abs(to_go).clip(min=1e-9)
        command = to_stop + np.clip(room.min(), 0, 1) * to_go
        return command / max(abs(command).max(), 1.0)

    def _response(self) -> tuple[FloatArray, FloatArray]:
        """The matrices (6, 6) that give the velocity after a control step, from this one and the command.

        The controller treats shifting and turning as independent, but the arm's inertia couples them. A servo
        that ignores this overshoots, and takes several times as long to settle.
        """
        model, data = self._model, self._data
        jacobian, solved = np.empty((2, 6, model.nv))
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], data.site(_SITE).id)
        mujoco.mj_solveM(model, data, solved, jacobian)
        mobility = jacobian @ solved.T
        coupling = mobility @ np.linalg.pinv(block_diag(mobility[:3, :3], mobility[3:, 3:]))
        # The state is the distance to the controller's goal, then the velocity.
        rates = np.block([[np.zeros((6, 6)), -np.eye(6)], [_STIFFNESS * coupling, -_DAMPING * coupling]])
        step = expm(rates / CONTROL_HZ)
        return step[6:, 6:], step[6:, :6] * _FULL_COMMAND

    def _error(self, position: FloatArray, rotation: Rotation) -> FloatArray:
        """The shift and the turn to a pose, in world axes. It is the long turn if only that one is free."""
        current = self.rotation
        turn, wrist = (rotation * current.inv()).as_rotvec(), self._data.joint("robot0_joint7")
        approach, (low, high) = current.apply([0, 0, 1]), self._model.jnt_range[wrist.id]
        angle = np.linalg.norm(turn)
        if angle > np.pi / 8 and not low < wrist.qpos[0] + turn @ approach < high:
            long_turn = turn * (1 - 2 * np.pi / angle)
            if low < wrist.qpos[0] + long_turn @ approach < high:
                turn = long_turn
        return np.concatenate([position - self.position, turn])

    def _velocity(self) -> FloatArray:
        """Linear, then angular, in world axes."""
        angular_linear, site = np.empty(6), self._data.site(_SITE).id
        mujoco.mj_objectVelocity(self._model, self._data, mujoco.mjtObj.mjOBJ_SITE, site, angular_linear, 0)
        return np.roll(angular_linear, 3)


def _is_within(linear_angular: FloatArray, limits: FloatArray) -> bool:
    return bool((np.linalg.norm(linear_angular.reshape(2, 3), axis=1) < limits).all())
