import re
from dataclasses import fields
from pathlib import Path

import pytest
import yaml

from armkit.conf.compose import compose_config
from armkit.helpers.settings import from_plain


@pytest.mark.parametrize("recipe", ["paper", "fast"])
@pytest.mark.parametrize(("method", "file"), [("ARM", "arm.md"), ("QTE", "c2farm.md")])
def test_the_manual_gives_every_key_with_its_value(method, file, recipe):
    page = (Path(__file__).parents[2] / "docs" / file).read_text()
    rows = re.findall(r"^\| `(\w+)` \| (.+?) \| (.*?) \|", page.split("## Keys")[1].split("\n## ")[0], re.M)
    stated = {key: yaml.safe_load(fast if recipe == "fast" and fast else paper) for key, paper, fast in rows}
    config = compose_config([f"method={method}", f"recipe={recipe}"]).method
    assert stated.keys() == {field.name for field in fields(config)} - {"name"}
    assert from_plain(type(config), stated) == config


@pytest.mark.parametrize(("column", "method"), [(0, "SAC"), (1, "TD3")])
def test_the_manual_gives_every_key_of_the_baselines(column, method):
    page = (Path(__file__).parents[2] / "docs" / "baselines.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (.+?) \| (.*?) \|", page, re.M)
    stated = {key: yaml.safe_load(values[column]) for key, *values in rows if values[column]}
    config = compose_config([f"method={method}"]).method
    assert stated.keys() == {field.name for field in fields(config)} - {"name"}
    assert from_plain(type(config), stated) == config
