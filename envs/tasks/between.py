"""Set a cube down half way between two posts, where there is nothing to look at."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import (
    FIRST_SHARED_VERSION,
    PLACEMENT_HIGH,
    PLACEMENT_LOW,
    TABLE_HEIGHT,
    pick_up,
    pointing_down,
    scatter,
)
from armkit.helpers.camera import FloatArray

TOLERANCE = 0.025


class Between:
    name = "between"
    version = FIRST_SHARED_VERSION
    descriptions: Sequence[str] = (
        "put the cube between the posts",
        "place the block half way between the two posts",
        "set the cube down midway between the pegs",
        "move the red cube to the middle of the two posts",
        "please centre the block between the blue and the yellow post",
        "leave the cube in the gap between the pegs",
    )
    bodies = """
        <body name="cube">
          <freejoint/><geom type="box" size="0.02 0.02 0.02" mass="0.06" rgba="0.9 0.1 0.1 1"/>
        </body>
        <body name="blue" mocap="true">
          <geom type="cylinder" size="0.02 0.015" rgba="0.1 0.3 0.9 1"/>
        </body>
        <body name="yellow" mocap="true">
          <geom type="cylinder" size="0.02 0.015" rgba="0.98 0.85 0.1 1"/>
        </body>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        while True:
            cube, blue, yellow = scatter(rng, 3, PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.18)
            if np.linalg.norm(cube - (blue + yellow) / 2) > 0.1:
                break
        world.place("cube", (*cube, TABLE_HEIGHT + 0.02), yaw=rng.uniform(-0.5, 0.5))
        world.place("blue", (*blue, TABLE_HEIGHT + 0.015))
        world.place("yellow", (*yellow, TABLE_HEIGHT + 0.015))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        (x, y, z), place = world.position("cube"), _middle(world)
        return [
            *pick_up((x, y, z), lift_to=z + 0.10, yaw=world.yaw("cube")),
            pointing_down((*place, z + 0.10), gripper_open=False),
            pointing_down((*place, z + 0.004)),
        ]

    def success(self, world: World) -> bool:
        gap = np.linalg.norm(world.position("cube")[:2] - _middle(world))
        return bool(gap < TOLERANCE and world.let_go("cube"))


def _middle(world: World) -> FloatArray:
    return (world.position("blue")[:2] + world.position("yellow")[:2]) / 2


TASK = Between()
