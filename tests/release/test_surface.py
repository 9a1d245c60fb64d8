from pathlib import Path

from tests.release import surface

PINNED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def test_the_public_surface_is_the_pinned_one():
    current = set(surface.surface())
    assert not PINNED - current, "Programs rely on these. Keep them working."
    assert not current - PINNED, f"Make these private, or pin them for good. {surface.__doc__}"
