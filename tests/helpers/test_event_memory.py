import numpy as np
import pytest

from armkit.helpers.event_memory import COUNT_ONLY, MOST_ARRIVALS, WITH_ORIGIN, recall

PLACES = {
    "start": (0.1, 0.3, 1.1),
    "up": (0.3, 0.0, 0.9),
    "tap": (0.3, 0.0, 0.8),
    "miss": (0.3, 0.04, 0.8),
}


def memories(route, size=COUNT_ONLY):
    """At each stop after the start. A name in capitals has the gripper closed."""
    names = ["start", *route.split()]
    positions = np.array([PLACES[name.lower()] for name in names])
    positions += np.random.default_rng(0).uniform(-0.004, 0.004, positions.shape)
    is_open = np.array([name.islower() for name in names])
    return np.array([recall(positions[:end], is_open[:end], size) for end in range(2, len(names) + 1)])


@pytest.mark.parametrize(
    ("route", "counts"),
    [
        ("up tap up tap up", [1, 1, 1, 2, 2]),
        ("up miss up tap up tap up", [1, 1, 1, 1, 1, 2, 2]),
        ("up tap up tap up miss up", [1, 1, 1, 2, 2, 1, 2]),
        ("up up up tap tap up up", [1] * 7),
        ("up UP up UP up", [1, 1, 1, 2, 2]),
    ],
)
def test_repeats_are_counted_and_misses_and_waits_are_not(route, counts):
    assert memories(route)[:, 0].tolist() == counts


def test_the_count_rises_to_its_limit():
    assert memories("up" + " tap up" * 14)[2::2, 0].tolist() == [*range(1, 13), MOST_ARRIVALS, MOST_ARRIVALS]


def test_the_origin_is_the_last_other_place():
    origins = memories("start up tap up up", WITH_ORIGIN)[:, 1:]
    expected = [(0, 0, 0), (-0.2, 0.3, 0.2), (0, 0, 0.1), (0, 0, -0.1), (0, 0, -0.1)]
    np.testing.assert_allclose(origins, expected, atol=0.01)
