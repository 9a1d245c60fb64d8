"""Grasp a drawer's handle from the side and pull it out: the only one, or the one of three that is named."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import TABLE_HEIGHT, pointing, random_yaw
from armkit.helpers.camera import FloatArray

LOW = (0.08, -0.05)
HIGH = (0.23, 0.25)
"""With `LOW`, the x and y of the cabinet's origin, which lies under the handle."""
OPEN = 0.15
TRAVEL = 0.19
SHUT = 0.03
HEIGHTS = {"top": 0.33, "middle": 0.23, "bottom": 0.13}
WORDS = {
    "top": ("top", "upper", "highest", "uppermost", "first"),
    "middle": ("middle", "centre", "second", "central", "mid"),
    "bottom": ("bottom", "lower", "lowest", "lowermost", "last"),
}
PHRASINGS = (
    "open the {} drawer",
    "pull the {} drawer out by its handle",
    "slide out the {} drawer of the cabinet",
    "please grab the {} handle and pull",
    "take the {} handle and slide that drawer open",
)


def _cabinet(height: float, *drawers: str) -> str:
    """It faces -y, so that the arm can reach the handles and the front camera can see them.

    It is a solid block, through which a drawer slides because neither has a contype.
    """
    return f"""
        <body name="cabinet" mocap="true">
          <geom type="box" size="0.12 0.11 {height / 2}" pos="0 0.17 {height / 2}" contype="0"
                rgba="0.42 0.25 0.14 1"/>
          {"".join(drawers)}
        </body>"""


def _drawer(prefix: str, height: float) -> str:
    return f"""
        <body name="{prefix}drawer" pos="0 0.06 {height}">
          <joint name="{prefix}drawer" type="slide" axis="0 -1 0" range="0 {TRAVEL}" damping="10"
                 frictionloss="4" solreflimit="0.01 1" solimplimit="0.97 0.995 0.001"/>
          <inertial pos="0 0.08 0" mass="1" diaginertia="0.005 0.005 0.008"/>
          <geom type="box" size="0.11 0.006 0.046" pos="0 -0.006 0" contype="0" rgba="0.95 0.92 0.82 1"/>
          <geom type="box" size="0.1 0.105 0.004" pos="0 0.105 -0.036" contype="0" rgba="0.8 0.76 0.66 1"/>
          <geom type="box" size="0.004 0.105 0.035" pos="-0.1 0.105 0" contype="0" rgba="0.9 0.86 0.76 1"/>
          <geom type="box" size="0.004 0.105 0.035" pos="0.1 0.105 0" contype="0" rgba="0.9 0.86 0.76 1"/>
          <body name="{prefix}handle" pos="0 -0.06 0.02">
            <geom type="capsule" size="0.012" fromto="-0.055 0 0 0.055 0 0" mass="0.05" contype="0"
                  rgba="0.10 0.30 0.90 1"/>
            <geom type="capsule" size="0.007" fromto="-0.05 0 0 -0.05 0.048 0" mass="0.01" contype="0"
                  rgba="0.10 0.30 0.90 1"/>
            <geom type="capsule" size="0.007" fromto="0.05 0 0 0.05 0.048 0" mass="0.01" contype="0"
                  rgba="0.10 0.30 0.90 1"/>
          </body>
        </body>"""


class OpenDrawer:
    name = "open_drawer"
    version = 1
    descriptions: Sequence[str] = tuple(
        each.replace("{} ", word) for word in ("", "only ") for each in PHRASINGS
    )
    variations: Sequence["OpenDrawer"] = ()
    bodies = _cabinet(0.22, _drawer("", 0.17))
    _prefix = ""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        world.place("cabinet", (*rng.uniform(LOW, HIGH), TABLE_HEIGHT), yaw=random_yaw(rng))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        handle, inwards = world.position(f"{self._prefix}handle"), world.rotation("cabinet")[:, 1]
        # Turning the hand only half as far as the cabinet keeps the wrist within reach for the whole pull.
        towards = inwards + np.array([0.0, 1.0, 0.0])
        return [
            pointing(handle + depth * inwards, towards=towards, closing=(0, 0, 1), gripper_open=gripper_open)
            for depth, gripper_open in ((-0.08, True), (0.015, False), (-OPEN, False))
        ]

    def success(self, world: World) -> bool:
        return world.joint_position("drawer") >= OPEN


class _OpenNamed(OpenDrawer):
    bodies = _cabinet(0.38, *(_drawer(f"{which}_", height) for which, height in HEIGHTS.items()))

    def __init__(self, which: str) -> None:
        self._prefix = f"{which}_"
        self.descriptions = [phrasing.format(word) for word in WORDS[which] for phrasing in PHRASINGS]

    def success(self, world: World) -> bool:
        pulled = {f"{which}_": world.joint_position(f"{which}_drawer") for which in HEIGHTS}
        return pulled.pop(self._prefix) >= OPEN and max(pulled.values()) < SHUT


TASK = OpenDrawer()
TASK.variations = tuple(map(_OpenNamed, HEIGHTS))
