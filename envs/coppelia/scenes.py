"""RLBench takes no seed: it draws its scenes from the global generators of NumPy and Python."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from armkit.helpers.demo import Demo
from armkit.helpers.demo_layout import TRAJECTORY_FILE
from armkit.helpers.trajectory import Trajectory


class SceneRandomness:
    """An episode's own state of the global generators, so that it and the caller never disturb each other."""

    def __init__(self, seed: int) -> None:
        self._numpy = np.random.RandomState(np.random.MT19937(seed)).get_state()
        self._python = random.Random(int(seed)).getstate()

    @contextmanager
    def in_force(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        numpy, python = np.random.get_state(), random.getstate()
        np.random.set_state(self._numpy)
        random.setstate(self._python)
        self._numpy, self._python = numpy, python


def stored_scene(demo: Demo) -> SimpleNamespace:
    """All that either fork's `reset_to_demo` reads of a demo, whichever of them recorded it."""
    trajectory = Trajectory(demo.path / TRAJECTORY_FILE)
    state = trajectory.random_state()
    return SimpleNamespace(
        restore_state=lambda: np.random.set_state(state),
        num_reset_attempts=trajectory.reset_attempts(),
        _observations=[SimpleNamespace(misc={"variation_index": demo.variation})],
    )
