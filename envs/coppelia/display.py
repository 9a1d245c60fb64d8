"""The X display that CoppeliaSim renders through, even with no window: the user's, or our own Xvfb."""

import ctypes
import logging
import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
from typing import IO

from armkit.envs.coppelia.signals import STOP_SIGNALS
from armkit.helpers.errors import ArmkitError

logger = logging.getLogger(__name__)

ANSWER_SECONDS = 10.0
XVFB_START_SECONDS = 30.0
# With only an abstract socket, a server that is killed leaves no file behind.
_XVFB = "Xvfb -displayfd 1 -screen 0 1280x1024x24 +extension GLX -nolisten tcp -nolisten unix -noreset"
# Kills its process group when its input closes, which happens however this process ends, SIGKILL included.
_SUPERVISOR = "trap '' HUP INT QUIT TERM USR1 USR2; read -r _; kill -s KILL 0"
_servers: dict[str, tuple[subprocess.Popen[bytes], subprocess.Popen[bytes]]] = {}
"""Our Xvfb and its supervisor, by display. Kept, since Xlib ends a process whose server goes away."""
_connections: list[ctypes.c_void_p] = []
"""The last probe's connection. It stays open, since a server resets or exits when its last client leaves."""


def display_problem() -> str | None:
    """Why DISPLAY is not to be used, as the rest of a sentence."""
    display = os.environ.get("DISPLAY")
    if not display:
        return "is not set"
    if display in _servers:
        # Not probed: by now its number may be another job's.
        return None if _servers[display][0].poll() is None else f"is {display}, whose Xvfb has ended"
    if display.startswith("localhost:") and "SLURM_JOB_ID" in os.environ and shutil.which("Xvfb"):
        return f"is {display}, which ends with the ssh login that forwards it"
    return None if _answers(display) else f"is {display}, which cannot be opened"


def ensure_display() -> None:
    """Keep DISPLAY if it works, or else start Xvfb and set it."""
    if problem := display_problem():
        if not shutil.which("Xvfb"):
            raise ArmkitError(f"DISPLAY {problem}, and there is no Xvfb. Set it, or `apt install xvfb`.")
        level = logging.WARNING if os.environ.get("DISPLAY") else logging.INFO
        os.environ["DISPLAY"] = display = _start_xvfb()
        logger.log(level, "DISPLAY %s, so CoppeliaSim renders in software on Xvfb %s", problem, display)


def _answers(display: str) -> bool:
    """Connects as Qt will, authorisation included. Qt aborts the process if it cannot."""
    try:
        xcb = ctypes.CDLL("libxcb.so.1")
    except OSError:
        return True  # Qt needs it too, so the check of its libraries names it.
    xcb.xcb_connect.restype = ctypes.c_void_p
    made: list[ctypes.c_void_p] = []
    # A server that hangs never returns from the call.
    probe = threading.Thread(
        target=lambda: made.append(ctypes.c_void_p(xcb.xcb_connect(os.fsencode(display), None))), daemon=True
    )
    probe.start()
    probe.join(ANSWER_SECONDS)
    if not made or xcb.xcb_connection_has_error(made[0]):
        return False
    while _connections:
        xcb.xcb_disconnect(_connections.pop())
    _connections.extend(made)
    return True


def _start_xvfb() -> str:
    with tempfile.TemporaryFile() as log:
        server, supervisor = _spawn(log)
        assert server.stdout
        with server.stdout as output:
            answered = select.select([output], [], [], XVFB_START_SECONDS)[0]
            number = output.readline().strip() if answered else b""
        if not number.isdigit():
            supervisor.communicate()
            server.wait()
            log.seek(0)
            said = " ".join(log.read().decode(errors="replace").split())[-300:]
            raise ArmkitError(
                f"Xvfb did not start ({said or 'no answer'}). Set DISPLAY to a running X server."
            )
    display = f":{int(number)}"
    if ended := _servers.get(display):
        ended[1].communicate()
    _servers[display] = server, supervisor
    return display


def _spawn(log: IO[bytes]) -> tuple[subprocess.Popen[bytes], subprocess.Popen[bytes]]:
    # A scheduler signals every process of a job, and the run needs its display until it has saved.
    # Xvfb sets handlers for signals that were ignored, but leaves blocked ones blocked.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        supervisor = subprocess.Popen(
            ["/bin/sh", "-c", _SUPERVISOR], stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
        )
        server = subprocess.Popen(
            _XVFB.split(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            process_group=supervisor.pid,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return server, supervisor
