"""How much memory this process may use, and how many cores."""

import os
import resource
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
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        for folder in _cgroups(controller):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits)


def free_ram() -> int:
    """The limit, or what Linux has available if that is less."""
    limits = [ram_limit()]
    with suppress(OSError, IndexError):
        limits.append(1024 * int((_PROC / "meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    return min(limits)


def usable_cores() -> int:
    """Those that the process may run on, or the whole cores in a container's quota if they are fewer."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for controller, names in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
        for folder in _cgroups(controller):
            with suppress(OSError, ValueError):  # No quota is "max" in version 2, and -1 in version 1.
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    limits.append(max(quota // period, 1))
    return min(limits)


def _cgroups(controller: str) -> list[Path]:
    """Our cgroup and its parents, as Slurm limits the job and not its step. In v2 the controller is empty."""
    groups: dict[str, str] = {}
    with suppress(OSError):
        for line in os.fsdecode((_PROC / "self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path.lstrip("/"))
    group = Path(groups.get(controller, ""))
    return [_CGROUPS / controller / folder for folder in (group, *group.parents)]
