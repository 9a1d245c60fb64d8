import csv
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

from armkit.runners.evaluate.intervals import REPORTED_ERRORS, standard_errors
from armkit.runners.report.statistics import error_over_seeds, lead, mean_over_tasks, rate_over_seeds
from benchmarks import intervals
from tests.runners.report.test_report import Page, write_run
from tests.runners.toy import read_rows


def scored(rates, first_seed=0, scenes=100):
    return {first_seed + i: {s: s < rate for s in range(scenes)} for i, rate in enumerate(rates)}


def write_tested(folder, successes, *, about=lambda scene: {}, **settings):
    path = write_run(folder, success=successes / 100, **settings) / "result.json"
    episodes = [{"seed": scene, "success": scene < successes} | about(scene) for scene in range(100)]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"episodes": episodes, "checkpoint": "300"}))
    return folder


@pytest.fixture
def report(armkit, tmp_path):
    def tables(*options):
        armkit("report", tmp_path, "--out", tmp_path / "page.html", "--export", tmp_path / "paper", *options)
        return {path.stem.rpartition("-")[2]: read_rows(path) for path in (tmp_path / "paper").glob("*.csv")}

    return tables


def test_the_interval_is_no_narrower_than_student_s_over_distinct_seeds():
    rates = [0.5, 0.6, 0.58]
    low, high = stats.t.interval(0.95, 2, np.mean(rates), stats.sem(rates))
    runs = [(seed, rate, 10**9) for seed, rate in enumerate(rates)]
    assert rate_over_seeds(runs).interval == rate_over_seeds(runs + runs[:1]).interval
    assert rate_over_seeds(runs).interval == pytest.approx((low, high), abs=2e-3)
    assert rate_over_seeds(runs[:1] * 3) == (1, 0.5, None)
    assert rate_over_seeds([(0, 0.1, 100), (1, 0.9, 100)]).interval == (0, 1)


def test_seeds_that_win_the_same_scenes_are_no_surer_than_the_scenes_allow(report, tmp_path):
    for task in ("reach_target", "stack_wine"):
        for seed, wins in enumerate([60, 60, 61]):
            write_tested(tmp_path / f"{task}{seed}", wins, seed=seed, task=task)
            write_tested(tmp_path / f"{task}{seed}b", wins - 20, seed=seed, task=task, discount=0.5)
    tables = report()
    row, (pair,), mean = tables["comparison"][0], tables["paired"], list(tables["overview"][-1].values())
    wilson = stats.binomtest(60, 100).proportion_ci(method="wilson")
    for ends in ((row["success_low"], row["success_high"]), mean[2:4]):
        assert list(map(float, ends)) == pytest.approx(wilson, abs=0.006)
    # Twenty scenes in 100 make the whole lead.
    assert [float(pair["lead_low"]), float(pair["lead_high"])] == pytest.approx([0.115, 0.278], abs=0.002)


def test_seeds_that_win_other_scenes_are_surer():
    runs = [(seed, 0.5, 100) for seed in range(4)]
    apart = {seed: {scene: (scene + seed) % 2 for scene in range(100)} for seed in range(4)}
    assert np.ptp(rate_over_seeds(runs, apart).interval) < np.ptp(rate_over_seeds(runs).interval) / 2


def test_a_mean_over_tasks_with_other_seeds_has_the_mean_of_their_limits():
    tasks = [([(0, 0.5, 100), (1, 0.5, 100)], {}), ([(2, 0.9, 50), (3, 0.9, 50)], {})]
    limits = np.mean([rate_over_seeds(*task).interval for task in tasks], axis=0)
    assert mean_over_tasks(tasks).interval == pytest.approx(limits)
    assert mean_over_tasks([tasks[0], ([(0, 0.9, 100)], {})]) == (1, 0.7, None)


def test_an_error_s_interval_covers_the_demos_or_is_left_out():
    errors = [0.01, 0.02, 0.06]
    demos = [{"keypoints": [dict.fromkeys(REPORTED_ERRORS, error)] * 4} for error in errors]
    spread = standard_errors(demos)["position_error_m_se"]
    found = error_over_seeds([(seed, 0.03, spread, 3) for seed in range(3)])
    assert found.interval == pytest.approx((0, stats.ttest_1samp(errors, 0).confidence_interval().high))
    assert error_over_seeds([(0, 0.02, None, 3), (1, 0.04, spread, 3)]) == (2, 0.03, None)


