"""A robot's evaluations that were cut off are in the report."""

import json
import shutil

from armkit.helpers.seeds import scene_seed
from armkit.runners.report import comparison
from armkit.runners.report.runs import read_experiments
from tests.runners.report.test_comparison import write_tested
from tests.runners.toy import read_rows

WON, LOST, ABORTED = "1,1,0,0,0", "0,3,0,0,0", "0,1,0,0,1"
REPORT = "import sys, armkit.cli; assert armkit.cli.main(sys.argv[1:]) == 0 and 'torch' not in sys.modules"


def enter(folder, *outcomes, stream="test", name="unfinished.csv", first=0):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("a") as log:
        log.writelines(f"7,{scene_seed(stream, 0, i)},{row}\n" for i, row in enumerate(outcomes, first))


def unfinished(folder):
    rows = comparison.unfinished_evaluations(read_experiments([folder])).rows
    keys = "episodes", "succeeded", "aborted", "failed_otherwise"
    return {row["evaluation"]: [row[key] for key in keys] for row in rows}


def test_an_unfinished_test_is_shown_and_its_experiment_has_no_rate(tmp_path, run_python):
    write_tested(tmp_path / "runs/a", 100, seed=0)
    cut_off = write_tested(tmp_path / "runs/b", 100, seed=1)
    (cut_off / "result.json").unlink()
    enter(cut_off, WON, ABORTED, stream="validation")
    assert comparison.summary_rows(read_experiments([tmp_path]))[0]["success_mean"] == 1
    enter(cut_off, WON, WON, LOST)
    enter(cut_off, ABORTED, name=f"unfinished.7-{scene_seed('test', 0, 3)}.csv", first=3)
    assert unfinished(tmp_path) == {"final test": [4, 2, 1, 1]}
    command = ["report", tmp_path / "runs", "--out", tmp_path / "page.html", "--export", tmp_path / "paper"]
    done = run_python("-c", REPORT, *command)
    assert done.returncode == 0, done.stderr
    (row,) = read_rows(tmp_path / "paper/reach_target-comparison.csv")
    assert (row["tested_runs"], row["unfinished_tests"]) == ("1", "1")
    assert row["success_mean"] == row["success_min"] == ""
    assert "Unfinished evaluations" in (tmp_path / "page.html").read_text()


def test_other_episode_logs_are_shown_with_a_whole_test(tmp_path):
    run = write_tested(tmp_path / "a", 50)
    enter(run / "earlier/1", ABORTED)
    enter(folder := run / "evaluations/300-seed0-2episodes", WON, ABORTED)
    assert unfinished(run) == {"an earlier final test": [1, 0, 1, 0], folder.name: [2, 1, 1, 0]}
    assert comparison.summary_rows(read_experiments([run]))[0]["success_mean"] == 0.5
    # Its result was saved, and the process ended before the log was cleared.
    shutil.rmtree(run / "earlier")
    episodes = [{"seed": scene_seed("test", 0, i), "success": i == 0} for i in range(2)]
    result = json.loads((run / "result.json").read_text()) | {"episodes": episodes}
    (folder / "result.json").write_text(json.dumps(result))
    assert unfinished(run) == {}
