"""Press a spring-loaded button exactly twice, then go to rest. Nothing in sight tells the count."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import (
    FIRST_SHARED_VERSION,
    PLACEMENT_HIGH,
    PLACEMENT_LOW,
    TABLE_HEIGHT,
    pointing_down,
    random_yaw,
)
from armkit.helpers.camera import FloatArray

HEIGHT = 0.045
TRAVEL = 0.015
PRESSED = 0.012
RELEASED = 0.003
REST = (0.10, 0.25, 1.10)
TOLERANCE = 0.05


class PressTwice:
    name = "press_twice"
    version = FIRST_SHARED_VERSION
    episode_length = 12
    locks_elbow = True
    """Or else its drift from one press to the next would show the count."""
    descriptions: Sequence[str] = (
        "press the button twice",
        "push the button two times, then move away",
        "double-click the button",
        "tap the switch twice and go to rest",
        "please give the button exactly two presses",
        "hit the button, hit it again, and withdraw",
    )
    # The spring is preloaded, so the button returns to its stop. The counter has no geom for a camera to see.
    bodies = f"""
        <body name="button" mocap="true">
          <geom type="box" size="0.042 0.042 0.013" pos="0 0 0.013" contype="0" rgba="0.88 0.89 0.91 1"/>
          <body gravcomp="1">
            <joint name="button" type="slide" axis="0 0 -1" range="0 {TRAVEL}" armature="1" damping="40"
                   stiffness="400" springref="-0.01" solreflimit="0.01 1" solimplimit="0.97 0.995 0.001"/>
            <geom type="cylinder" size="0.025" fromto="0 0 0.022 0 0 {HEIGHT}" mass="0.05" contype="0"
                  rgba="0.92 0.08 0.08 1"/>
          </body>
        </body>
        <body name="counter" mocap="true"/>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        x, y = rng.uniform(PLACEMENT_LOW, PLACEMENT_HIGH)
        world.place("button", (x, y, TABLE_HEIGHT), yaw=random_yaw(rng))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        x, y, z = world.position("button")
        hover = pointing_down((x, y, z + HEIGHT + 0.08), gripper_open=False)
        press = pointing_down((x, y, z + HEIGHT - TRAVEL), gripper_open=False)
        return [hover, press, hover, press, hover, pointing_down(REST, gripper_open=False)]

    def success(self, world: World) -> bool:
        return _count_strokes(world) == 4 and bool(np.linalg.norm(world.position("tool") - REST) < TOLERANCE)


def _count_strokes(world: World) -> int:
    """The button's strokes so far, down and up, which the counter keeps as its x.

    An odd count says that the button is down, so asking again in the same state changes nothing.
    """
    strokes, depth = round(world.position("counter")[0]), world.joint_position("button")
    if depth < RELEASED if strokes % 2 else depth >= PRESSED:
        strokes += 1
        world.place("counter", (strokes, 0, 0))
    return strokes


TASK = PressTwice()
