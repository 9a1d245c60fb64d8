"""Pick up the red one of three blocks, and hold it at a floating ball."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import (
    OTHER_COLOURS,
    PLACEMENT_HIGH,
    PLACEMENT_LOW,
    TABLE_HEIGHT,
    pointing_down,
    scatter,
)
from armkit.helpers.camera import FloatArray

BLOCKS = ("block", "distractor0", "distractor1")
HALF_HEIGHT = 0.02
TOLERANCE = 0.025
LOWEST = TABLE_HEIGHT + 0.15
HIGHEST = LOWEST + 0.15
GREEN, *NOT_GREEN = OTHER_COLOURS


class PickAndLift:
    name = "pick_and_lift"
    version = 1
    descriptions: Sequence[str] = ("lift the red block to the green ball", "hold the red block at the target")
    # A block is as long as the gripper is wide, so the gripper has to turn to it.
    bodies = f"""
        <body name="target" mocap="true">
          <geom class="decor" size="{TOLERANCE}" rgba="{GREEN[0]} {GREEN[1]} {GREEN[2]} 1"/>
        </body>""" + "".join(
        f"""<body name="{block}">
              <freejoint/>
              <geom name="{block}" type="box" size="0.04 0.02 {HALF_HEIGHT}" mass="0.1"
                    rgba="0.92 0.08 0.08 1"/>
            </body>"""
        for block in BLOCKS
    )

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        spots = scatter(rng, len(BLOCKS), PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.11)
        for block, (x, y) in zip(BLOCKS, spots, strict=True):
            world.place(block, (x, y, TABLE_HEIGHT + HALF_HEIGHT), yaw=rng.uniform(-np.pi / 4, np.pi / 4))
        for block, colour in zip(BLOCKS[1:], rng.choice(NOT_GREEN, 2, replace=False), strict=True):
            world.paint(block, colour)
        world.place("target", rng.uniform((*PLACEMENT_LOW, LOWEST), (*PLACEMENT_HIGH, HIGHEST)))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        (x, y, z), yaw = world.position("block"), world.yaw("block")
        return [
            pointing_down((x, y, z + 0.10), yaw=yaw),
            pointing_down((x, y, z), yaw=yaw, gripper_open=False),
            pointing_down((x, y, z + 0.08), yaw=yaw, gripper_open=False),
            pointing_down(world.position("target"), gripper_open=False),
        ]

    def success(self, world: World) -> bool:
        gap = np.linalg.norm(world.position("block") - world.position("target"))
        return bool(gap <= TOLERANCE and world.holding("block"))


TASK = PickAndLift()
