"""A run on a user's own task must not go on, or be scored, in a built-in task that has the same name."""

from pathlib import Path

from armkit.envs.config import EnvConfig
from armkit.envs.identity import EnvIdentity
from armkit.envs.tasks import gives_way
from armkit.envs.user_code import UserCode
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RUN_INFO


def check_own_tasks_named(run: Path, trained_in: EnvConfig, code: UserCode) -> None:
    tasks = list(filter(gives_way, trained_in.task_names))
    if not tasks or code.task or code.env or trained_in.backend != EnvConfig.backend:
        return
    if not RUN_INFO.exists_in(run):
        return
    now = EnvIdentity.of(code, trained_in).task_versions
    match RUN_INFO.read(run).get("provenance"):
        case {"environment": {"task_versions": dict(then)}}:
            tasks = [task for task in tasks if then.get(task) != now[task]]
        # Otherwise it is a release's run, and no release had these tasks.
    if tasks:
        raise ArmkitError(
            f"{run} learnt another {tasks[0]} than the built-in one. Name your task's file again, as "
            "rlbench.task or --task of `armkit eval`, or register it."
        )
