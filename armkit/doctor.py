"""What is installed, which devices and backends work, and how to mend the rest."""

import os
import platform
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from importlib import metadata
from typing import Any

from armkit.envs.coppelia.preflight import Finding, check_coppelia
from armkit.helpers.errors import ArmkitError


def diagnose() -> dict[str, Any]:
    """The JSON document: for each part, whether it is ready and what was found."""
    parts = {
        "devices": _guarded("torch", _devices),
        "rlbench.backend=mujoco": _guarded("MuJoCo", _mujoco),
        "rlbench.backend=coppelia": _guarded("CoppeliaSim", check_coppelia),
        "framework.runner=yarr": _guarded("YARR", _yarr),
    }
    return {
        "format_version": 1,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "parts": {
            name: {"ready": all(finding.ok for finding in findings), "checks": list(map(asdict, findings))}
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


def _guarded(name: str, check: Callable[[], list[Finding]]) -> list[Finding]:
    try:
        return check()
    except ArmkitError as error:
        return [Finding(name, False, f"cannot run: {error}")]
    except Exception as error:  # A broken install may raise anything, and must not hide the other parts.
        return [Finding(name, False, f"does not work ({type(error).__name__}: {error}). Install it again.")]


def _devices() -> list[Finding]:
    import torch

    findings = [
        Finding("torch", True, str(torch.__version__)),
        Finding("CPU", True, f"{os.cpu_count()} cores; torch uses {torch.get_num_threads()}"),
    ]
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        # A card that this build of torch has no kernels for is listed all the same, and fails only when used.
        torch.ones(1, device=f"cuda:{index}").sum().item()
        findings.append(Finding(f"GPU {index}", True, f"{card.name}, {card.total_memory / 2**30:.0f} GiB"))
    if not torch.cuda.device_count():
        cause = "torch finds none" if torch.version.cuda else "this torch was built without CUDA"
        findings.append(Finding("GPU", True, f"{cause}, so runs use the CPU"))
    return findings


def _mujoco() -> list[Finding]:
    from armkit.envs.config import EnvConfig
    from armkit.envs.factory import create_env, task_names

    with closing(create_env(EnvConfig(camera_resolution=(8, 8)))) as env:
        env.reset(seed=0)
    return [
        Finding("MuJoCo", True, f"{metadata.version('mujoco')}; it has rendered a scene"),
        Finding("tasks", True, ", ".join(task_names())),
    ]


def _yarr() -> list[Finding]:
    from armkit.runners.yarr.requirements import check_requirements

    check_requirements()
    return [Finding("YARR", True, "installed, with the runners that armkit uses")]
