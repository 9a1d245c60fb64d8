"""Runs, replays and demos that are moved, copied or deleted."""

import errno
import json
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from filelock import FileLock

from armkit.conf.plan import plan_jobs
from armkit.helpers.errors import ArmkitError
from armkit.runners.evaluate.command import evaluate
from armkit.runners.policy.checkpoints import Checkpoints, find_checkpoint
from armkit.runners.train.validation import SceneEvaluator
from tests.runners.toy import ToyEnv, contents, outcome, read_rows, train

QUICK = {"training_iterations": 1, "eval_freq": 0, "test_episodes": 0}


def links(folder, names):
    return [name for name in names if Path(folder, name).is_symlink()]


COPIES = {
    "keeps links": {"symlinks": True},
    "follows links": {},
    "drops links": {"ignore": links},
}


@pytest.fixture
def scratch(tmp_path):
    return {"replay.path": tmp_path / "scratch"}


def test_runs_that_share_a_replay_path_keep_apart_and_resume(run_toy, finished, tmp_path, scratch):
    run = run_toy(training_iterations=8, **scratch, **{"replay.use_disk": True})
    run_toy(**QUICK, **scratch)
    run_toy(resume=True, start_seed=0, **scratch, **{"replay.use_disk": True})
    assert len(list((tmp_path / "scratch").iterdir())) == 2
    assert outcome(run) == outcome(finished)


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_resumes_and_leaves_the_originals_replay_alone(run_toy, finished, tmp_path, scratch, how):
    run = run_toy(training_iterations=8, **scratch)
    before = contents((run / "replay").resolve())
    shutil.copytree(tmp_path / "runs", tmp_path / "copy", **COPIES[how])
    assert outcome(run_toy(resume=True, logdir=tmp_path / "copy", **scratch)) == outcome(finished)
    assert contents((run / "replay").resolve()) == before
    assert outcome(run_toy(resume=True, **scratch)) == outcome(finished)


@pytest.mark.parametrize("lost", ["checkpoints", "snapshot"])
def test_a_copy_that_starts_its_replay_again_spares_the_originals(run_toy, tmp_path, scratch, lost):
    run = run_toy(**QUICK, **scratch)
    copy = shutil.copytree(tmp_path / "runs", tmp_path / "copy", symlinks=True)
    if lost == "checkpoints":
        shutil.rmtree(next(copy.glob("*/*/*/checkpoints")))
    run_toy(resume=True, save_freq=1, **scratch, **QUICK | {"training_iterations": 6})
    before = contents((run / "replay").resolve())
    run_toy(resume=True, logdir=copy, refill_replay=True, **scratch, **QUICK | {"training_iterations": 2})
    assert contents((run / "replay").resolve()) == before != {}


def test_a_copy_is_refused_while_the_original_writes_to_the_replay(run_toy, tmp_path, scratch):
    run = run_toy(training_iterations=2, **scratch)
    shutil.copytree(tmp_path / "runs", tmp_path / "copy", symlinks=True)
    with FileLock(run / "replay" / "lock"), pytest.raises(ArmkitError, match="with a run that is training"):
        run_toy(resume=True, logdir=tmp_path / "copy", **scratch)


def test_a_replay_that_was_moved_is_found_under_the_new_path(run_toy, finished, tmp_path, scratch):
    run_toy(training_iterations=8, **scratch)
    moved = (tmp_path / "scratch").rename(tmp_path / "larger disk")
    with pytest.raises(ArmkitError, match=r"replay is missing, as is \S+/scratch/seed0-"):
        run_toy(resume=True, **scratch)
    assert outcome(run_toy(resume=True, **{"replay.path": moved})) == outcome(finished)
    assert len(list(moved.iterdir())) == 1


def test_best_and_last_need_no_links(run_toy, tmp_path, monkeypatch, scratch, caplog):
    rates = iter([0.9, 0.1, 0.2])
    monkeypatch.setattr(
        SceneEvaluator,
        "score",
        lambda *_: {"success_rate": next(rates), "invalid_action_rate": 0, "episodes": 1},
    )
    monkeypatch.setattr(os, "symlink", Mock(side_effect=OSError(errno.EPERM, "Operation not permitted")))
    run_toy(training_iterations=8, **scratch)
    run = run_toy(resume=True, **scratch)
    assert not any(path.is_symlink() for path in run.rglob("*"))
    assert len(list((tmp_path / "scratch").iterdir())) == 1
    # Some stores turn a link into a file that holds its target.
    (run / "checkpoints" / "last").write_text("12")
    for name, update in (("best", "4"), ("last", "12")):
        assert find_checkpoint(run, name).name == find_checkpoint(run / "checkpoints" / name).name == update
    again, tested = evaluate(run, episodes=4, make_env=ToyEnv), json.loads((run / "result.json").read_text())
    assert again | {"films": tested["films"]} == tested
    assert not caplog.text
    shutil.rmtree(run / "checkpoints" / "4")
    assert find_checkpoint(run).name == "12" and "checkpoints/4 scored best, but is gone" in caplog.text


