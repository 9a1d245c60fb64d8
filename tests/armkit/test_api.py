import re
from pathlib import Path

import numpy as np
import pytest

import armkit

PAGE = Path(__file__).resolve().parents[2] / "docs" / "api.md"


def test_every_public_name_exists_and_is_in_the_manual():
    assert [getattr(armkit, name).__name__ for name in armkit.__all__] == armkit.__all__
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", PAGE.read_text(), re.MULTILINE))
    assert set(re.findall(r"`(\w+)", first_cells)) == set(armkit.__all__)


def test_other_names_do_not_exist():
    with pytest.raises(AttributeError, match="find_method"):
        armkit.find_method  # noqa: B018


def test_the_manuals_training_loop_runs(recorded_demos, tmp_path, monkeypatch):
    (tmp_path / "demos").symlink_to(recorded_demos)
    monkeypatch.chdir(tmp_path)
    code = re.search(r"## Your own training loop.*?```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    names = {}
    exec(code, names)
    assert len(names["replay"]) == names["summary"].transitions > 0
    assert all(np.isfinite(value.numpy()).all() for value in names["metrics"].values())
