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
