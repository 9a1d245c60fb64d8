"""Press the red one of two buttons, or the one of three that a variation names."""

from collections.abc import Sequence

import numpy as np

from armkit.envs.colour_task import ColourTask
from armkit.envs.simulator.world import World
from armkit.envs.task import PLACEMENT_HIGH, PLACEMENT_LOW, TABLE_HEIGHT, pointing_down, random_yaw, scatter
from armkit.helpers.camera import FloatArray

HEIGHT = 0.045
TRAVEL = 0.015
PRESSED = 0.012
UNTOUCHED = 0.003


class PushButton(ColourTask):
    name = "push_button"
    version = 1
    phrasings = (
        "push the {} button",
        "press the {} button down",
        "hit the {} switch",
        "click the button that is {}",
        "please press the {} button",
        "use a finger to depress the {} button",
        "push down on the {} key",
        "activate the {} switch",
    )
    objects = ("target", "distractor")

    def object_mjcf(self, name: str) -> str:
        """Friction in place of a spring keeps it down, so pressing the wrong one cannot be taken back."""
        return f"""
            <body name="{name}" mocap="true">
              <geom type="box" size="0.042 0.042 0.013" pos="0 0 0.013" contype="0" rgba="0.88 0.89 0.91 1"/>
              <body gravcomp="1">
                <joint name="{name}" type="slide" axis="0 0 -1" range="0 {TRAVEL}" armature="1" damping="40"
                       frictionloss="3" solreflimit="0.01 1" solimplimit="0.97 0.995 0.001"/>
                <geom name="{name}" type="cylinder" size="0.025" fromto="0 0 0.022 0 0 {HEIGHT}" mass="0.05"
                      contype="0" rgba="0.92 0.08 0.08 1"/>
              </body>
            </body>"""

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        spots = scatter(rng, len(self.objects), PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.12)
        for button, (x, y) in zip(self.objects, spots, strict=True):
            world.place(button, (x, y, TABLE_HEIGHT), yaw=random_yaw(rng))
        self.paint_objects(world, rng)

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        x, y, z = world.position(self.wanted)
        return [
            pointing_down((x, y, z + HEIGHT + 0.08), gripper_open=False),
            pointing_down((x, y, z + HEIGHT - TRAVEL), gripper_open=False),
        ]

    def success(self, world: World) -> bool:
        others = (world.joint_position(button) for button in self.objects if button != self.wanted)
        if world.joint_position(self.wanted) < PRESSED or max(others) >= UNTOUCHED:
            return False
        # A flailing arm can land on the button by chance, so only a finger counts.
        return world.finger_touches(world.model.geom(self.wanted).id)


TASK = PushButton()