@pytest.mark.parametrize("case", list(intervals.CASES)[:2])
def test_intervals_hold_the_true_value(case):
    found = intervals.coverage(intervals.CASES[case], trials=200)
    assert {figure for figure, (held, _) in found.items() if held < 0.9} <= {"Error on demos"}
    assert found["Error on demos"][0] > 0.85 and found["Success"][1] < 0.55


def test_seeds_that_all_succeed_are_not_certain_to():
    assert rate_over_seeds([(seed, 1.0, 100) for seed in range(3)]).interval == pytest.approx(
        (0.963, 1), abs=1e-3
    )


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (scored([90, 80, 70]), scored([60, 52, 39]), "better"),
        (scored([60, 52, 39]), scored([90, 80, 70]), "worse"),
        (scored([90, 80, 70]), scored([60, 52, 39], first_seed=3), "better"),
        (scored([100, 100, 100]), scored([0, 0, 0]), "better"),
        (scored([100, 100]), scored([0, 1, 0]), "too few seeds to tell"),
        (scored([90, 40, 70]), scored([60, 52, 39]), "no clear difference"),
        (scored([100, 100, 100]), scored([99, 99, 99]), "no clear difference"),
        (scored([100, 100, 100]), scored([100, 100, 100], first_seed=3), "no clear difference"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_verdict_needs_enough_seeds_and_both_tests(first, second, verdict):
    assert lead(first, second).verdict == verdict


def test_seeds_are_paired_only_if_they_are_the_same_and_only_shared_scenes_count():
    ours, theirs = [90, 80, 70], [60, 52, 39]
    assert lead(scored(ours), scored(theirs)).p_seeds == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)
    welch = stats.ttest_ind(ours, theirs, equal_var=False)
    assert lead(scored(ours), scored(theirs, 7)).p_seeds == pytest.approx(welch.pvalue)
    low, high = lead(scored(ours), scored(theirs, 7)).interval
    assert low < welch.confidence_interval().low / 100 and high > welch.confidence_interval().high / 100
    short = lead(scored([90]), scored([44], scenes=50))
    assert (short.scenes, short.mean, short.scenes_won, short.p_scenes) == (50, 0.12, 6, 2 / 2**6)
    assert lead(scored([90]), {0: {"elsewhere": True}}) is None


def test_experiments_are_compared_and_their_differences_listed(report, tmp_path):
    for seed, (high, low) in enumerate([(90, 60), (80, 52), (70, 39)]):
        write_tested(tmp_path / f"a{seed}", high, seed=seed)
        write_tested(tmp_path / f"b{seed}", low, seed=seed, discount=0.5)
    write_tested(tmp_path / "c", 10, discount=0.1)
    tables = report()
    assert [row["verdict"] for row in tables["paired"]] == ["better", *["too few seeds to tell"] * 2]
    assert list(tables["settings"][0].values()) == ["method.discount", "0.99", "0.5", "0.1"]
    assert [bool(row["success_low"]) for row in tables["comparison"]] == [True, True, False]
    assert "+29.7" in Page(tmp_path / "page.html").text
    against = {row["against"] for row in report("--baseline", tmp_path / "b1")["paired"]}
    assert against == {"ARM (fast), mujoco, method.discount=0.5"}


def test_a_baseline_must_be_one_of_the_experiments(armkit, tmp_path):
    write_tested(tmp_path / "a", 1), write_tested(tmp_path / "b", 2, discount=0.5)
    for baseline, message in ((tmp_path, "holds 2 experiments"), (tmp_path / "c", "holds none")):
        assert message in armkit("report", tmp_path, "--baseline", baseline, status=2).err


def test_another_variation_s_scenes_are_not_the_same_scenes(report, tmp_path):
    write_tested(tmp_path / "a", 90)
    config = write_tested(tmp_path / "b", 10) / "config.yaml"
    config.write_text(config.read_text().replace("rlbench:", "rlbench:\n  variation: 1"))
    assert [row["verdict"] for row in report()["paired"]] == ["no scenes in common"]