def test_finished_runs_need_no_replay(configure, capsys):
    (run,) = train(configure(training_iterations=4), make_env=ToyEnv)
    result = (run / "result.json").read_bytes()
    shutil.rmtree(run / "replay")
    for name in ("result.json", "selection.json", "checkpoints/4/training.safetensors"):
        (run / name).unlink()
    first, second = train(configure(training_iterations=4, resume=True, seeds=2), make_env=ToyEnv)
    assert (first, second.name) == (run, "seed1")
    assert (run / "result.json").read_bytes() == result and not (run / "replay").exists()


def test_an_unfinished_run_with_no_replay_says_how_to_go_on_from_its_weights(run_toy):
    run = run_toy(training_iterations=8)
    shutil.rmtree(run / "replay")
    before = contents(run)
    with pytest.raises(ArmkitError, match=r"seed0/replay is missing.*refill_replay=true.*update 8"):
        run_toy(resume=True)
    assert {path for path, data in contents(run).items() if data != before[path]} == {Path("train.log")}
    run_toy(resume=True, refill_replay=True, training_iterations=10)
    rows = read_rows(run / "train.csv")
    demos, steps = int(rows[0]["replay/transitions"]), [int(row["env_steps"]) for row in rows]
    assert [row["update"] for row in rows] == ["2", "4", "6", "8", "10"]
    assert int(rows[-1]["replay/transitions"]) == demos + steps[-1] - steps[-2]
    assert "refill_replay: false" in (run / "config.yaml").read_text()
    assert Checkpoints(run_toy(resume=True)).updates()[-1] == 12


def test_refilling_is_only_for_a_replay_that_is_lost(run_toy, finished):
    run_toy(training_iterations=8)
    assert outcome(run_toy(resume=True, refill_replay=True)) == outcome(finished)


def forget_digests(run):
    for path in run.glob("checkpoints/[0-9]*/progress.json"):
        progress = json.loads(path.read_text())
        kept = {key: value for key, value in progress.items() if not key.endswith(("_digest", "checksums"))}
        path.write_text(json.dumps(kept | {"format_version": 1}))


@pytest.mark.parametrize("older", [False, True])
def test_demos_are_known_by_their_content(run_toy, finished, recorded_demos, held_out, tmp_path, older):
    first = shutil.copytree(recorded_demos, tmp_path / "first")
    run = run_toy(training_iterations=8, **{"rlbench.demo_path": first})
    if older:
        forget_digests(run)
    moved = first.rename(tmp_path / "moved")
    next(moved.rglob("front_rgb")).joinpath(".DS_Store").write_text("litter")
    with pytest.raises(ArmkitError, match=f"demo_path={held_out} gives other demos.*was {first}"):
        run_toy(resume=True, **{"rlbench.demo_path": held_out})
    assert outcome(run_toy(resume=True, **{"rlbench.demo_path": moved})) == outcome(finished)
    assert str(moved) in (run / "checkpoints/last/policy.json").read_text()


def test_one_other_image_makes_other_demos(run_toy, recorded_demos, tmp_path):
    run_toy(**QUICK)
    other = shutil.copytree(recorded_demos, tmp_path / "other")
    shutil.copy(*(next(other.rglob(f"episode1/front_rgb/{frame}.png")) for frame in (0, 5)))
    with pytest.raises(ArmkitError, match="gives other demos"):
        run_toy(resume=True, **QUICK, **{"rlbench.demo_path": other})


def test_held_out_demos_may_move_but_not_change(run_toy, recorded_demos, held_out, tmp_path):
    def run(path, updates):
        settings = {"rlbench.backend": "none", "rlbench.eval_demo_path": path}
        return run_toy(resume=True, training_iterations=updates, **settings)

    run(held_out, 1)
    for other in (recorded_demos, None):
        with pytest.raises(ArmkitError, match=r"eval_demo_path=\S+ gives other demos"):
            run(other, 2)
    assert len(read_rows(run(shutil.copytree(held_out, tmp_path / "moved"), 2) / "eval.csv")) == 2


def test_a_run_that_is_named_by_its_folder_resumes_there(recorded_demos, tiny, tmp_path, armkit):
    demos = shutil.copytree(recorded_demos, tmp_path / "demos")
    armkit("train", *tiny, f"rlbench.demo_path={demos}", f"framework.logdir={tmp_path / 'runs'}")
    run = next(tmp_path.glob("runs/*/*/seed0")).rename(tmp_path / "my run")
    shutil.rmtree(demos)
    assert f"Weights: {run}/checkpoints/" in armkit("train", "--config", run, "framework.resume=true").out
    armkit("train", "--config", run, "framework.resume=true", "framework.training_iterations=6")
    assert Checkpoints(run).updates()[-1] == 6 and not list(tmp_path.glob("runs/*/*/seed*"))


def test_a_users_own_folder_is_not_taken_for_a_run(finished, tmp_path):
    shutil.copy(finished / "config.yaml", tmp_path)
    (tmp_path / "checkpoints" / "1").mkdir(parents=True)
    for name in ("train.log", "run.json"):
        (tmp_path / name).write_text("{}")
    (job,) = plan_jobs(["framework.resume=true"], config_file=tmp_path / "config.yaml")
    assert [folder for folder, *_ in job.claim()] == [max(finished.parent.glob("seed0*"))]
