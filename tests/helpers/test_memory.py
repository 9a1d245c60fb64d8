import resource

import pytest

from armkit.helpers import memory

V1, V2 = "memory.limit_in_bytes", "memory.max"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job_7/step_0", {f"slurm/job_7/step_0/{V2}": "max", f"slurm/job_7/{V2}": 5000}),
        ("0::/slurm/job_7", {f"slurm/job_7/{V2}": 5000, f"slurm/job_8/{V2}": 10, f"slurm/{V2}": 9000}),
        (
            "5:cpu:/other\n4:hugetlb,memory:/job_7/step_0\n0::/",
            {f"memory/job_7/step_0/{V1}": 2**63, f"memory/job_7/{V1}": 5000, f"memory/other/{V1}": 10},
        ),
        ("4:memory:/docker/seen-from-outside", {f"memory/{V1}": 5000}),
        (None, {V2: 5000}),
    ],
    ids=["v2 step", "v2 job", "v1", "container", "no proc"],
)
def test_the_limit_is_the_least_of_our_cgroup_and_those_above_it(tmp_path, monkeypatch, membership, files):
    for name, text in (files | ({"self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.ram_limit() == memory.free_ram() == 5000


def test_a_limit_on_address_space_binds_this_process_but_not_its_children_together(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (5000, resource.RLIM_INFINITY))
    assert memory.ram_limit() == 5000 < memory.shared_ram_limit()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"job/step/cpu.max": "max 100000"}, 8),
        ({"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"cpu/job/cpu.cfs_quota_us": 300000, "cpu/job/cpu.cfs_period_us": 100000}, 3),
        ({"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 100000}, 8),
    ],
)
def test_the_cores_are_those_of_the_affinity_and_the_quota(tmp_path, monkeypatch, files, cores):
    for name, text in (files | {"self/cgroup": "3:cpu,cpuacct:/job\n0::/job/step"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory.os, "sched_getaffinity", lambda process: set(range(8)))
    assert memory.usable_cores() == cores
