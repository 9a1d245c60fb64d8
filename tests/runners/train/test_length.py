"""A run goes on while validation improves, and stops when the task is solved."""

import json
import re
import shutil
from dataclasses import replace

import pytest

from armkit.conf.compose import compose_config
from armkit.conf.plan import plan_jobs
from armkit.helpers.console import Bar
from armkit.helpers.errors import ArmkitError
from armkit.runners.policy.checkpoints import Checkpoints, find_checkpoint
from armkit.runners.report.runs import read_experiments
from armkit.runners.train.budget import Budget, describe_cost, most_episodes
from armkit.runners.train.length import Length
from armkit.runners.train.validation import SceneEvaluator
from tests.envs import bench
from tests.runners.toy import ToyEnv, outcome, overrides, read_rows, train

SMALL = {
    "training_iterations": 4,
    "max_iterations": 20,
    "eval_freq": 2,
    "eval_episodes": 2,
    "log_freq": 3,
    "replay.capacity": 12,
    "start_seed": 0,
}
SOLVED_AT_12 = {2: 0.1, 4: 0.2, 6: 0.3, 8: 0.4, 10: 0.5, 12: 1.0}


def length_of(config):
    return Length(config.framework, Budget.of(config).updates)


def end_of(values, *words, column="success_rate"):
    """Where a default run ends, given its scores in order. The last one repeats."""
    config = compose_config(["framework.training_iterations=2000", "framework.max_iterations=10000", *words])
    length = length_of(config)
    scored = [u for u in range(length.most + 1) if length.falls_on(config.framework.eval_freq, u)]
    scores = [{"update": u, column: values[min(i, len(values) - 1)]} for i, u in enumerate(scored)]
    return next(u for u in scored if (decision := length.decide(u, scores)) and decision.stops)


@pytest.mark.parametrize(
    ("successes", "end"),
    [
        ([40], 2000),
        ([10, 20, 30, 39], 2000),
        ([40, 40, 39, 37], 2000),
        ([10, 20, 30, 38, 40, 38], 3000),
        ([0], 4000),
        ([10, 20, 30, 38], 5000),
        ([10, 20, 30, 35, 30, 30, 30, 30, 30, 36, 30], 8000),
        (range(20), 10000),
    ],
)
def test_a_run_ends_when_solved_or_no_longer_improving_or_at_its_ceiling(successes, end):
    assert end_of([each / 40 for each in successes]) == end


def test_patience_is_counted_in_validations_and_the_ends_need_not_fall_on_one():
    assert end_of([0], "framework.eval_freq=1000") == 8000
    assert end_of([1], "framework.training_iterations=2100") == 2100
    assert end_of([i / 40 for i in range(20)], "framework.max_iterations=3300") == 3300


def test_on_held_out_demos_the_error_must_fall():
    assert end_of([1 / n for n in range(1, 21)], column="pose_error") == 10000
    assert end_of(range(20), column="pose_error") == 4000


