"""The X display that CoppeliaSim renders on, which it needs even with no window."""

import logging
import os
import select
import subprocess
import tempfile

from armkit.helpers.errors import ArmkitError

logger = logging.getLogger(__name__)

START_SECONDS = 30.0
# The shell stops the server when its input closes, which happens however this process ends, SIGKILL included.
_SUPERVISED = 'Xvfb "$@" & exec >&-; read -r _; kill $!; wait'
_OPTIONS = ("-displayfd", "1", "-screen", "0", "1280x1024x24", "+extension", "GLX", "-nolisten", "tcp")

_servers: list[subprocess.Popen[bytes]] = []
"""Kept for the life of the process, since Xlib ends a process whose server goes away."""


def ensure_display() -> None:
    """Keep DISPLAY if it is set. Otherwise start Xvfb on a free display, and set it."""
    if os.environ.get("DISPLAY"):
        return
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(
            ["/bin/sh", "-c", _SUPERVISED, "sh", *_OPTIONS, "-noreset"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            # Out of Ctrl-C's reach, so that a run can still save itself.
            start_new_session=True,
        )
        assert server.stdin and server.stdout
        with server.stdout as output:
            answered = select.select([output], [], [], START_SECONDS)[0]
            number = output.readline().strip() if answered else b""
        if not number.isdigit():
            log.seek(0)
            said = " ".join(log.read().decode(errors="replace").split())[-300:]
            server.stdin.close()
            server.wait()
            raise ArmkitError(
                f"Xvfb did not start ({said or 'no answer'}). Set DISPLAY to a running X server."
            )
    _servers.append(server)
    os.environ["DISPLAY"] = f":{int(number)}"
    logger.info("No DISPLAY is set, so CoppeliaSim renders in software on Xvfb %s", os.environ["DISPLAY"])
