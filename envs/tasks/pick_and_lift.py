"""Pick up one of three blocks, red or as a variation names it, and hold it at a floating ball."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import (
    COLOURS,
    OTHER_COLOURS,
    PLACEMENT_HIGH,
    PLACEMENT_LOW,
    TABLE_HEIGHT,
    phrased,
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
NAMED = ("blue", "yellow", "purple")
PHRASINGS = (
    "lift the {} block to the green ball",
    "hold the {} block at the target",
    "pick up the {} block and raise it to the floating sphere",
    "grasp the {} cube and bring it up to the ball",
    "take the block that is {} and carry it to the target",
    "please pick up the {} block",
    "grab the {} brick and lift it",
    "raise the {} box into the air",
)


class PickAndLift:
    name = "pick_and_lift"
    version = 1
    descriptions: Sequence[str] = phrased(PHRASINGS, "red")
    variations: Sequence["PickAndLift"] = ()
    _block = BLOCKS[0]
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
        (x, y, z), yaw = world.position(self._block), world.yaw(self._block)
        return [
            pointing_down((x, y, z + 0.10), yaw=yaw),
            pointing_down((x, y, z), yaw=yaw, gripper_open=False),
            pointing_down((x, y, z + 0.08), yaw=yaw, gripper_open=False),
            pointing_down(world.position("target"), gripper_open=False),
        ]

    def success(self, world: World) -> bool:
        gap = np.linalg.norm(world.position(self._block) - world.position("target"))
        return bool(gap <= TOLERANCE and world.holding(self._block))


class _LiftNamed(PickAndLift):
    def __init__(self, block: str, colour: str) -> None:
        self._block, self.descriptions = block, phrased(PHRASINGS, colour)

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        super().arrange(world, rng)
        for block, colour in zip(BLOCKS, NAMED, strict=True):
            world.paint(block, COLOURS[colour])


TASK = PickAndLift()
TASK.variations = tuple(map(_LiftNamed, BLOCKS, NAMED))
