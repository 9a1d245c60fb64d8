"""Pinch the rim of a cup and lift it: the red one of two, or the one of three that a variation names."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from armkit.envs.colour_task import ColourTask
from armkit.envs.simulator.world import World
from armkit.envs.task import PLACEMENT_HIGH, PLACEMENT_LOW, TABLE_HEIGHT, pick_up, scatter
from armkit.helpers.camera import FloatArray

RADIUS = 0.036
HEIGHT = 0.09
WALL = 0.004
STAVES = 12
LIFT = 0.10
GRASP_DEPTH = 0.02


class PickUpCup(ColourTask):
    name = "pick_up_cup"
    version = 1
    phrasings = (
        "pick up the {} cup",
        "lift the {} cup by its rim",
        "grasp the {} mug and raise it",
        "take the cup that is {} off the table",
        "please grab the {} cup",
        "hold the {} beaker up",
        "pinch the rim of the {} cup and lift",
        "raise the {} mug into the air",
    )
    objects = ("cup", "distractor")

    def object_mjcf(self, name: str) -> str:
        """A ring of flat staves, since MuJoCo's shapes are all convex, on three studs."""
        half_width = (RADIUS + WALL / 2) * np.tan(np.pi / STAVES)
        staves = "".join(
            f"""<geom name="{name}{index}" type="box" size="{WALL / 2} {half_width} {HEIGHT / 2 - 0.001}"
                      pos="{RADIUS * np.cos(angle)} {RADIUS * np.sin(angle)} {HEIGHT / 2 + 0.001}"
                      euler="0 0 {angle}" rgba="0.92 0.08 0.08 1"/>"""
            for index, angle in enumerate(np.linspace(0, 2 * np.pi, STAVES, endpoint=False))
        )
        studs = "".join(
            f'<geom size="0.003" pos="{RADIUS * np.cos(angle)} {RADIUS * np.sin(angle)} 0.003" group="3"/>'
            for angle in np.linspace(0, 2 * np.pi, 3, endpoint=False)
        )
        return f"""
            <body name="{name}">
              <freejoint/>
              <inertial pos="0 0 0.03" mass="0.15" diaginertia="0.0002 0.0002 0.0002"/>
              <geom class="decor" type="cylinder" size="{RADIUS}" fromto="0 0 0.002 0 0 0.008"
                    rgba="0.9 0.9 0.88 1"/>
              {staves}{studs}
            </body>"""

    def paint_object(self, world: World, name: str, rgb: ArrayLike) -> None:
        for index in range(STAVES):
            world.paint(f"{name}{index}", rgb)

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        spots = scatter(rng, len(self.objects), PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.14)
        for cup, (x, y) in zip(self.objects, spots, strict=True):
            world.place(cup, (x, y, TABLE_HEIGHT))
        self.paint_objects(world, rng)

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        x, y, z = world.position(self.wanted) + np.array([0, RADIUS, HEIGHT - GRASP_DEPTH])
        return pick_up((x, y, z), lift_to=z + 0.15)

    def success(self, world: World) -> bool:
        # Fingers around the whole cup stand far apart; with one inside it, only the wall is between them.
        by_rim = 2 * world.joint_position("left_finger") < RADIUS / 2
        lifted = world.position(self.wanted)[2] >= TABLE_HEIGHT + LIFT
        return bool(lifted and by_rim and world.holding(self.wanted))


TASK = PickUpCup()
