"""Pick up a standing bottle, and lay it in a rack."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import PLACEMENT_HIGH, PLACEMENT_LOW, TABLE_HEIGHT, pointing, random_yaw
from armkit.helpers.camera import FloatArray

RACK_LOW = (0.15, -0.30)
RACK_HIGH = (0.30, 0.0)
RADIUS = 0.03
CENTRE = 0.085
"""The bottle's origin and centre of mass, above its base."""
NECK = 0.125
"""Where the expert grasps, above the bottle's origin."""
CRADLE = 0.03 + (RADIUS + 0.009) * np.sqrt(2)
"""The height of a bottle's axis as it lies in the rack's two forks."""
LEAST_ALIGNMENT = np.cos(np.radians(15))
UP = np.array([0.0, 0.0, 1.0])
_FORKS = "".join(
    f"""<geom type="capsule" size="0.009" fromto="{-side * 0.02} {y} 0.01 {side * 0.055} {y} 0.085"
              rgba="0.62 0.33 0.13 1"/>"""
    for side in (-1, 1)
    for y in (-0.045, 0.045)
)
_STUDS = "".join(
    f'<geom size="0.003" pos="{0.027 * x} {0.027 * y} {0.003 - CENTRE}" group="3"/>'
    for x, y in ((1, 0), (0, 1), (-1, 0), (0, -1))
)


class StackWine:
    name = "stack_wine"
    version = 1
    descriptions: Sequence[str] = (
        "lay the wine bottle on the rack",
        "put the wine in the rack",
        "stack the bottle on the wine rack",
        "pick up the bottle and rest it on its side in the holder",
        "please store the wine",
        "place the bottle on the stand",
    )
    # The bottle is seen as a cylinder, and touched as a capsule on studs, which costs far less to simulate.
    bodies = f"""
        <body name="rack" mocap="true">
          <geom type="box" size="0.05 0.09 0.008" pos="0 0 0.008" rgba="0.30 0.16 0.08 1"/>
          {_FORKS}
        </body>
        <body name="bottle">
          <freejoint/>
          <inertial pos="0 0 0" mass="0.3" diaginertia="0.0012 0.0012 0.00015"/>
          <geom type="capsule" size="{RADIUS}" fromto="0 0 -0.053 0 0 0.06" rgba="0.08 0.42 0.18 1"/>
          <geom class="decor" type="cylinder" size="{RADIUS + 0.0002}" fromto="0 0 {-CENTRE} 0 0 -0.04"
                rgba="0.08 0.42 0.18 1"/>
          <geom class="decor" type="cylinder" size="{RADIUS + 0.0004}" fromto="0 0 -0.04 0 0 0.02"
                rgba="0.96 0.94 0.86 1"/>
          <geom type="capsule" size="0.014" fromto="0 0 0.08 0 0 0.15" rgba="0.62 0.06 0.16 1"/>
          {_STUDS}
        </body>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        while True:
            bottle, rack = rng.uniform(PLACEMENT_LOW, PLACEMENT_HIGH), rng.uniform(RACK_LOW, RACK_HIGH)
            if np.linalg.norm(bottle - rack) >= 0.16:
                break
        world.place("bottle", (*bottle, TABLE_HEIGHT + CENTRE))
        world.place("rack", (*rack, TABLE_HEIGHT), yaw=random_yaw(rng))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        # The hand leans 45 degrees one way to grasp and 45 the other to let go: both are within its reach.
        across, along, _ = world.rotation("rack").T
        neck = world.position("bottle") + NECK * UP
        laid = world.position("rack") + (CRADLE + 0.004) * UP + NECK * along
        grasp = (0.0, 1.0, -1.0)
        return [
            pointing(neck - 0.06 * np.array(grasp), towards=grasp, closing=(-1, 0, 0)),
            pointing(neck, towards=grasp, closing=(-1, 0, 0), gripper_open=False),
            pointing(neck + 0.13 * UP, towards=grasp, closing=(-1, 0, 0), gripper_open=False),
            pointing(laid + 0.12 * UP, towards=-along - UP, closing=-across, gripper_open=False),
            pointing(laid, towards=-along - UP, closing=-across),
        ]

    def success(self, world: World) -> bool:
        rack = world.rotation("rack")
        x, y, z = (world.position("bottle") - world.position("rack")) @ rack
        in_forks = np.hypot(x, z - CRADLE) <= 0.015 and abs(y) <= 0.045
        lying = abs(world.rotation("bottle")[:, 2] @ rack[:, 1]) >= LEAST_ALIGNMENT
        return bool(in_forks and lying and world.let_go("bottle"))


TASK = StackWine()
