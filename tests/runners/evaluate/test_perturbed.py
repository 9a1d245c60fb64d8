"""`armkit eval --perturb`, from the command to the report."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from tests.runners.report.test_report import Page


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run", symlinks=True)


def test_each_condition_is_scored_on_the_clean_scenes_and_reaches_the_report(run, armkit, tmp_path):
    words = ("eval", run, "--episodes", 2, "--perturb", "light,depth+table")
    document = json.loads(armkit(*words, "--video", "--json").out)

    perturbed = document.pop("perturbations")
    assert [each["perturbation"] for each in perturbed] == ["light", "table+depth"]
    assert document["episodes"] == json.loads(armkit(*words[:4], "--json").out)["episodes"]
    for each in perturbed:
        assert [e["seed"] for e in each["episodes"]] == [e["seed"] for e in document["episodes"]]
        folder = Path(each["videos"][0]).parents[1]
        assert folder.name.endswith(each["perturbation"])
        assert json.loads((folder / "result.json").read_text()) == each

    (row,) = csv.DictReader(io.StringIO(armkit("report", run, "--csv", "--out", tmp_path / "page.html").out))
    assert [float(row[f"success_{each['perturbation']}"]) for each in perturbed] == [
        each["success_rate"] for each in perturbed
    ]
    page = Page(tmp_path / "page.html")
    assert "table + depth" in page.text
    assert Path(perturbed[0]["videos"][0]).read_bytes() in page.embedded("video")


def test_the_table_says_how_many_episodes_came_to_their_mishap(run, armkit):
    printed = armkit("eval", run, "--episodes", 2, "--task", "push_button", "--perturb", "miss").out
    (line,) = (line for line in printed.splitlines() if line.startswith("miss"))
    assert line.endswith("0 of 2")


def test_workers_see_the_same_perturbed_scenes(run, armkit):
    words = ("eval", run, "--episodes", 3, "--perturb", "all", "--json")
    assert json.loads(armkit(*words, "--workers", 2).out) == json.loads(armkit(*words).out)


def test_what_cannot_be_perturbed_is_refused_before_any_episode(run, armkit, held_out):
    assert "reach_target has no miss" in armkit("eval", run, "--perturb", "miss", status=2).err
    assert "--perturb" in armkit("eval", run, "--perturb", "light", "--demos", held_out, status=2).err
    assert not (run / "evaluations").exists()
