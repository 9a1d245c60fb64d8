"""Bring the tool to one of three floating balls: the red one, or the one that a variation names."""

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

TOLERANCE = 0.025
LOWEST = TABLE_HEIGHT + 0.05
HIGHEST = LOWEST + 0.25
BALLS = ("target", "distractor0", "distractor1")
NAMED = ("blue", "yellow", "green")
PHRASINGS = (
    "reach the {} ball",
    "move the gripper to the {} ball",
    "touch the {} sphere",
    "go to the {} target",
    "bring the hand to the floating ball that is {}",
    "please reach for the {} one",
    "put the fingertips on the {} ball",
    "point at the {} sphere",
)


class ReachTarget:
    name = "reach_target"
    version = 1
    descriptions: Sequence[str] = phrased(PHRASINGS, "red")
    variations: Sequence["ReachTarget"] = ()
    _ball = BALLS[0]
    bodies = "".join(
        f"""<body name="{ball}" mocap="true">
              <geom name="{ball}" class="decor" size="0.025" rgba="0.92 0.08 0.08 1"/>
            </body>"""
        for ball in BALLS
    )

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        positions = scatter(rng, len(BALLS), (*PLACEMENT_LOW, LOWEST), (*PLACEMENT_HIGH, HIGHEST), apart=0.08)
        for ball, position in zip(BALLS, positions, strict=True):
            world.place(ball, position)
        for ball, colour in zip(BALLS[1:], rng.choice(OTHER_COLOURS, 2, replace=False), strict=True):
            world.paint(ball, colour)

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        return [pointing_down(world.position(self._ball))]

    def success(self, world: World) -> bool:
        return bool(np.linalg.norm(world.position("tool") - world.position(self._ball)) <= TOLERANCE)


class _ReachNamed(ReachTarget):
    def __init__(self, ball: str, colour: str) -> None:
        self._ball, self.descriptions = ball, phrased(PHRASINGS, colour)

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        super().arrange(world, rng)
        for ball, colour in zip(BALLS, NAMED, strict=True):
            world.paint(ball, COLOURS[colour])


TASK = ReachTarget()
TASK.variations = tuple(map(_ReachNamed, BALLS, NAMED))
