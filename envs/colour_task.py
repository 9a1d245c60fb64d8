"""A base for the built-in tasks in which only colour tells the wanted object from the others."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike

from armkit.envs.simulator.world import World

OTHER_COLOURS = {
    "green": (0.10, 0.70, 0.20),
    "blue": (0.12, 0.30, 0.95),
    "yellow": (0.98, 0.85, 0.10),
    "cyan": (0.10, 0.80, 0.85),
    "magenta": (0.85, 0.20, 0.85),
    "purple": (0.45, 0.15, 0.70),
    "orange": (0.98, 0.55, 0.08),
    "black": (0.15, 0.15, 0.17),
}
"""For distractors, where the object that counts is red."""
_SHADES = {
    "red": ("crimson", "scarlet"),
    "green": ("lime", "emerald"),
    "blue": ("navy", "azure"),
    "yellow": ("golden", "lemon"),
    "purple": ("violet", "lilac"),
}


class ColourTask(ABC):
    """Variation 0 wants the red object. Variations 1 to 3 share a scene, and each wants one of `colours`."""

    phrasings: Sequence[str]
    """Sentences with `{}` for the colour."""
    objects: Sequence[str]
    """The names of their bodies, the red one first. In variations 1 to 3, each is named after its colour."""
    colours: Sequence[str] = ("blue", "yellow", "green")
    distractor_colours: Sequence[tuple[float, float, float]] = tuple(OTHER_COLOURS.values())
    other_bodies = ""

    def __init__(self, colour: str | None = None) -> None:
        self._is_variation_0 = colour is None
        self.variations = [type(self)(each) for each in self.colours] if self._is_variation_0 else []
        if not self._is_variation_0:
            self.objects = self.colours
        self.wanted = colour or self.objects[0]
        self.bodies = self.other_bodies + "".join(map(self.object_mjcf, self.objects))
        self.descriptions = _sentences(self.phrasings, colour or "red")

    @abstractmethod
    def object_mjcf(self, name: str) -> str:
        """One of the objects, in red."""

    def paint_object(self, world: World, name: str, rgb: ArrayLike) -> None:
        world.paint(name, rgb)

    def paint_objects(self, world: World, rng: np.random.Generator) -> None:
        # Every variation draws these, so that the draws which follow do not depend on the variation.
        drawn = rng.choice(self.distractor_colours, len(self.objects) - 1, replace=False)
        if self._is_variation_0:
            for name, rgb in zip(self.objects[1:], drawn, strict=True):
                self.paint_object(world, name, rgb)
        else:
            for colour in self.colours:
                self.paint_object(world, colour, OTHER_COLOURS[colour])


def _sentences(phrasings: Sequence[str], colour: str) -> tuple[str, ...]:
    """Each phrasing with the colour, and then the first few with other words for it."""
    words = [*[colour] * len(phrasings), *_SHADES[colour]]
    return tuple(phrasing.format(word) for phrasing, word in zip(cycle(phrasings), words))
