"""Grasp a saucepan's lid by its knob and lift it clear."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import PLACEMENT_HIGH, PLACEMENT_LOW, TABLE_HEIGHT, pick_up, random_yaw
from armkit.helpers.camera import FloatArray

PAN_RADIUS = 0.085
PAN_HEIGHT = 0.08
CLEARANCE = 0.10
GRASP_HEIGHT = 0.028
"""Of the tool above the lid's underside, which puts the fingertips around the knob."""


class TakeLidOffSaucepan:
    name = "take_lid_off_saucepan"
    version = 1
    descriptions: Sequence[str] = (
        "take the lid off the saucepan",
        "lift the lid by its knob",
        "remove the cover from the pot",
        "grip the knob and raise the lid off the pan",
        "please uncover the saucepan",
        "open the pot",
    )
    # The lid rests on three studs: they cost far less to simulate than two cylinders face to face.
    bodies = f"""
        <body name="pan" mocap="true">
          <geom type="cylinder" size="{PAN_RADIUS}" fromto="0 0 0 0 0 {PAN_HEIGHT}" rgba="0.13 0.42 0.62 1"/>
          <geom class="decor" type="cylinder" size="0.078" fromto="0 0 0.07 0 0 {PAN_HEIGHT + 0.0002}"
                rgba="0.90 0.48 0.14 1"/>
          <geom type="capsule" size="0.007" fromto="0 0.08 0.06 0 0.12 0.068" rgba="0.75 0.77 0.80 1"/>
          <geom type="capsule" size="0.012" fromto="0 0.125 0.069 0 0.22 0.085" rgba="0.30 0.18 0.11 1"/>
        </body>
        <body name="lid">
          <freejoint/>
          <inertial pos="0 0 0.008" mass="0.2" diaginertia="0.0004 0.0004 0.0007"/>
          <geom type="cylinder" size="0.089" fromto="0 0 0.001 0 0 0.007" rgba="0.76 0.79 0.83 1"/>
          <geom class="decor" type="ellipsoid" size="0.08 0.08 0.006" pos="0 0 0.007"
                rgba="0.82 0.85 0.89 1"/>
          <geom type="cylinder" size="0.016" fromto="0 0 0.007 0 0 0.047" rgba="0.10 0.10 0.11 1"/>
          <geom size="0.003" pos="0.07 0 0.003" group="3"/>
          <geom size="0.003" pos="-0.035 0.0606 0.003" group="3"/>
          <geom size="0.003" pos="-0.035 -0.0606 0.003" group="3"/>
        </body>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        x, y = rng.uniform(PLACEMENT_LOW, PLACEMENT_HIGH)
        yaw = random_yaw(rng)
        world.place("pan", (x, y, TABLE_HEIGHT), yaw=yaw)
        world.place("lid", (x, y, TABLE_HEIGHT + PAN_HEIGHT), yaw=yaw)

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        x, y, z = world.position("lid")
        return pick_up((x, y, z + GRASP_HEIGHT), lift_to=z + GRASP_HEIGHT + 0.15, yaw=world.yaw("pan"))

    def success(self, world: World) -> bool:
        x, y, z = world.position("lid") - world.position("pan")
        return bool(z >= PAN_HEIGHT + CLEARANCE and np.hypot(x, y) <= PAN_RADIUS and world.holding("lid"))


TASK = TakeLidOffSaucepan()
