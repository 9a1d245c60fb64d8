from dataclasses import field, make_dataclass

import pytest

from tests.release import surface
from tests.release.surface import PINNED


def test_all_that_was_documented_still_works():
    assert not surface.breaks(PINNED, surface.surface()), "Programs rely on these. Keep them working."


def test_all_that_is_documented_is_pinned():
    assert not surface.unpinned(PINNED, surface.surface(), surface.manuals()), surface.__doc__


def test_all_that_is_pinned_is_documented():
    assert not surface.undocumented(PINNED, surface.manuals()), "The manual has to name these."


def accepted(before, now):
    before, now = (list(surface.describe("armkit.Thing", value)) for value in (before, now))
    return not surface.breaks(before, now) and not surface.unpinned(before, now, manual="")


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


def test_a_name_flag_or_setting_must_be_pinned_and_may_not_go():
    before = ["rlbench.demos=", "armkit eval PATH", "armkit eval --seed"]
    added = ["armkit eval --perturb", "armkit.Backend", "rlbench.goals="]
    assert not surface.breaks(before, before + added)
    assert surface.unpinned(before, before + added, manual="") == added
    assert surface.breaks(before + added, before) == added


def test_a_member_is_pinned_only_if_the_manual_names_it():
    members = ["armkit.Env.close(self)", "armkit.Env.warm_up(self)", "Policy.act(self)", "Policy.cache"]
    manual = "Call `Env.close` after the last `Policy.act`. There is no cache."
    assert surface.unpinned([], members, manual) == ["armkit.Env.close(self)", "Policy.act(self)"]
    assert surface.undocumented(members, manual) == ["armkit.Env.warm_up", "Policy.cache"]
