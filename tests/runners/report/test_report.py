import base64
import csv
import io
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

from armkit.cli import main
from armkit.runners.report.charts import mean_and_band
from armkit.runners.report.runs import read_experiments


def write_run(folder, *, seed=0, success=0.5, task="reach_target", discount=0.99, metric="critic_loss"):
    (folder / "videos").mkdir(parents=True)
    config = {
        "recipe": "fast",
        "method": {"name": "ARM", "discount": discount},
        "rlbench": {"task": task, "backend": "mujoco"},
        "framework": {"start_seed": seed, "logdir": str(folder)},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "train.csv").write_text(
        f"update,env_steps,episodes,seconds,{metric}\n100,0,0,30,2.5\n200,50,9,60,\n300,100,20,90,nan\n"
    )
    (folder / "eval.csv").write_text(
        "update,env_steps,seconds,success_rate,invalid_action_rate,episodes\n"
        "100,0,31,0.2,0.1,25\n300,100,120,1.0,0.0,25\n"
    )
    if success is not None:
        result = {"success_rate": success, "interval": [0.1, 0.95], "invalid_action_rate": 0.25}
        (folder / "result.json").write_text(json.dumps(result | {"episodes": [{}] * 10}))
    (folder / "videos" / "success_3.mp4").write_bytes(f"success {seed}".encode())
    (folder / "videos" / "failure_0.mp4").write_bytes(f"failure {seed}".encode())
    return folder


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def embedded(self, tag):
        return [base64.b64decode(at["src"].split(",")[1]) for name, at in self.elements if name == tag]


def test_the_table_averages_final_tests_over_seeds_and_keeps_other_settings_apart(tmp_path, capsys):
    for seed, success in enumerate([0.9, 0.6, None]):
        write_run(tmp_path / f"seed{seed}", seed=seed, success=success)
    write_run(tmp_path / "seed3", seed=3, success=0.1, discount=0.5)

    assert main(["report", str(tmp_path), "--csv", "--out", str(tmp_path / "page.html")]) == 0

    usual, other = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (usual["differences"], other["differences"]) == ("method.discount=0.99", "method.discount=0.5")
    assert (usual["runs"], usual["tested_runs"]) == ("3", "2")
    assert [float(usual[f"success_{name}"]) for name in ("min", "mean", "max")] == [0.6, 0.75, 0.9]
    assert [float(usual[name]) for name in ("updates", "env_steps", "seconds")] == [300, 100, 120]
    assert float(other["success_mean"]) == 0.1
    assert "75.0%" in Page(tmp_path / "page.html").text


def test_the_page_holds_its_charts_and_videos_and_escapes_what_users_wrote(tmp_path, capsys):
    hostile = '"><script>alert(1)</script>$\\frac$'
    write_run(tmp_path / "<iframe src=x>", task=f"={hostile}", metric="<marquee>loss")

    assert main(["report", str(tmp_path), "--csv", "--out", str(tmp_path / "page.html")]) == 0

    page = Page(tmp_path / "page.html")
    assert not {"script", "iframe", "marquee", "link"} & {tag for tag, _ in page.elements}
    assert all(text in page.text for text in (hostile, "<iframe src=x>", "<marquee>loss"))
    assert all(at["src"].startswith("data:") for _, at in page.elements if "src" in at)
    assert page.embedded("video") == [b"success 0", b"failure 0"]
    axes = [re.search(rb"updates|environment steps|wall time", svg)[0] for svg in page.embedded("img")]
    assert axes == [b"updates", b"environment steps", b"wall time", b"updates", b"updates"]
    assert "eval/invalid_action_rate" in page.text
    assert next(csv.DictReader(io.StringIO(capsys.readouterr().out)))["task"] == f"'={hostile}"


def test_the_mean_covers_only_the_range_that_every_seed_reached():
    long = np.array([0.0, 10, 20]), np.array([0.0, 1, 1])
    short = np.array([0.0, 5]), np.array([0.2, 0.1])
    assert_allclose(mean_and_band([long, short]), [[0, 5], [0.1, 0.3], [0, 0.1], [0.2, 0.5]])


def test_a_run_named_twice_counts_once(tmp_path):
    run = write_run(tmp_path / "runs" / "seed0")
    (tmp_path / "runs" / "link").symlink_to(run)
    (tmp_path / "runs" / "loop").symlink_to(tmp_path)
    [experiment] = read_experiments([tmp_path, run])
    assert len(experiment.runs) == 1


def started(run, when):
    (run / "run.json").write_text(json.dumps({"format_version": 1, "started": when, "first_seed": 0}))
    return run


@pytest.mark.parametrize("how_many_say_when_they_began", [0, 1, 2])
def test_a_run_and_its_backup_count_once_as_the_one_further_on(
    tmp_path, caplog, how_many_say_when_they_began
):
    run = write_run(tmp_path / "runs")
    backup = shutil.copytree(run, tmp_path / "backup")
    for folder in (run, backup)[:how_many_say_when_they_began]:
        started(folder, "monday")
    (backup / "result.json").unlink()
    [experiment] = read_experiments([tmp_path])
    assert [each.path for each in experiment.runs] == [run]
    assert f"{backup} and {run} are copies of one run" in caplog.text


def test_a_seed_that_was_run_again_is_no_copy(tmp_path):
    started(shutil.copytree(started(write_run(tmp_path / "seed0"), "monday"), tmp_path / "seed0-2"), "friday")
    [experiment] = read_experiments([tmp_path])
    assert len(experiment.runs) == 2


@pytest.mark.parametrize(("seed", "sizes"), [(1, [2]), (0, [1, 1])])
def test_other_machines_give_further_seeds_unless_they_are_being_compared(tmp_path, seed, sizes):
    write_run(tmp_path / "here")
    config = write_run(tmp_path / "there", seed=seed) / "config.yaml"
    config.write_text(config.read_text().replace("framework:", "framework:\n  gpu: 3"))
    assert [len(experiment.runs) for experiment in read_experiments([tmp_path])] == sizes


def test_a_half_written_last_row_is_left_out(tmp_path):
    with (write_run(tmp_path / "run") / "train.csv").open("a") as file:
        file.write("400,150,30,120,1")
    [experiment] = read_experiments([tmp_path])
    assert list(experiment.runs[0].train["update"]) == [100, 200, 300]


def test_a_run_that_has_logged_nothing_yet_is_reported(tmp_path):
    run = write_run(tmp_path / "run", success=None)
    (run / "eval.csv").unlink()
    (run / "train.csv").write_text("")
    assert main(["report", str(run), "--out", str(tmp_path / "page.html")]) == 0
    assert "No success rate was logged" in Page(tmp_path / "page.html").text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.csv", "update,seconds\n1,2\n3,oops\n", "train.csv, line 3"),
        ("eval.csv", "step,seconds\n1,2\n", "eval.csv has no 'update' column"),
        ("result.json", "[]", "result.json is damaged"),
        ("result.json", "{}", "result.json is not the result"),
        ("config.yaml", "{", "config.yaml is damaged"),
        ("config.yaml", "a: 1", "config.yaml is not a config that a run saved"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, capsys, name, content, message):
    (write_run(tmp_path / "run") / name).write_text(content)
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "page.html")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "page.html").exists()


def test_the_page_never_replaces_a_log(tmp_path):
    log = write_run(tmp_path / "run") / "train.csv"
    before = log.read_bytes()
    assert main(["report", str(tmp_path), "--out", str(log)]) == 2
    assert log.read_bytes() == before


def test_a_folder_with_no_runs_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "No runs under" in capsys.readouterr().err
