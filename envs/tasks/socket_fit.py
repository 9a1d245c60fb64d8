"""Put a square bar into a square socket, with 3 mm to spare on each side."""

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

_WALLS = "".join(
    f"""<geom type="box" pos="{x * 0.033} {y * 0.033} 0.02"
              size="{0.01 if x else 0.043} {0.01 if y else 0.043} 0.02" rgba="0.1 0.3 0.9 1"/>"""
    for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
)


class SocketFit:
    name = "socket_fit"
    version = FIRST_SHARED_VERSION
    descriptions: Sequence[str] = (
        "put the bar into the socket",
        "insert the peg into the square hole",
        "fit the red bar in the blue socket",
        "pick up the bar and slot it into its holder",
        "please plug the peg into the socket",
        "lower the bar into the hole",
    )
    bodies = f"""
        <body name="socket" mocap="true">{_WALLS}</body>
        <body name="bar">
          <freejoint/><geom type="box" size="0.02 0.02 0.045" mass="0.1" rgba="0.9 0.1 0.1 1"/>
        </body>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        socket, bar = scatter(rng, 2, PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.17)
        world.place("socket", (*socket, TABLE_HEIGHT), yaw=rng.uniform(-0.5, 0.5))
        world.place("bar", (*bar, TABLE_HEIGHT + 0.045), yaw=rng.uniform(-0.5, 0.5))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        bar, socket = (world.position(body)[:2] for body in ("bar", "socket"))
        grasp, fit = world.yaw("bar"), world.yaw("socket")
        return [
            pointing_down((*bar, TABLE_HEIGHT + 0.17), yaw=grasp),
            pointing_down((*bar, TABLE_HEIGHT + 0.075), yaw=grasp, gripper_open=False),
            pointing_down((*bar, TABLE_HEIGHT + 0.17), yaw=grasp, gripper_open=False),
            pointing_down((*socket, TABLE_HEIGHT + 0.14), yaw=fit, gripper_open=False),
            pointing_down((*socket, TABLE_HEIGHT + 0.078), yaw=fit, gripper_open=False),
        ]

    def success(self, world: World) -> bool:
        bar = world.position("bar")
        is_centred = np.linalg.norm(bar[:2] - world.position("socket")[:2]) < 0.01
        return bool(is_centred and bar[2] < TABLE_HEIGHT + 0.06)


TASK = SocketFit()
