"""Stack three cubes that look alike on a flat mark, in any order."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import (
    FIRST_SHARED_VERSION,
    PLACEMENT_HIGH,
    PLACEMENT_LOW,
    TABLE_HEIGHT,
    pointing_down,
    scatter,
)
from armkit.helpers.camera import FloatArray

CUBES = ("cube0", "cube1", "cube2")
CLEAR = TABLE_HEIGHT + 0.19
"""The height at which a carried cube passes over the others."""


class Tower:
    name = "tower"
    version = FIRST_SHARED_VERSION
    episode_length = 24
    descriptions: Sequence[str] = (
        "stack the cubes on the mark",
        "build a tower of three blocks on the green square",
        "pile the blocks up on the mark",
        "put the cubes on top of each other on the green patch",
        "please make a stack of the red cubes on the target",
        "stack all three blocks on the square",
    )
    bodies = """
        <body name="mark" mocap="true">
          <geom class="decor" type="box" size="0.035 0.035 0.001" rgba="0.1 0.7 0.2 1"/>
        </body>""" + "".join(
        f"""<body name="{cube}">
              <freejoint/><geom type="box" size="0.02 0.02 0.02" mass="0.06" rgba="0.9 0.1 0.1 1"/>
            </body>"""
        for cube in CUBES
    )

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        mark, *spots = scatter(rng, 4, PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.14)
        world.place("mark", (*mark, TABLE_HEIGHT + 0.001))
        for cube, spot in zip(CUBES, spots, strict=True):
            world.place(cube, (*spot, TABLE_HEIGHT + 0.02), yaw=rng.uniform(-0.5, 0.5))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        actions, mark = [], world.position("mark")[:2]
        for level, cube in enumerate(CUBES):
            (x, y, z), yaw = world.position(cube), world.yaw(cube)
            actions += [
                pointing_down((x, y, CLEAR), yaw=yaw),
                pointing_down((x, y, z), yaw=yaw, gripper_open=False),
                pointing_down((x, y, CLEAR), yaw=yaw, gripper_open=False),
                pointing_down((*mark, CLEAR), gripper_open=False),
                pointing_down((*mark, TABLE_HEIGHT + 0.024 + 0.04 * level)),
                pointing_down((*mark, CLEAR)),
            ]
        return actions

    def success(self, world: World) -> bool:
        places = np.array([world.position(cube) for cube in CUBES])
        on_mark = np.linalg.norm(places[:, :2] - world.position("mark")[:2], axis=1).max() < 0.04
        return bool(on_mark and places[:, 2].max() > TABLE_HEIGHT + 0.09 and all(map(world.let_go, CUBES)))


TASK = Tower()
