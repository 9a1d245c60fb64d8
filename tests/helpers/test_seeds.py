import itertools

import pytest

from armkit.helpers.errors import ArmkitError
from armkit.helpers.seeds import scene_seed


def test_no_two_scenes_share_a_seed_even_at_the_ends_of_the_ranges():
    streams = ["demo", "practice", "validation", "test"]
    calls = list(itertools.product(streams, [0, 1, 2, 2**32 - 1], [*range(10), 2**29 - 1]))
    seeds = {scene_seed(*call) for call in calls}
    assert len(seeds) == len(calls)
    assert min(seeds) >= 0 and max(seeds) < 2**63


@pytest.mark.parametrize(("seed", "index"), [(-1, 0), (2**32, 0), (0, -1), (0, 2**29)])
def test_numbers_that_could_collide_are_refused(seed, index):
    with pytest.raises(ArmkitError, match="must be from 0 to"):
        scene_seed("test", seed, index)
