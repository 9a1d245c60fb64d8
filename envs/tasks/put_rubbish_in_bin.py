"""Drop a wad of paper into a bin, and leave two tomatoes where they are."""

from collections.abc import Sequence

import numpy as np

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

TOMATOES = ("tomato0", "tomato1")
RADIUS = 0.024
"""Of the rubbish and the tomatoes."""
BIN_HALF_WIDTH = 0.065
BIN_HEIGHT = 0.10
_BIN_WALLS = "".join(
    f"""<geom type="box" size="0.004 {BIN_HALF_WIDTH + 0.004} {BIN_HEIGHT / 2}" euler="0 0 {angle}"
              pos="{BIN_HALF_WIDTH * np.cos(angle)} {BIN_HALF_WIDTH * np.sin(angle)} {BIN_HEIGHT / 2}"
              rgba="0.14 0.36 0.62 1"/>"""
    for angle in np.arange(4) * np.pi / 2
)


class PutRubbishInBin:
    name = "put_rubbish_in_bin"
    version = 1
    descriptions: Sequence[str] = (
        "put the rubbish in the bin",
        "throw the paper away",
        "drop the trash into the basket",
        "pick up the crumpled paper and place it in the bin",
        "please dispose of the garbage",
        "toss the waste in the trash can",
    )
    bodies = f"""
        <body name="bin" mocap="true">
          {_BIN_WALLS}
          <geom class="decor" type="box" size="{BIN_HALF_WIDTH} {BIN_HALF_WIDTH} 0.001" rgba="0.1 0.2 0.3 1"/>
        </body>
        <body name="rubbish">
          <freejoint/>
          <geom type="box" size="{RADIUS} {RADIUS} {RADIUS}" mass="0.05" group="3"/>
          <geom class="decor" type="box" size="0.02 0.02 0.02" euler="0.5 0.2 0" rgba="1 1 1 1"/>
          <geom class="decor" type="box" size="0.02 0.02 0.02" euler="-0.3 0.6 0.4" rgba="0.94 0.97 1 1"/>
          <geom class="decor" type="box" size="0.02 0.02 0.02" euler="0.1 -0.4 0.9" rgba="0.88 0.93 1 1"/>
        </body>""" + "".join(
        f"""<body name="{tomato}">
              <freejoint/>
              <geom size="{RADIUS}" mass="0.06" condim="6" friction="0.6 0.01 0.004" rgba="0.9 0.12 0.08 1"/>
              <geom class="decor" size="0.008" pos="0 0 {RADIUS - 0.004}" rgba="0.1 0.5 0.15 1"/>
            </body>"""
        for tomato in TOMATOES
    )

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        while True:
            bin_xy, *spots = scatter(rng, 4, PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.10)
            # The hand must fit between the bin and the rubbish, and the front camera must see past the bin.
            gaps = np.linalg.norm(spots - bin_xy, axis=1)
            if gaps.min() >= 0.13 and gaps[0] >= 0.20 and abs(spots[0][1] - bin_xy[1]) >= 0.14:
                break
        world.place("bin", (*bin_xy, TABLE_HEIGHT), yaw=random_yaw(rng))
        for body, (x, y) in zip(("rubbish", *TOMATOES), spots, strict=True):
            world.place(body, (x, y, TABLE_HEIGHT + RADIUS), yaw=random_yaw(rng))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        clear = TABLE_HEIGHT + BIN_HEIGHT + 0.06
        lift = pick_up(world.position("rubbish"), lift_to=clear, yaw=world.yaw("rubbish"))
        return [*lift, pointing_down((*world.position("bin")[:2], clear))]

    def success(self, world: World) -> bool:
        x, y, z = (world.position("rubbish") - world.position("bin")) @ world.rotation("bin")
        inside = max(abs(x), abs(y)) < BIN_HALF_WIDTH and z < BIN_HEIGHT - RADIUS
        return bool(inside and world.let_go("rubbish"))


TASK = PutRubbishInBin()