def test_tasks_goals_and_other_evaluations_have_their_rows(report, tmp_path):
    def about(scene):
        return {"task": "lift" if scene < 60 else "push", "variation": int(scene < 20), "goal": f"do {scene}"}

    run = write_tested(tmp_path / "run", 50, about=about)
    with_goal = run / "evaluations" / "300-seed0-100episodes-goal12ab34"
    with_goal.mkdir(parents=True)
    (with_goal / "result.json").write_text(
        json.dumps(json.loads((run / "result.json").read_text()) | {"goal": "wave"})
    )
    write_tested(tmp_path / "other", 70, task="stack_wine")
    tables = report()
    rows = [(row["task"], row["variation"], row["scenes"], row["success"]) for row in tables["goals"]]
    assert rows == [
        *[("lift", "", "60", "0.833333"), ("lift", "0", "40", "0.75"), ("lift", "1", "20", "1.0")],
        ("push", "", "40", "0.0"),
    ]
    assert 'goal "wave"' in tables["evaluations"][0]["evaluation"]
    assert [list(row.values())[1] for row in tables["overview"]] == ["0.5", "0.7", "0.6"]


def test_failures_are_counted_mapped_and_drawn(report, finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run", symlinks=True)
    counts = json.loads((run / "result.json").read_text())["failures"]
    (row,) = report()["failures"]
    assert {kind: int(row[kind]) for kind in counts} == counts and int(row["failed"]) > 0
    images = Page(tmp_path / "page.html").embedded("img")
    assert {path.read_bytes() for path in (run / "failures").iterdir()} < set(images)
    assert any(b"x (m)" in image for image in images)
    (pdf,) = (tmp_path / "paper").glob("*failures*.pdf")
    assert pdf.read_bytes().startswith(b"%PDF") and b"/Type3" not in pdf.read_bytes()


def test_users_words_stay_text_and_inside_the_folder(report, tmp_path):
    words = r"[../$\input{x}_&#%~^<|>"
    write_tested(tmp_path / "a", 10, task=words, metric=r"$\frac$/loss", discount=words)
    write_tested(tmp_path / "b", 90, task=words, metric=r"$\frac$?loss")
    report()
    files = list((tmp_path / "paper").iterdir())
    assert all(re.fullmatch(r"[\w-]+\.(csv|tex|pdf)", path.name) for path in files)
    assert sum("frac" in path.name for path in files) == 2
    assert not any("\\input" in path.read_text() for path in files if path.suffix == ".tex")
    if shutil.which("pdflatex"):
        body = "".join(rf"\input{{paper/{path.name}}}\par " for path in files if path.suffix == ".tex")
        text = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
        subprocess.run(["pdflatex", "-halt-on-error", text], cwd=tmp_path, check=True, capture_output=True)


def test_experiments_take_the_names_that_they_are_given_as_text(armkit, tmp_path):
    for task in ("reach_target", "stack_wine"):
        write_tested(tmp_path / "ours" / task, 90, task=task)
        write_tested(tmp_path / "theirs" / task, 10, task=task, discount=0.5)
    ours, theirs = r"=1+1 <b>\input{x}", "_low & slow"
    names = ["--name", tmp_path / "ours", ours, "--name", tmp_path / "theirs", theirs]
    paper, page = tmp_path / "paper", tmp_path / "page.html"
    printed = armkit("report", tmp_path, "--out", page, "--export", paper, "--csv", *names).out
    assert [row["experiment"] for row in csv.DictReader(printed.splitlines())] == [f"'{ours}", theirs] * 2
    assert [read_rows(paper / "overview.csv")[-1][key] for key in (f"'{ours}", theirs)] == ["0.9", "0.1"]
    assert ours in Page(page).text and "b" not in dict(Page(page).elements)
    assert r"\_low \& slow" in (tex := (paper / "overview.tex").read_text()) and r"\input" not in tex


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([".", "all"], "holds 2 experiments"),
        (["c", "lost"], "holds none"),
        (["a", " "], "not blank"),
        (["a", "task"], "heading of another column"),
        (["a", "one", "--name", "a", "two"], "both 'one' and 'two'"),
        (["a", "same", "--name", "b", "same"], "different experiments"),
    ],
)
def test_a_name_is_that_of_one_experiment(armkit, tmp_path, monkeypatch, names, message):
    write_tested(tmp_path / "a", 1), write_tested(tmp_path / "b", 2, discount=0.5)
    monkeypatch.chdir(tmp_path)
    assert message in armkit("report", ".", "--name", *names, status=2).err
