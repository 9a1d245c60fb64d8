"""Press the red one of two buttons."""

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

BUTTONS = ("target", "distractor")
HEIGHT = 0.045
TRAVEL = 0.015
PRESSED = 0.012
UNTOUCHED = 0.003


class PushButton:
    name = "push_button"
    version = 1
    descriptions: Sequence[str] = ("push the red button", "press the red button down")
    # Friction in place of a spring keeps a button down, so pressing the wrong one cannot be taken back.
    bodies = "".join(
        f"""<body name="{button}" mocap="true">
              <geom type="box" size="0.042 0.042 0.013" pos="0 0 0.013" contype="0" rgba="0.88 0.89 0.91 1"/>
              <body gravcomp="1">
                <joint name="{button}" type="slide" axis="0 0 -1" range="0 {TRAVEL}" armature="1" damping="40"
                       frictionloss="3" solreflimit="0.01 1" solimplimit="0.97 0.995 0.001"/>
                <geom name="{button}" type="cylinder" size="0.025" fromto="0 0 0.022 0 0 {HEIGHT}" mass="0.05"
                      contype="0" rgba="0.92 0.08 0.08 1"/>
              </body>
            </body>"""
        for button in BUTTONS
    )

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        spots = scatter(rng, len(BUTTONS), PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.12)
        for button, (x, y) in zip(BUTTONS, spots, strict=True):
            world.place(button, (x, y, TABLE_HEIGHT), yaw=rng.uniform(-np.pi / 4, np.pi / 4))
        world.paint("distractor", rng.choice(OTHER_COLOURS))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        x, y, z = world.position("target")
        return [
            pointing_down((x, y, z + HEIGHT + 0.08), gripper_open=False),
            pointing_down((x, y, z + HEIGHT - TRAVEL), gripper_open=False),
        ]

    def success(self, world: World) -> bool:
        if world.joint_position("target") < PRESSED or world.joint_position("distractor") >= UNTOUCHED:
            return False
        # A flailing arm can land on the button by chance, so only a finger counts.
        contacts = world.data.contact.geom
        on_button = contacts[(contacts == world.model.geom("target").id).any(axis=1)]
        return any(world.model.geom(finger).id in on_button for finger in ("left_finger", "right_finger"))


TASK = PushButton()
