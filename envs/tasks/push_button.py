"""Press the red one of two buttons, or the one of three that a variation names."""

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

BUTTONS = ("target", "distractor")
HEIGHT = 0.045
TRAVEL = 0.015
PRESSED = 0.012
UNTOUCHED = 0.003
NAMED = ("blue", "yellow", "green")
PHRASINGS = (
    "push the {} button",
    "press the {} button down",
    "hit the {} switch",
    "click the button that is {}",
    "please press the {} button",
    "use a finger to depress the {} button",
    "push down on the {} key",
    "activate the {} switch",
)


def _button(name: str) -> str:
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


class PushButton:
    name = "push_button"
    version = 1
    descriptions: Sequence[str] = phrased(PHRASINGS, "red")
    variations: Sequence["PushButton"] = ()
    bodies = "".join(map(_button, BUTTONS))
    _buttons: Sequence[str] = BUTTONS
    _wanted = BUTTONS[0]

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        self._place(world, rng)
        world.paint("distractor", rng.choice(OTHER_COLOURS))

    def _place(self, world: World, rng: np.random.Generator) -> None:
        spots = scatter(rng, len(self._buttons), PLACEMENT_LOW, PLACEMENT_HIGH, apart=0.12)
        for button, (x, y) in zip(self._buttons, spots, strict=True):
            world.place(button, (x, y, TABLE_HEIGHT), yaw=rng.uniform(-np.pi / 4, np.pi / 4))

    def waypoints(self, world: World) -> Sequence[FloatArray]:
        x, y, z = world.position(self._wanted)
        return [
            pointing_down((x, y, z + HEIGHT + 0.08), gripper_open=False),
            pointing_down((x, y, z + HEIGHT - TRAVEL), gripper_open=False),
        ]

    def success(self, world: World) -> bool:
        others = (world.joint_position(button) for button in self._buttons if button != self._wanted)
        if world.joint_position(self._wanted) < PRESSED or max(others) >= UNTOUCHED:
            return False
        # A flailing arm can land on the button by chance, so only a finger counts.
        contacts = world.data.contact.geom
        on_button = contacts[(contacts == world.model.geom(self._wanted).id).any(axis=1)]
        return any(world.model.geom(finger).id in on_button for finger in ("left_finger", "right_finger"))


class _PushNamed(PushButton):
    bodies = "".join(map(_button, NAMED))
    _buttons = NAMED

    def __init__(self, colour: str) -> None:
        self._wanted, self.descriptions = colour, phrased(PHRASINGS, colour)

    def arrange(self, world: World, rng: np.random.Generator) -> None:
        self._place(world, rng)
        for colour in NAMED:
            world.paint(colour, COLOURS[colour])


TASK = PushButton()
TASK.variations = tuple(map(_PushNamed, NAMED))
