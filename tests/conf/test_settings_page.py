import re
import runpy
from dataclasses import dataclass
from pathlib import Path

import pytest

from armkit.agents.config import MethodConfig
from armkit.agents.methods import built_in
from armkit.conf.compose import compose_config

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_settings.py"))
PAGE = SCRIPT["PAGE"].read_text()


@dataclass(frozen=True, kw_only=True)
class Undocumented(MethodConfig):
    discount: float = 0.5
    width: int = 8


def test_the_page_is_current():
    assert SCRIPT["page"]() == PAGE, "Run python docs/make_settings.py."


def test_the_page_has_every_setting_of_every_method():
    keys = {key for method in built_in() for key in compose_config([f"method={method}"]).by_key()}
    listed = set(re.findall(r"^\| `(?!cluster)([\w.]+)` \|", PAGE, re.MULTILINE))
    assert listed == keys - {"recipe"}


def test_a_setting_needs_a_docstring_of_its_own_or_an_inherited_one():
    assert SCRIPT["meaning"](Undocumented, "discount") == SCRIPT["meaning"](MethodConfig, "discount")
    with pytest.raises(ValueError, match=r"Undocumented\.width has no docstring"):
        SCRIPT["meaning"](Undocumented, "width")


def test_a_row_shows_what_a_recipe_changes_for_each_method():
    fast = "`[128,128]`; C2FARM, QTE: `[80,80]`; SAC, TD3: `[64,64]`"
    assert f"| `rlbench.camera_resolution` | `[128,128]` | {fast} | `[64,64]` |" in PAGE
