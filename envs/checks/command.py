"""`armkit check`: choosing the checks, asking before a robot moves, and reporting the findings."""

import sys
from collections.abc import Mapping
from typing import Any

from armkit.envs.backends import Backend, all_backends, env_config, installed_backends
from armkit.envs.checks.environment import check_environment
from armkit.envs.checks.findings import as_mistake
from armkit.envs.checks.motion import describe_motions
from armkit.envs.config import EnvConfig
from armkit.envs.tasks import task_names
from armkit.envs.user_code import BACKEND_NAMES, TASK_NAMES, UserCode, load, named, names_code
from armkit.helpers.errors import ArmkitError, unknown_choice

_TASK_MEMBERS = ("bodies", "arrange", "waypoints")


def check(target: str, given: Mapping[str, Any], *, scenes: int, confirmed: bool) -> dict[str, Any]:
    """The JSON document. `given` has the `rlbench.*` settings that the user named, without that prefix."""
    with as_mistake():
        is_task = _is_task(target)
        if is_task:
            backend, given = named(None, target).backend(EnvConfig.backend), {**given, "task": target}
        else:
            backend = named(target, given.get("task")).backend(target.lower())
    config = env_config(backend, given)
    if is_task:
        from armkit.envs.checks.task import check_task  # Only this check needs MuJoCo.

        findings = check_task(backend, config, scenes)
    elif not backend.has_env:
        raise ArmkitError(
            f"The backend {backend.name} has no environment. `armkit demos inspect` checks demos."
        )
    else:
        if not (backend.simulated or confirmed):
            _ask(backend, config)
        named_cameras = "cameras" in given or "rlbench.cameras" in backend.settings
        findings = check_environment(backend, config, finds_cameras=not named_cameras)
    return {
        "format_version": 1,
        "target": target,
        "kind": "task" if is_task else "backend",
        "ok": all(finding.ok for finding in findings),
        "checks": [finding._asdict() for finding in findings],
    }


def format_check(document: dict[str, Any]) -> str:
    """The mistakes themselves are left to `raise_for_mistakes`."""
    lines = [
        f"ok  {each['name']}: {each['detail']}" if each["ok"] else f"FIX {each['name']}"
        for each in document["checks"]
    ]
    if document["ok"]:
        lines.append(f"No mistake was found in {document['target']}.")
    return "\n".join(lines)


def raise_for_mistakes(document: dict[str, Any]) -> None:
    if mistakes := [f"{each['name']}: {each['detail']}" for each in document["checks"] if not each["ok"]]:
        heading = [f"{len(mistakes)} checks failed."] if len(mistakes) > 1 else []
        raise ArmkitError("\n".join(heading + mistakes))


def _is_task(target: str) -> bool:
    if names_code(target):
        found = load(UserCode(target).env, (*TASK_NAMES, *BACKEND_NAMES))
        return any(hasattr(found, member) for member in _TASK_MEMBERS) and not hasattr(found, "step")
    backends = [*all_backends(), *installed_backends()]
    if target not in task_names() and target.lower() not in backends:
        unknown = unknown_choice("task or backend", target, [*task_names(), *backends])
        raise ArmkitError(f"{unknown} For one of your own, name its file.")
    return target in task_names()


def _ask(backend: Backend, config: EnvConfig) -> None:
    """Ask before the robot is opened, since opening may already move it to its home pose."""
    motions = describe_motions(config, has_expert=backend.expert is not None)
    print(f"This opens {backend.title} and moves the arm.\n{motions}\nGo on? [y/N] ", end="", file=sys.stderr)
    sys.stderr.flush()
    if (sys.stdin.readline() if sys.stdin else "").strip().lower() not in ("y", "yes"):
        print(file=sys.stderr)
        raise ArmkitError("Nothing was opened or moved. Answer y, or add --yes, once the arm has room.")
