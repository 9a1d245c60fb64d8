"""What a task of the embedded simulator provides, and the constants and helpers that tasks share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

from armkit.envs.simulator.scene import TABLE_HEIGHT as TABLE_HEIGHT
from armkit.helpers.camera import FloatArray
from armkit.helpers.spaces import Action, Pose

if TYPE_CHECKING:
    from armkit.envs.simulator.world import World

PLACEMENT_LOW = (0.10, -0.25)
PLACEMENT_HIGH = (0.40, 0.25)
"""With `PLACEMENT_LOW`, the x and y over which objects are placed: in reach, and in the front view."""
FIRST_SHARED_VERSION = 1001
"""Of a built-in task whose name a user's task may have too. A demo's version then tells whose it is."""


class Task(Protocol):
    """A task keeps no state of its own: all that changes is in the world.

    It is its own variation 0. It may have `variations`: tasks of the same name, which count from 1.
    It may have an `episode_length`, which is then the default of `rlbench.episode_length`.
    """

    name: str
    version: int
    """Raised whenever looks, physics or rules change, so that older demos are not mixed with the new task."""
    descriptions: Sequence[str]
    """Equivalent sentences, stored with each demo."""
    bodies: str
    """MJCF `<body>` elements. Angles are in radians; geoms of class `decor` are seen but never touched."""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        """Place and colour the bodies for a new episode, drawing only from `rng`."""

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        """The expert's actions for the scene just arranged."""

    def success(self, world: World) -> bool:
        """Whether the task is done, as True or False. Asked 20 times a simulated second."""


def pointing_down(position: ArrayLike, *, yaw: float = 0.0, gripper_open: bool = True) -> FloatArray:
    """The action that points the gripper at the table, turned by `yaw` radians about the vertical."""
    return np.hstack(Action(position, (-np.sin(yaw / 2), np.cos(yaw / 2), 0.0, 0.0), float(gripper_open)))


def pointing(
    position: ArrayLike, *, towards: ArrayLike, closing: ArrayLike, gripper_open: bool = True
) -> FloatArray:
    """The action that points the gripper along one direction, with the fingers closing along another."""
    import mujoco

    axes = np.array([np.cross(np.asarray(closing), np.asarray(towards)), closing, towards], dtype=np.float64)
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    if not lengths.all() or abs(axes[1] @ axes[2]) > 1e-3 * lengths[0, 0]:
        raise ValueError("The directions `towards` and `closing` must be at right angles.")
    quat_wxyz = np.empty(4)
    mujoco.mju_mat2Quat(quat_wxyz, (axes / lengths).T.ravel())
    return np.hstack(Action(*Pose.from_wxyz(position, quat_wxyz), gripper=float(gripper_open)))


def scatter(
    rng: np.random.Generator, count: int, low: Sequence[float], high: Sequence[float], *, apart: float
) -> FloatArray:
    """`count` points drawn uniformly from a box, no two closer than `apart`."""
    for _ in range(10_000):
        points = rng.uniform(low, high, (count, len(low)))
        gaps = np.linalg.norm(points[:, None] - points, axis=-1)[np.triu_indices(count, 1)]
        if np.all(gaps >= apart):
            return points
    raise ValueError(f"{count} points do not fit {apart} m apart between {low} and {high}.")


def random_yaw(rng: np.random.Generator) -> float:
    """Radians, up to 45 degrees either way."""
    return rng.uniform(-np.pi / 4, np.pi / 4)


def pick_up(position: ArrayLike, *, lift_to: float, yaw: float = 0.0) -> list[FloatArray]:
    """The actions that hover 10 cm over a position, grasp there, and lift to the height `lift_to`."""
    x, y, z = np.asarray(position)
    return [
        pointing_down((x, y, z + 0.10), yaw=yaw),
        pointing_down((x, y, z), yaw=yaw, gripper_open=False),
        pointing_down((x, y, lift_to), yaw=yaw, gripper_open=False),
    ]
