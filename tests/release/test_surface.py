from dataclasses import field, make_dataclass
from pathlib import Path

import pytest

from tests.release import surface

PINNED = Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_all_that_was_released_still_works():
    assert not surface.breaks(PINNED, surface.surface()), "Programs rely on these. Keep them working."


def test_no_name_becomes_public_by_accident():
    assert not surface.new_names(PINNED, surface.surface()), f"Make these private, or pin. {surface.__doc__}"


def accepted(before, now):
    before, now = (list(surface.describe("armkit.thing", value)) for value in (before, now))
    return not surface.breaks(before, now) and not surface.new_names(before, now)


@pytest.mark.parametrize(
    ("now", "fine"),
    [
        (lambda path, limit=1, *, device="cpu", goal=None, **rest: None, True),
        (lambda path, limit=1, extra=2, *, device="cpu", **rest: None, True),
        (lambda path=".", limit=1, device="cpu", **rest: None, True),
        (lambda path, limit=1, **rest: None, False),
        (lambda path, limit=1, *, device="cpu": None, False),
        (lambda folder, limit=1, *, device="cpu", **rest: None, False),
        (lambda path, limit=1, *, device="cpu", goal, **rest: None, False),
        (lambda path, extra=2, limit=1, *, device="cpu", **rest: None, False),
        (lambda path, *, limit=1, device="cpu", **rest: None, False),
        (lambda path, limit, *, device="cpu", **rest: None, False),
        (lambda path, limit=2, *, device="cpu", **rest: None, False),
    ],
)
def test_a_function_may_gain_optional_arguments_and_lose_nothing(now, fine):
    assert accepted(lambda path, limit=1, *, device="cpu", **rest: None, now) == fine


def config(*required, kw_only=True, **optional):
    fields = [*required, *((name, object, field(default=value)) for name, value in optional.items())]
    return make_dataclass("Config", fields, frozen=True, kw_only=kw_only)


@pytest.mark.parametrize(
    ("now", "fine"),
    [
        (config("name", speed=0.1, rule="auto"), True),
        (config("name"), False),
        (config("name", velocity=0.1), False),
        (config("name", "rule", speed=0.1), False),
        (config("name", "speed"), False),
    ],
)
def test_a_config_may_gain_optional_fields_and_lose_nothing(now, fine):
    assert accepted(config("name", speed=0.1), now) == fine


def test_a_record_that_is_built_by_position_keeps_its_order():
    before = config("name", speed=0.1, kw_only=False)
    assert accepted(before, config("name", speed=0.1, rule="auto", kw_only=False))
    assert not accepted(before, config("name", rule="auto", speed=0.1, kw_only=False))


def test_a_default_that_is_a_config_may_gain_fields():
    def taking(default):
        return lambda demo, config=default: None

    before = taking(config(speed=0.1)())
    assert accepted(before, taking(config(rule="auto", speed=0.1)()))
    assert not accepted(before, taking(config(speed=0.2)()))


def test_settings_and_flags_may_come_but_not_go():
    before = ["rlbench.demos=", "armkit eval PATH", "armkit eval --seed"]
    more = [*before, "rlbench.goals=", "armkit eval --perturb"]
    assert not surface.breaks(before, more) and not surface.new_names(before, more)
    assert surface.breaks(more, before) == ["armkit eval --perturb", "rlbench.goals="]
    assert surface.new_names(before, [*before, "armkit.Backend", "armkit check NAME"]) == [
        "armkit check NAME",
        "armkit.Backend",
    ]
