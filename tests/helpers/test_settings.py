from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import Literal

import pytest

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
