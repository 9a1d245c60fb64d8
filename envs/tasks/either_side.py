"""Set a cube down on either side of a post. The demos show both sides, and their mean is the post."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.simulator.world import World
from armkit.envs.task import FIRST_SHARED_VERSION, TABLE_HEIGHT, pick_up, pointing_down
from armkit.helpers.camera import FloatArray

SIDES = np.array([(0, 0.11), (0, -0.11)])
"""The two right places, as x and y from the post."""
TOLERANCE = 0.025


class EitherSide:
    name = "either_side"
    version = FIRST_SHARED_VERSION
    descriptions: Sequence[str] = (
        "put the cube beside the post",
        "place the block next to the post",
        "set the cube down on either side of the peg",
        "move the red cube to the left or the right of the post",
        "please put the block alongside the blue post",
        "leave the cube at one side of the peg",
    )
    bodies = """
        <body name="cube">
          <freejoint/><geom type="box" size="0.02 0.02 0.02" mass="0.06" rgba="0.9 0.1 0.1 1"/>
        </body>
        <body name="post" mocap="true">
          <geom type="cylinder" size="0.02 0.015" rgba="0.1 0.3 0.9 1"/>
        </body>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        world.place("post", (*rng.uniform((0.1, -0.13), (0.22, 0.13)), TABLE_HEIGHT + 0.015))
        cube = rng.uniform((0.33, -0.25), (0.4, 0.25))
        world.place("cube", (*cube, TABLE_HEIGHT + 0.02), yaw=rng.uniform(-0.5, 0.5))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        (x, y, z), post = world.position("cube"), world.position("post")[:2]
        # The post's last micrometre chooses the side, so a seed repeats it and no camera can tell.
        place = post + SIDES[int(1e6 * post[0]) % 2]
        return [
            *pick_up((x, y, z), lift_to=z + 0.10, yaw=world.yaw("cube")),
            pointing_down((*place, z + 0.10), gripper_open=False),
            pointing_down((*place, z + 0.004)),
        ]

    def success(self, world: World) -> bool:
        gaps = world.position("cube")[:2] - world.position("post")[:2] - SIDES
        return bool(np.linalg.norm(gaps, axis=1).min() < TOLERANCE and world.let_go("cube"))


TASK = EitherSide()
