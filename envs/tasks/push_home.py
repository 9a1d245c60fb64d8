"""Push a disc that is too wide to grasp onto a mark in any direction. Each pose depends on both."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import FIRST_SHARED_VERSION, TABLE_HEIGHT, pointing_down
from armkit.helpers.camera import FloatArray

RADIUS = 0.045
DISTANCE = 0.12
"""From the disc to the mark, at the start."""


class PushHome:
    name = "push_home"
    version = FIRST_SHARED_VERSION
    descriptions: Sequence[str] = (
        "push the disc onto the mark",
        "slide the puck to the green spot",
        "shove the red disc onto the target",
        "move the disc over the mark by pushing it",
        "please nudge the puck onto the green circle",
        "slide the disc across the table to the mark",
    )
    bodies = f"""
        <body name="mark" mocap="true">
          <geom class="decor" type="cylinder" size="0.04 0.001" rgba="0.1 0.7 0.2 1"/>
        </body>
        <body name="disc">
          <freejoint/><geom type="cylinder" size="{RADIUS} 0.015" mass="0.15" rgba="0.9 0.1 0.1 1"/>
        </body>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        disc, angle = rng.uniform((0.2, -0.12), (0.3, 0.12)), rng.uniform(-np.pi, np.pi)
        mark = disc + DISTANCE * np.array([np.cos(angle), np.sin(angle)])
        world.place("disc", (*disc, TABLE_HEIGHT + 0.015))
        world.place("mark", (*mark, TABLE_HEIGHT + 0.001))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        disc, mark = (world.position(body)[:2] for body in ("disc", "mark"))
        direction = (mark - disc) / np.linalg.norm(mark - disc)
        behind, end = disc - 0.085 * direction, mark - 0.05 * direction
        return [
            pointing_down((*behind, TABLE_HEIGHT + 0.10), gripper_open=False),
            pointing_down((*behind, TABLE_HEIGHT + 0.015), gripper_open=False),
            pointing_down((*end, TABLE_HEIGHT + 0.015), gripper_open=False),
        ]

    def success(self, world: World) -> bool:
        return bool(np.linalg.norm(world.position("disc")[:2] - world.position("mark")[:2]) < RADIUS)


TASK = PushHome()
