import ctypes.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from armkit.envs.coppelia import display
from armkit.envs.coppelia.preflight import check_coppelia
from armkit.helpers.errors import ArmkitError
from tests.envs.coppelia import xserver
from tests.envs.coppelia.double import state

ROOT = Path(__file__).resolve().parents[3]
needs_xcb = pytest.mark.skipif(not ctypes.util.find_library("xcb"), reason="libxcb is not installed")


@pytest.fixture
def xvfb(tmp_path, monkeypatch):
    """Puts a script on the path as Xvfb, the stand-in by default, and stops what the test started."""

    def write(script=f'exec "{sys.executable}" -I "{xserver.__file__}"'):
        (tmp_path / "Xvfb").write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "Xvfb").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    monkeypatch.setenv("DISPLAY", "")
    monkeypatch.setattr(display, "_servers", {})
    yield write
    for server, supervisor in display._servers.values():
        supervisor.communicate()
        server.wait()


@needs_xcb
def test_a_display_that_answers_is_kept_and_never_left_without_a_client(xvfb, x_server):
    xvfb()
    for _ in range(2):
        display.ensure_display()
    assert os.environ["DISPLAY"] == x_server.display
    first, last = x_server.clients
    assert first.recv(1) == b""
    with pytest.raises(BlockingIOError):
        last.recv(1, socket.MSG_DONTWAIT)


@needs_xcb
@pytest.mark.parametrize("answer", [None, xserver.REFUSAL, b""], ids=["gone", "another user's", "hung"])
def test_a_dead_display_is_replaced_or_explained(xvfb, install, make_env, monkeypatch, tmp_path, answer):
    install()
    monkeypatch.setenv("PATH", str(tmp_path))
    env = make_env()
    monkeypatch.setattr(display, "ANSWER_SECONDS", 0.1)
    with closing(xserver.XServer(answer)) as login:
        # The protocol's name keeps libxcb from trying TCP next.
        monkeypatch.setenv("DISPLAY", dead := f"unix/{login.display}")
        if answer is None:
            login.close()
        for start in (make_env, lambda: env.reset(seed=0)):
            with pytest.raises(ArmkitError, match=f"{dead}, which cannot be opened.*apt install xvfb"):
                start()
        assert state.launches == 0
        xvfb()
        assert all(finding.ok for finding in check_coppelia())
        env.reset(seed=0)
    assert [os.environ["DISPLAY"]] == list(display._servers)


def test_a_job_does_not_depend_on_the_login_that_submitted_it(xvfb, monkeypatch):
    xvfb()
    monkeypatch.setattr(display, "_answers", lambda name: True)
    monkeypatch.setenv("DISPLAY", "localhost:10.0")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    display.ensure_display()
    assert not display._servers
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    display.ensure_display()
    assert [os.environ["DISPLAY"]] == list(display._servers)


def test_our_xvfb_is_kept_until_it_dies(xvfb):
    xvfb()
    for _ in range(2):
        display.ensure_display()
    ((server, _),) = display._servers.values()
    server.kill()
    server.wait()
    display.ensure_display()
    assert display._servers[os.environ["DISPLAY"]][0].poll() is None


@pytest.mark.parametrize(
    ("script", "seconds", "message"),
    [("echo no GLX here >&2", 30, "no GLX here"), ("exec sleep 600", 0.1, "no answer")],
)
def test_an_xvfb_that_does_not_start_is_explained(xvfb, monkeypatch, script, seconds, message):
    xvfb(script)
    monkeypatch.setattr(display, "XVFB_START_SECONDS", seconds)
    with pytest.raises(ArmkitError, match=message):
        display.ensure_display()
    assert not os.environ["DISPLAY"]


JOB = """
import os, signal
from armkit.envs.coppelia import display
display.ensure_display()
for number in display.STOP_SIGNALS:
    signal.signal(number, lambda *_: None)
print(*(process.pid for process in display._servers[os.environ["DISPLAY"]]), flush=True)
input()
print(display._answers(os.environ["DISPLAY"]), flush=True)
input()
"""


def running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


@pytest.mark.parametrize("real", [False, True])
def test_xvfb_outlasts_signals_to_the_whole_job_but_not_the_run(xvfb, real):
    if not real:
        xvfb()
    elif not shutil.which("Xvfb"):
        pytest.skip("Xvfb is not installed")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    with subprocess.Popen([sys.executable, "-c", JOB], **options) as run:
        server, supervisor = map(int, run.stdout.readline().split())
        for name in ("TERM", "USR2", "USR1", "HUP", "INT", "QUIT"):
            for pid in (run.pid, server, supervisor):
                os.kill(pid, signal.Signals[f"SIG{name}"])
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "True\n" and running(server) and running(supervisor)
        run.kill()
    deadline = time.monotonic() + 30
    while running(server) or running(supervisor):
        assert time.monotonic() < deadline
        time.sleep(0.01)
