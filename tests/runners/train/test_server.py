"""A terminal that closes, a reader that leaves, and a disk that fills."""

import os
import pty
import resource
import signal
import subprocess
import sys

import pytest

from armkit.helpers.errors import ArmkitError
from armkit.runners.policy.checkpoints import Checkpoints
from tests.runners.toy import outcome, overrides, wait_until


@pytest.fixture
def launch(recorded_demos, tmp_path, pytestconfig):
    changes = {"eval_freq": 0, "test_episodes": 0, "save_freq": 10**6, "log_freq": 1}
    return lambda **more: [
        sys.executable,
        pytestconfig.rootpath / "launch.py",
        *overrides(recorded_demos, tmp_path / "runs", changes | more),
    ]


def test_closing_the_terminal_saves_the_run(launch, tmp_path):
    ours, theirs = pty.openpty()
    login = (
        "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL);"
        "os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", login, *launch(training_iterations=10**6)], stdin=theirs
    )
    os.close(theirs)
    try:
        shown = b""
        while b"Update 3/" not in shown:
            shown += os.read(ours, 4096)
        os.close(ours)
        assert process.wait(60) == 128 + signal.SIGHUP
    finally:
        process.kill()
    (run,) = tmp_path.glob("runs/*/*/seed0")
    assert "Stopped by SIGHUP" in (run / "train.log").read_text() and Checkpoints(run).updates()[-1] >= 3


def test_a_reader_that_leaves_stops_no_run_of_a_sweep(launch, tmp_path):
    command = [*launch(training_iterations=3, start_seed="0,1"), "-m"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.readline()
        process.stdout.close()
        wait_until(lambda: process.poll() is not None)
    assert process.returncode == 0
    assert [Checkpoints(run).updates() for run in tmp_path.glob("runs/*/*/seed*")] == [[3], [3]]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("room", [0, 3_000, 20_000, 300_000])
def test_a_full_disk_gives_a_short_message_and_a_run_that_resumes(run_toy, finished, tmp_path, room):
    """Past a limit on the size of files, writes fail as on a full disk: each limit stops another one."""
    run = run_toy(training_iterations=4, tensorboard_logging=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(ArmkitError, match=r"^Cannot .*File too large.*(Make room|Free some space)"):
            run_toy(resume=True, tensorboard_logging=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(run.rglob("*.partial"))
    assert outcome(run_toy(resume=True)) == outcome(finished)
