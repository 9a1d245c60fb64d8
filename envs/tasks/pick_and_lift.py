"""Pick up one of three blocks, red or as a variation names it, and hold it at a floating ball."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.colour_task import OTHER_COLOURS, ColourTask
from armkit.envs.simulator.world import World
from armkit.envs.task import (
    PLACEMENT_HIGH,
    PLACEMENT_LOW,
    TABLE_HEIGHT,
    pick_up,
    pointing_down,
    random_yaw,
    scatter,
)
from armkit.helpers.camera import FloatArray

HALF_HEIGHT = 0.02
TOLERANCE = 0.025
LOWEST = TABLE_HEIGHT + 0.15
HIGHEST = LOWEST + 0.15
GREEN, *NOT_GREEN = OTHER_COLOURS.values()


class PickAndLift(ColourTask):
    name = "pick_and_lift"
    version = 1
    phrasings = (
        "lift the {} block to the green ball",
        "hold the {} block at the target",
        "pick up the {} block and raise it to the floating sphere",
        "grasp the {} cube and bring it up to the ball",
        "take the block that is {} and carry it to the target",
        "please pick up the {} block",
        "grab the {} brick and lift it",
        "raise the {} box into the air",
    )
    objects = ("block", "distractor0", "distractor1")
    colours = ("blue", "yellow", "purple")
    distractor_colours = NOT_GREEN
    other_bodies = f"""
        <body name="target" mocap="true">
          <geom class="decor" size="{TOLERANCE}" rgba="{GREEN[0]} {GREEN[1]} {GREEN[2]} 1"/>
        </body>"""

    def object_mjcf(self, name: str) -> str:
        """A block is as long as the gripper is wide, so the gripper has to turn to it."""
        return f"""
            <body name="{name}">
              <freejoint/>
              <geom name="{name}" type="box" size="0.04 0.02 {HALF_HEIGHT}" mass="0.1"
                    rgba="0.92 0.08 0.08 1"/>
            </body>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        spots = scatter(rng, len(self.objects), PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.11)
        for block, (x, y) in zip(self.objects, spots, strict=True):
            world.place(block, (x, y, TABLE_HEIGHT + HALF_HEIGHT), yaw=random_yaw(rng))
        self.paint_objects(world, rng)
        world.place("target", rng.uniform((*PLACEMENT_LOW, LOWEST), (*PLACEMENT_HIGH, HIGHEST)))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        x, y, z = world.position(self.wanted)
        lift = pick_up((x, y, z), lift_to=z + 0.08, yaw=world.yaw(self.wanted))
        return [*lift, pointing_down(world.position("target"), gripper_open=False)]

    def success(self, world: World) -> bool:
        gap = np.linalg.norm(world.position(self.wanted) - world.position("target"))
        return bool(gap <= TOLERANCE and world.holding(self.wanted))


TASK = PickAndLift()
