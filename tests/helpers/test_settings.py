import math
from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest

from armkit import ArmConfig
from armkit.envs.config import EnvConfig
from armkit.helpers.errors import ArmkitError
from armkit.helpers.settings import from_plain, to_plain


@dataclass(frozen=True)
class Settings:
    count: int = 1
    rate: float | None = 0.5
    size: tuple[int, int] = (1, 2)
    names: tuple[str, ...] = ()
    folder: Path | None = None
    backend: Literal["mujoco", "none"] | None = None
    on: bool = False


def test_forms_that_people_type_are_read_and_survive_a_round_trip():
    typed = {"count": "4e4", "rate": "None", "names": "front", "folder": "~/a b", "backend": "none"}
    settings = from_plain(Settings, typed)
    assert settings == Settings(40_000, None, (1, 2), ("front",), Path.home() / "a b", "none")
    assert from_plain(Settings, to_plain(settings)) == settings


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"cuont": 1}, "Did you mean 'group.count'"),
        ({"count": 1.5}, "group.count must be a whole number"),
        ({"count": True}, "group.count must be a whole number"),
        ({"rate": float("nan")}, "group.rate must be a finite number"),
        ({"size": [1]}, "group.size must be a list of 2"),
        ({"on": "maybe"}, "group.on must be true or false"),
        ({"backend": "mojoco"}, "Did you mean 'mujoco'"),
        (3, "group must be a group of keys"),
    ],
)
def test_mistakes_name_their_key(data, message):
    with pytest.raises(ArmkitError, match=message):
        from_plain(Settings, data, prefix="group.")


@pytest.mark.parametrize("hint", [list[int], tuple, dict[str, int] | None])
def test_a_setting_of_a_type_that_cannot_be_read_is_explained(hint):
    with pytest.raises(ArmkitError, match=r"method\.widths is declared as .*tuple\[int, \.\.\.\]"):
        from_plain(make_dataclass("Settings", [("widths", hint)]), {"widths": [1, 2]}, prefix="method.")


@dataclass(frozen=True)
class Part:
    width: int = 1


@pytest.mark.parametrize(
    ("hint", "given", "value"),
    [
        (Literal["none", "batch"] | None, None, None),
        (Literal["none", "batch"] | None, "null", None),
        (int, "2.", 2),
        (int | tuple[int, ...], "[4]", (4,)),
        (str | int, "4", 4),
        (str | Path, "a", "a"),
        (Part | None, "null", None),
        (tuple[Part, ...], [Part(2), {"width": "3"}], (Part(2), Part(3))),
        (Annotated[int | None, {"help": "notes of a plug-in's own"}], "3", 3),
    ],
)
def test_the_types_that_a_plug_in_may_declare(hint, given, value):
    read = from_plain(make_dataclass("Settings", [("x", hint)]), {"x": given}).x
    assert read == value and type(read) is type(value)


@pytest.mark.parametrize(
    ("hint", "given", "rule"),
    [
        (None | int, "abc", "a whole number"),
        (Path, "null", "a path"),
        (tuple[int, int], "null", "a list of 2"),
    ],
)
def test_a_wrong_value_of_any_such_type_is_explained(hint, given, rule):
    with pytest.raises(ArmkitError, match=f"x must be {rule}"):
        from_plain(make_dataclass("Settings", [("x", hint)]), {"x": given})


@dataclass(frozen=True, kw_only=True)
class OtherDefaults(ArmConfig):
    discount: float = 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: OtherDefaults(discount=7), "method.discount must be from 0 to 1, not 7"),
        (lambda: ArmConfig(crop_shape=(16, 0)), "method.crop_shape must be a list of sizes above 0"),
        (lambda: ArmConfig(qattention_filters=[]), "method.qattention_filters must be a list of sizes"),
        (lambda: ArmConfig(pose_width=-0.5), "method.pose_width must be at least 1"),
        (lambda: ArmConfig(alpha=np.float32("nan")), "method.alpha must be 0 or more"),
        (lambda: EnvConfig(variation=-1), "rlbench.variation must be 0 or more, or all, or null"),
    ],
)
def test_ranges_hold_for_configs_that_are_built_in_python(make, message):
    with pytest.raises(ArmkitError, match=message):
        make()


def test_a_config_takes_the_numbers_and_lists_that_python_callers_have():
    config = ArmConfig(crop_shape=[8, 8], pose_width=np.int64(4), actor_q_start=math.inf)
    assert (config.crop_shape, config.pose_width, config.actor_q_start) == ([8, 8], 4, math.inf)
