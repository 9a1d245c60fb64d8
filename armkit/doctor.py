"""What is installed, which devices and backends work, and how to fix the rest."""

import os
import platform
from typing import Any

from armkit.envs.backends import Finding, all_backends, find_backend, guarded, installed_backends


def diagnose() -> dict[str, Any]:
    """The JSON document: for each part, whether it is ready and what was found."""
    backends = [*(name for name, each in all_backends().items() if each.has_env), *installed_backends()]
    parts = {
        "devices": guarded("torch", _devices),
        **{f"rlbench.backend={name}": _backend(name) for name in backends},
        "framework.runner=yarr": guarded("YARR", _yarr),
    }
    return {
        "format_version": 1,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "parts": {
            name: {
                "ready": all(finding.ok for finding in findings),
                "checks": [each._asdict() for each in findings],
            }
            for name, findings in parts.items()
        },
    }


def format_diagnosis(document: dict[str, Any]) -> str:
    lines = [f"Python {document['python']} on {document['platform']}"]
    for name, part in document["parts"].items():
        lines += ["", f"{name}: {'ready' if part['ready'] else 'not ready'}"]
        for check in part["checks"]:
            mark, colon = ("ok ", ":") if check["ok"] else ("FIX", "")
            lines.append(f"  {mark} {check['name']}{colon} {check['detail']}")
    return "\n".join(lines)


def _devices() -> list[Finding]:
    import torch

    from armkit.helpers.devices import gpu_fault

    findings = [
        Finding("torch", True, str(torch.__version__)),
        Finding("CPU", True, f"{os.cpu_count()} cores; torch uses {torch.get_num_threads()}"),
    ]
    count = torch.cuda.device_count()
    for index in range(count or 1):  # Torch may not count a GPU that it cannot use.
        if fault := gpu_fault(index):
            findings.append(Finding(f"GPU {index}", False, f"cannot be used: {fault}"))
        elif count:
            gpu = torch.cuda.get_device_properties(index)
            findings.append(Finding(f"GPU {index}", True, f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"))
        else:
            cause = "torch finds none" if torch.version.cuda else "this torch was built without CUDA"
            findings.append(Finding("GPU", True, f"{cause}, so runs use the CPU"))
    return findings


def _backend(name: str) -> list[Finding]:
    """A robot is not opened."""

    def look() -> list[Finding]:
        backend = find_backend(name)
        findings = [Finding(*finding) for finding in backend.diagnose()]
        if all(finding.ok for finding in findings):
            findings += guarded(
                "tasks", lambda: [Finding("tasks", True, ", ".join(backend.tasks()) or "any")]
            )
        return findings

    return guarded(name, look)


def _yarr() -> list[Finding]:
    from armkit.runners.yarr.requirements import check_requirements

    check_requirements()
    return [Finding("YARR", True, "installed, with the runners that armkit uses")]