def test_the_later_of_equal_checkpoints_is_best(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for update in (500, 1000, 1500):
        checkpoints.path(update).mkdir(parents=True)
    for column, good, bad in (("success_rate", 0.9, 0.8), ("pose_error", 0.1, 0.2)):
        scores = [{"update": u, column: score} for u, score in ((500, good), (1000, good), (1500, bad))]
        assert checkpoints.best(scores) == checkpoints.best(scores[::-1]) == 1000


@pytest.mark.parametrize(
    ("words", "extends"),
    [
        ("", True),
        ("method=BC", True),
        ("rlbench.backend=none rlbench.demo_path=demos rlbench.holdout=0.2", True),
        ("method=C2FARM framework.max_iterations=9e4", True),
        ("framework.training_iterations=2000", False),
        ("framework.demo_iterations=9e4", False),
        ("method=C2FARM", False),
        ("recipe=paper_small", False),
        ("framework.eval_freq=0", False),
        ("framework.eval_envs=0", False),
        ("framework.eval_episodes=0", False),
        ("rlbench.backend=none", False),
    ],
)
def test_which_runs_extend_themselves(words, extends):
    config = compose_config(words.split())
    assert length_of(config).extends == bool(config.framework.max_iterations) == extends


def test_a_robot_never_extends_itself():
    assert compose_config([], env=ToyEnv).framework.max_iterations is None
    assert not length_of(compose_config(["framework.max_iterations=9e4"], env=ToyEnv)).extends


def test_a_budget_is_exact_unless_its_source_or_a_later_one_gives_a_ceiling(tmp_path):
    def ceiling(text, *words):
        (file := tmp_path / "mine.yaml").write_text(text)
        return compose_config(words, config_file=file).framework.max_iterations

    exact, both = (
        "framework.training_iterations: 30",
        "framework: {training_iterations: 30, max_iterations: 90}",
    )
    assert ceiling(exact) is None and ceiling(exact, "framework.max_iterations=60") == 60
    assert ceiling(both) == 90 and ceiling(both, "framework.training_iterations=60") is None


def test_a_backends_ceiling_replaces_a_recipes_and_gives_no_other_run_one():
    backend = replace(bench.SIMULATED, settings={"framework.max_iterations": 6000})
    runs = ([], ["recipe=paper"], ["method=C2FARM"])
    assert [compose_config(run, env=backend).framework.max_iterations for run in runs] == [6000, None, None]


def test_the_ceiling_grows_with_the_tasks():
    tasks = "rlbench.tasks=[reach_target,push_button,open_drawer]"
    assert compose_config([tasks]).framework.max_iterations == 2 * compose_config([]).framework.max_iterations
    config = compose_config([tasks])
    assert config.method.lr_restart_updates == 2 * config.framework.eval_freq
    assert compose_config([tasks, "method=C2FARM"]).framework.max_iterations is None


def test_a_ceiling_that_cannot_count_is_refused(recorded_demos, tmp_path):
    with pytest.raises(ArmkitError, match=r"max_iterations=5 is below framework\.training_iterations"):
        compose_config(["framework.max_iterations=5"])
    with pytest.raises(ArmkitError, match="max_iterations=20 has no effect"):
        plan_jobs(overrides(recorded_demos, tmp_path, SMALL | {"eval_freq": 0}))


@pytest.mark.parametrize(("episodes", "updates"), [(200, 2000), (5339, 2500), (5340, 3000), (10**6, 10000)])
def test_max_episodes_lowers_the_ceiling_and_the_cost_covers_it(episodes, updates):
    words = [
        "framework.training_iterations=2000",
        "framework.max_iterations=10000",
        "framework.replay_ratio=8",
    ]
    config = compose_config([*words, f"framework.max_episodes={episodes}"])
    # Two practice steps for each update after the first 500, 40 scenes every 500 updates, and the test.
    cost = min(2 * (updates - 500) + 40 * updates // 500 + 100, episodes)
    assert (length_of(config).most, most_episodes(config, 0)) == (updates, cost)
    assert f"at most {cost:,} episodes" in describe_cost(config)


@pytest.fixture
def script(monkeypatch):
    """Success by update, or an error to raise. A score is never ready until the run waits for it."""
    scores, start, score = dict(SOLVED_AT_12), SceneEvaluator.start, SceneEvaluator.score

    def scripted_start(self, checkpoint):
        self.update = int(checkpoint.name)
        start(self, checkpoint)

    def scripted_score(self, tick):
        if isinstance(success := scores.get(self.update, 0.0), BaseException):
            raise success
        return score(self, tick) | {"success_rate": success}

    monkeypatch.setattr(SceneEvaluator, "start", scripted_start)
    monkeypatch.setattr(SceneEvaluator, "score", scripted_score)
    monkeypatch.setattr(SceneEvaluator, "done", lambda self: False)
    return scores


def last(run):
    return Checkpoints(run).updates()[-1]


def resume(run, *words, make_env=ToyEnv):
    config = compose_config(["framework.resume=true", *words], config_file=run)
    train(config, run=run, make_env=make_env)


@pytest.mark.parametrize("method", ["ARM", "BC"])
def test_a_run_that_no_longer_improves_stops_and_delivers_its_best(script, run_toy, method):
    script.update({8: 0.2, 10: 0.2, 12: 0.2})
    changes = {"method.name": method, "max_iterations": 40, "train_envs": int(method == "ARM")}
    run = run_toy(**SMALL | changes)
    assert "Stopping at update 20: validation has not improved since 6." in (run / "train.log").read_text()
    assert (last(run), find_checkpoint(run).resolve().name) == (20, "6")


def test_a_run_practises_on_until_solved_and_says_why(script, run_toy, monkeypatch):
    totals = []
    monkeypatch.setattr(Bar, "set_total", lambda self, total: totals.append(total))
    run = run_toy(**SMALL)
    log, rows = (run / "train.log").read_text(), read_rows(run / "train.csv")
    assert totals == [4, 8, 12] and last(run) == 12
    assert re.findall(r"Going on to update (\d+) of at most 20", log) == ["8", "12"]
    assert "Stopping at update 12: solved" in log
    assert re.findall(r"Update (\S+),", log) == ["3/4", "4/4", "6/8", "8/8", "9/12", "12/12"]
    assert all(int(row["env_steps"]) >= 2 * (int(row["update"]) - 2) for row in rows)
    demos = json.loads((run / "checkpoints/12/progress.json").read_text())["demo_transitions"]
    assert int(rows[-1]["replay/transitions"]) <= demos + 12 < demos + int(rows[-1]["env_steps"])


def test_an_easy_task_ends_as_it_does_with_an_exact_budget(script, run_toy):
    script[4] = 1.0
    assert outcome(run_toy(**SMALL)) == outcome(run_toy(**SMALL | {"max_iterations": None}))


def test_workers_end_at_the_same_update(script, run_toy):
    assert last(run_toy(**SMALL, workers="process")) == 12


@pytest.mark.parametrize("update", [4, 6, 12])
def test_a_kill_between_a_checkpoint_and_its_score_changes_no_bit(script, run_toy, tmp_path, update):
    class Killed(BaseException):
        pass

    whole = run_toy(**SMALL, logdir=tmp_path / "whole")
    script[update] = Killed()
    with pytest.raises(Killed):
        run_toy(**SMALL)
    script[update] = SOLVED_AT_12[update]
    assert outcome(run_toy(**SMALL, resume=True)) == outcome(whole)


def test_a_run_that_has_stopped_is_finished_and_needs_no_replay(script, run_toy):
    run, env = run_toy(**SMALL), ToyEnv()
    before = outcome(run), (run / "run.json").read_text()
    shutil.rmtree(run / "replay")
    resume(run, make_env=lambda _: env)
    resume(run, "framework.max_iterations=40", make_env=lambda _: env)
    assert not env.scenes
    (run / "selection.json").unlink()
    resume(run)
    assert (outcome(run), (run / "run.json").read_text()) == before


def test_a_larger_budget_extends_a_run_that_has_stopped_and_a_smaller_is_refused(script, run_toy):
    run = run_toy(**SMALL | {"max_iterations": 8})
    assert last(run) == 8
    resume(run, "framework.max_iterations=20")
    assert last(run) == 12
    for word in ("training_iterations=10", "max_iterations=null", "max_episodes=30"):
        with pytest.raises(ArmkitError, match="has extended itself to 12"):
            resume(run, f"framework.{word}")
    resume(run, "framework.training_iterations=15")
    assert last(run) == 15 and json.loads((run / "result.json").read_text())


def test_an_extension_stays_within_max_episodes(script, run_toy):
    env = ToyEnv()
    run = run_toy(lambda _: env, **SMALL, max_episodes=24)
    assert last(run) == 8 and len(env.scenes) <= 24


def test_a_run_on_held_out_demos_extends_itself(configure, held_out):
    changes = {"rlbench.backend": "none", "rlbench.eval_demo_path": held_out, "max_iterations": 8}
    (run,) = train(configure(**SMALL | changes))
    assert [row["update"] for row in read_rows(run / "eval.csv")] == ["2", "4", "6", "8"]


def test_seeds_of_different_lengths_are_one_finished_experiment(script, run_toy, armkit, tmp_path):
    run_toy(**SMALL)
    script[4] = 1.0
    run_toy(**SMALL | {"start_seed": 1})
    (experiment,) = read_experiments([tmp_path / "runs"])
    assert [run.total("update") for run in experiment.runs] == [12, 4] and len(experiment.tests) == 2
    armkit("report", tmp_path / "runs", f"--out={tmp_path}/page.html")
