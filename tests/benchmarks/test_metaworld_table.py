import json
from statistics import fmean

import pytest

from benchmarks import metaworld_table as table


def test_dp3s_figures_have_its_published_mean():
    assert (len(table.DP3), fmean(table.DP3.values())) == (22, pytest.approx(50.6, abs=0.05))


def test_only_a_success_by_step_200_counts_within_200(tmp_path):
    episodes = [
        {"success": success, "control_steps": steps}
        for success, steps in ((True, 200), (True, 201), (False, 90), (False, 500))
    ]
    result = tmp_path / "result.json"
    result.write_text(
        json.dumps({"success_rate": 0.5, "checkpoint": "checkpoints/500", "episodes": episodes})
    )
    (tmp_path / "train.csv").write_text("seconds,practice/control_steps\n30,\n90,7000\n")
    assert list(table.outcome(result).values()) == [4, 0.5, 0.25, 500, 7000, 1.5]


def test_a_mean_waits_for_all_its_tasks_and_keeps_tuned_and_untouched_apart():
    by_task = {task: dict.fromkeys(table._COLUMNS, 1.0 if task in table.TUNED else 0.6) for task in table.DP3}
    found = {group: row["ARM"] for group, row in table.means(by_task).items()}
    assert found == pytest.approx({"6 tuned": 1, "16 untouched": 0.6, "All 22": 15.6 / 22})
    assert [aim["name"] for aim in table.targets(by_task) if not aim["met"]] == ["ceiling", "ARM"]
    del by_task["soccer"]
    assert (list(table.means(by_task)), table.targets(by_task)) == (["6 tuned"], [])
