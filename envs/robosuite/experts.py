"""Scripted experts that choose as a person would: the nearest of equal grasps, and the nearest alignment.

Each reads the true state and yields actions one at a time, so it aims from where the object is in the hand.
"""

from collections.abc import Callable, Iterator

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from armkit import Action
from armkit.envs.robosuite.arm import Arm, FloatArray

Script = Callable[[mujoco.MjData, Arm], Iterator[FloatArray]]

_UP = np.array([0.0, 0.0, 1.0])
_QUARTER = np.pi / 2
_HOVER = 0.08
"""Metres above a grasp from which the hand descends."""
_REACH = 0.797
"""Metres from the base's axis within which the hand can point down at the height of the pegs and bins."""
_OPEN_FINGER = np.array([[x, y] for x in (-0.012, 0.0, 0.012) for y in (-0.066, -0.04, 0.04, 0.066)])
"""Points on the outline of the open fingers, seen from above."""
_LOWER_CUBE_HALF, _UPPER_CUBE_HALF = 0.025, 0.02
_CAN_DROP = np.array([0.15, 0.33, 0.92])
"""Over the near part of the can's compartment, whose middle is out of reach."""
_CAN_CARRY_HEIGHT = 1.0
_HANDLE = 0.062
"""Metres along the nut's x axis, from its hole to where the fingers hold its handle."""
_NUT_CARRY_HEIGHT, _NUT_DROP_HEIGHT = 0.985, 0.925
"""The peg's top is at 0.95."""


def stack(data: mujoco.MjData, arm: Arm) -> Iterator[FloatArray]:
    upper, lower = data.body("cubeA_main"), data.body("cubeB_main")

    def overlap(yaw: float) -> float:
        """Metres by which the open fingers would come within 3 mm of the lower cube."""
        outline = upper.xpos[:2] + _OPEN_FINGER @ _turned(yaw)[:2, :2].T
        from_lower = (outline - lower.xpos[:2]) @ _turned(_yaw(lower.xmat))[:2, :2]
        return max(_LOWER_CUBE_HALF + 0.003 - abs(from_lower).max(axis=1).min(), 0.0)

    start = _hand_yaw(arm)
    yaw = min(start + _turns(_yaw(upper.xmat) - start, _QUARTER)[:2], key=overlap)
    grasp = upper.xpos + 0.005 * _UP
    yield from _pick(grasp, yaw, lift_to=grasp[2] + 0.1)
    turn = _turns(_yaw(lower.xmat) - _yaw(upper.xmat), _QUARTER)[0]
    on_top = lower.xpos + (_LOWER_CUBE_HALF + _UPPER_CUBE_HALF + 0.002) * _UP
    place, yaw = on_top + _turned(turn) @ (arm.position - upper.xpos), _hand_yaw(arm) + turn
    yield from _place(place, yaw, carry_at=grasp[2] + 0.1)


def can(data: mujoco.MjData, arm: Arm) -> Iterator[FloatArray]:
    """Every grasp of a can is equal, so the hand keeps its yaw."""
    yaw = _hand_yaw(arm)
    yield from _pick(data.body("Can_main").xpos + 0.02 * _UP, yaw, lift_to=_CAN_CARRY_HEIGHT)
    yield from _place(_CAN_DROP, yaw, carry_at=_CAN_CARRY_HEIGHT)


def square(data: mujoco.MjData, arm: Arm) -> Iterator[FloatArray]:
    nut, peg, base = data.body("SquareNut_main"), data.body("peg1"), data.body("robot0_base")
    start = _hand_yaw(arm)
    grasp = nut.xpos + _turned(_yaw(nut.xmat)) @ [_HANDLE, 0.0, 0.004]
    yield from _pick(grasp, start + _turns(_yaw(nut.xmat) - start, np.pi)[0], lift_to=_NUT_CARRY_HEIGHT)
    on_peg = np.append(peg.xpos[:2], _NUT_DROP_HEIGHT)
    for turn in _turns(_yaw(peg.xmat) - _yaw(nut.xmat), _QUARTER):
        place = on_peg + _turned(turn) @ (arm.position - nut.xpos)
        if np.linalg.norm((place - base.xpos)[:2]) < _REACH:
            yield from _place(place, _hand_yaw(arm) + turn, carry_at=_NUT_CARRY_HEIGHT)
            return


EXPERTS: dict[str, Script] = {"can": can, "square": square, "stack": stack}


def _pick(grasp: FloatArray, yaw: float, *, lift_to: float) -> Iterator[FloatArray]:
    yield _pointing_down(grasp + _HOVER * _UP, yaw, is_open=True)
    yield _pointing_down(grasp, yaw, is_open=False)
    yield _pointing_down(np.append(grasp[:2], lift_to), yaw, is_open=False)


def _place(place: FloatArray, yaw: float, *, carry_at: float) -> Iterator[FloatArray]:
    yield _pointing_down(np.append(place[:2], carry_at), yaw, is_open=False)
    yield _pointing_down(place, yaw, is_open=True)


def _pointing_down(position: FloatArray, yaw: float, *, is_open: bool) -> FloatArray:
    return np.hstack(Action(position, Rotation.from_euler("yz", [np.pi, yaw]).as_quat(), float(is_open)))


def _turns(angle: float, symmetry: float) -> FloatArray:
    """The turns that equal `angle` for a shape that repeats every `symmetry` radians, smallest first."""
    turns = (angle + np.arange(0, 2 * np.pi, symmetry) + np.pi) % (2 * np.pi) - np.pi
    return turns[np.argsort(abs(turns))]


def _turned(yaw: float) -> FloatArray:
    return Rotation.from_euler("z", yaw).as_matrix()


def _yaw(matrix: FloatArray) -> float:
    x, y, _ = matrix.reshape(3, 3)[:, 0]
    return float(np.arctan2(y, x))


def _hand_yaw(arm: Arm) -> float:
    """A hand that points down with no yaw has its x axis along the world's -x."""
    return _yaw(-arm.rotation.as_matrix())
