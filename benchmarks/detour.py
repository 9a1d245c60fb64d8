"""`pick_up_cup`, shown by an expert who first visits a needless pose, high up and to one side."""

from collections.abc import Sequence

from armkit.envs.simulator.world import World
from armkit.envs.task import TABLE_HEIGHT, pointing_down
from armkit.envs.tasks.pick_up_cup import PickUpCup
from armkit.helpers.camera import FloatArray


class Detour(PickUpCup):
    name = "detour"

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        x, y, _ = world.position(self.wanted)
        return [pointing_down((x, y - 0.15, TABLE_HEIGHT + 0.35)), *super().waypoints(world)]


TASK = Detour()
