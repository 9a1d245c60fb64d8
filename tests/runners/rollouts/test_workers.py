import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from armkit.envs.backends import create_env
from armkit.helpers.errors import ArmkitError
from armkit.runners.policy.checkpoints import Checkpoints, pack, read_policy
from armkit.runners.rollouts.rollout import RolloutJob, standalone_collector
from armkit.runners.rollouts.worker_pool import WorkerError, WorkerPool, WorkerSetup
from tests.runners.toy import Faulty, ToyEnv, is_alive, overrides, read_rows, wait_until


@pytest.fixture
def saved(finished):
    return read_policy(finished / "checkpoints" / "last")


def test_workers_hold_the_ratio_and_score_as_the_learner_would(run_toy, tmp_path):
    healthy = Faulty("raise", tmp_path, lives=0)
    run = run_toy(healthy, workers="process", train_envs=2, keep_checkpoints=1)
    assert len(healthy.pids()) == 3 and not any(map(is_alive, healthy.pids()))
    for row in read_rows(run / "train.csv"):
        owed = (int(row["update"]) - 2) * 4 / 2
        assert owed <= int(row["env_steps"]) < owed + 3
    assert [row["update"] for row in read_rows(run / "eval.csv")] == ["4", "8", "12"]
    best = read_policy(run / "checkpoints" / "best")
    collector = standalone_collector(ToyEnv(), best.metadata, "cpu")
    for row in read_rows(run / "episodes.csv"):
        rollout = collector.submit(RolloutJob(scene=int(row["seed"])), pack(best.weights)).result()
        assert (rollout.success, rollout.steps) == (int(row["success"]), int(row["steps"]))


def test_with_no_ratio_the_learner_does_not_wait_for_a_worker(run_toy, tmp_path):
    hanging = Faulty("hang", tmp_path, at=1)
    run = run_toy(hanging, workers="process", replay_ratio="null", eval_envs=0, test_episodes=0)
    last = read_rows(run / "train.csv")[-1]
    assert (last["update"], last["env_steps"]) == ("12", "0")
    assert not any(map(is_alive, hanging.pids()))


def test_a_restarted_worker_collects_the_same_episodes(saved, tmp_path, caplog):
    jobs, weights = [RolloutJob(scene=scene, explore=True) for scene in range(8)], pack(saved.weights)
    collector = standalone_collector(ToyEnv(), saved.metadata, "cpu")
    setup = WorkerSetup(metadata=saved.metadata, make_env=Faulty("SIGKILL", tmp_path))
    with closing(WorkerPool("practice", 1, setup)) as pool:
        for job in jobs:
            assert pool.submit(job, weights).result() == collector.submit(job, weights).result()
    assert "Restarting practice worker 0: it was killed by signal 9" in caplog.text


def test_a_hung_worker_is_killed_and_named(saved, tmp_path):
    hanging = Faulty("hang", tmp_path, at=1)
    setup = WorkerSetup(metadata=saved.metadata, make_env=hanging, timeout=0.3, restarts=0)
    with closing(WorkerPool("practice", 1, setup)) as pool:
        with pytest.raises(WorkerError, match=r"hung for 0.3 s"):
            pool.submit(RolloutJob(scene=0), None).result()
        assert not is_alive(*hanging.pids())


def test_a_worker_that_keeps_failing_ends_the_run_with_its_cause(run_toy, tmp_path):
    broken = Faulty("raise", tmp_path, at=1, lives=99)
    with pytest.raises(WorkerError, match=r"(?s)after 1 restarts.*the gripper fell off"):
        run_toy(broken, workers="process", worker_restarts=1)
    assert len(broken.pids()) == 2 and not any(map(is_alive, broken.pids()))
    (run,) = tmp_path.glob("runs/*/*/seed0")
    assert Checkpoints(run).updates() == [2]
    assert "the gripper fell off" in (run / "train.log").read_text()


def test_a_wrong_setting_in_a_worker_is_reported_plainly_and_not_retried(saved, caplog):
    metadata = replace(saved.metadata, rlbench=replace(saved.metadata.rlbench, task="reach_targt"))
    pool = WorkerPool("practice", 1, WorkerSetup(metadata=metadata, make_env=create_env))
    with closing(pool), pytest.raises(ArmkitError, match=r"^No task 'reach_targt'"):
        pool.submit(RolloutJob(scene=0), None).result()
    assert "Restarting" not in caplog.text


def start_learner_with_a_hung_worker(recorded_demos, tmp_path, root):
    script = (
        "import sys, pathlib\n"
        "from armkit.conf.compose import compose_config\n"
        "from tests.runners.toy import Faulty, train\n"
        "train(compose_config(sys.argv[2:]), make_env=Faulty('hang', pathlib.Path(sys.argv[1]), at=1))"
    )
    arguments = overrides(recorded_demos, tmp_path / "runs", {"workers": "process", "worker_timeout": 600})
    return subprocess.Popen([sys.executable, "-c", script, tmp_path, *arguments], cwd=root)


@pytest.mark.parametrize(("end", "status"), [("kill", -9), ("terminate", 0)])
def test_a_learner_that_is_ended_leaves_no_orphan(recorded_demos, tmp_path, pytestconfig, end, status):
    learner = start_learner_with_a_hung_worker(recorded_demos, tmp_path, pytestconfig.rootpath)
    try:
        wait_until((tmp_path / "struck").exists)
        getattr(learner, end)()
        assert learner.wait(60) == status
    finally:
        learner.kill()
    (worker,) = Faulty("hang", tmp_path).pids()
    wait_until(lambda: not is_alive(worker), seconds=20)
    assert bool(list(tmp_path.glob("runs/*/*/seed0/checkpoints/2"))) == (status == 0)
