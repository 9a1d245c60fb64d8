"""Running Ray where it can reach nothing: in namespaces with only loopback, which end with their command."""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
_ISOLATED = ["unshare", "-rn", *_OWN_PROCESSES, "sh", "-c", 'ip link set lo up && "$@"', "sh"]
# Not 127.0.0.1, which Ray swaps for an outside address.
HEAD, WORKER = "127.0.0.2", "127.0.0.3"
ADDRESS = f"{HEAD}:6379"


def isolated(*command: object) -> list[str]:
    return [*_ISOLATED, *map(str, command)]


def why_not_isolated() -> str | None:
    if not (shutil.which("unshare") and shutil.which("ip")):
        return "Ray is run only in a network namespace, which needs Linux's unshare and ip"
    done = subprocess.run(isolated("true"), capture_output=True, text=True)
    return f"no network namespace can be made for Ray: {done.stderr.strip()}" if done.returncode else None


def require_isolation() -> None:
    # A kernel with tunnel modules gives every namespace their devices, but down and with no route.
    up = subprocess.run(["ip", "-o", "link", "show", "up"], capture_output=True, text=True, check=True)
    if [line.split()[1] for line in up.stdout.splitlines()] != ["lo:"]:
        sys.exit(f"Refusing to start Ray outside a loopback-only namespace: {socket.if_nameindex()}")


@contextmanager
def node(ip: str, *options: str, hide: Path | None = None) -> Iterator[subprocess.Popen]:
    """A running Ray node. Killing it ends all its processes at once. It sees the folder `hide` as empty."""
    require_isolation()
    command = [sys.executable, "-m", "armkit.runners.ray_node", "start", "--block", *options]
    command += [f"--node-ip-address={ip}", "--num-gpus=0", "--object-store-memory=200000000"]
    if hide:
        command = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hide), *command]
    process = subprocess.Popen(
        ["unshare", *_OWN_PROCESSES, *command],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
    )
    try:
        if not any("Ray runtime started" in line for line in process.stdout):
            sys.exit("A Ray node did not start.")
        yield process
    finally:
        process.kill()
        process.wait()
