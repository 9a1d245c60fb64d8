"""Under the real YARR, a run neither waits for ever nor leaves a process behind."""

import multiprocessing
import os
import signal
import subprocess
import sys

import pytest

from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.rollouts.worker_pool import WorkerError
from tests.runners.toy import Faulty, is_alive, train, wait_until

pytestmark = pytest.mark.usefixtures("real_yarr")

NO_SCORING = {"eval_freq": 0, "test_episodes": 0}
SCRIPT = """
import sys
from pathlib import Path

from armkit.conf.compose import compose_config
from tests.runners.toy import Faulty, train

if {guard}:
    train(compose_config(sys.argv[1:]), make_env=Faulty("hang", Path(__file__).parent, lives=9))
"""


@pytest.fixture
def launch(tmp_path, settings):
    """Starts a run in a process of its own, whose collector hangs in its second episode."""
    started = []

    def start(guard="__name__ == '__main__'"):
        (tmp_path / "script.py").write_text(SCRIPT.format(guard=guard))
        process = subprocess.Popen(
            [sys.executable, tmp_path / "script.py", *settings(worker_timeout=600, **NO_SCORING)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()


def test_a_hung_collector_is_replaced(configure, tmp_path):
    # The learner's own simulator is the first life.
    faulty = Faulty("hang", tmp_path, lives=2)
    [run] = train(configure(worker_timeout=2, **NO_SCORING), make_env=faulty)
    assert Checkpoints(run).updates()[-1] == 12
    assert (run / "train.log").read_text().count("Restarting YARR's collector") == 1


@pytest.mark.parametrize(("fault", "cause"), [("raise", "the gripper fell off"), ("SIGKILL", "signal 9")])
def test_a_run_whose_collectors_keep_dying_saves_and_says_why(configure, tmp_path, fault, cause):
    faulty = Faulty(fault, tmp_path, at=1, lives=9)
    with pytest.raises(WorkerError, match=f"(?s)Gave up on YARR's collector.*{cause}"):
        train(configure(worker_restarts=0, save_freq=100, **NO_SCORING), make_env=faulty)
    [run] = tmp_path.glob("runs/*/*/seed0")
    assert Checkpoints(run).updates() == [3]
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_run_that_is_ended_while_it_waits(launch, tmp_path, number):
    import psutil

    process = launch()
    wait_until((tmp_path / "struck").exists, seconds=200)
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(children) >= 2
    os.killpg(process.pid, number)
    errors = process.communicate(timeout=60)[1]
    wait_until(lambda: not any(is_alive(child.pid) for child in children))
    if number == signal.SIGINT:
        assert process.returncode == 0
        assert "Saved at update" in errors
        assert "Traceback" not in errors


def test_a_script_without_a_main_guard_is_told_so(launch, tmp_path):
    process = launch(guard="True")
    assert "if __name__ == '__main__'" in process.communicate(timeout=200)[1]
    assert process.returncode != 0
    assert len(list(tmp_path.glob("runs/*/*/seed*"))) == 1
