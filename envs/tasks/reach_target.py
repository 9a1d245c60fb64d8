"""Bring the tool to one of three floating balls: the red one, or the one that a variation names."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.colour_task import ColourTask
from armkit.envs.simulator.world import World
from armkit.envs.task import PLACEMENT_HIGH, PLACEMENT_LOW, TABLE_HEIGHT, pointing_down, scatter
from armkit.helpers.camera import FloatArray

TOLERANCE = 0.025
LOWEST = TABLE_HEIGHT + 0.05
HIGHEST = LOWEST + 0.25


class ReachTarget(ColourTask):
    name = "reach_target"
    version = 1
    phrasings = (
        "reach the {} ball",
        "move the gripper to the {} ball",
        "touch the {} sphere",
        "go to the {} target",
        "bring the hand to the floating ball that is {}",
        "please reach for the {} one",
        "put the fingertips on the {} ball",
        "point at the {} sphere",
    )
    objects = ("target", "distractor0", "distractor1")

    def object_mjcf(self, name: str) -> str:
        return f"""
            <body name="{name}" mocap="true">
              <geom name="{name}" class="decor" size="0.025" rgba="0.92 0.08 0.08 1"/>
            </body>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        low, high = (*PLACEMENT_LOW, LOWEST), (*PLACEMENT_HIGH, HIGHEST)
        positions = scatter(rng, len(self.objects), low, high, apart=0.08)
        for ball, position in zip(self.objects, positions, strict=True):
            world.place(ball, position)
        self.paint_objects(world, rng)

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        return [pointing_down(world.position(self.wanted))]

    def success(self, world: World) -> bool:
        return bool(np.linalg.norm(world.position("tool") - world.position(self.wanted)) <= TOLERANCE)


TASK = ReachTarget()
