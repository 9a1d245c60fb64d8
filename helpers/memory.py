"""How much memory this process may use."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")


def ram_limit() -> int:
    """The least of the machine's memory, the limits of a job or container, and `ulimit -v`."""
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(shared_ram_limit(), address_space) if address_space >= 0 else shared_ram_limit()


def shared_ram_limit() -> int:
    """The same for this process and its children together, which `ulimit -v` does not limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _cgroup_limit_files():
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def free_ram() -> int:
    """The limit, or what Linux has available if that is less."""
    limits = [ram_limit()]
    with suppress(OSError, IndexError):
        limits.append(1024 * int((_PROC / "meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    return min(limits)


def _cgroup_limit_files() -> Iterator[Path]:
    """Of our cgroup and all above it, in versions 2 and 1: Slurm limits the job, and we run in its step."""
    groups: dict[str, str] = {}
    with suppress(OSError):
        for line in os.fsdecode((_PROC / "self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path.lstrip("/"))
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        group = Path(groups.get(controller, ""))
        yield from (_CGROUPS / controller / folder / name for folder in (group, *group.parents))
