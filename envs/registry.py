"""Finds tasks by name: the modules of `armkit.envs.tasks`, installed plug-ins, and registered ones."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable
from importlib.metadata import entry_points

import gymnasium

from armkit.envs import tasks
from armkit.envs.task import Task
from armkit.helpers.errors import ArmkitError, unknown_choice

ENTRY_POINT_GROUP = "armkit.tasks"


def task_names() -> list[str]:
    """The tasks that the embedded simulator can run."""
    return sorted(_loaders())


def find_task(name: str) -> Task:
    if name not in _loaders():
        raise unknown_choice("task", name, _loaders())
    task = _loaders()[name]()
    if task.name != name:
        raise ArmkitError(f"The task offered as '{name}' calls itself '{task.name}'. Make the names agree.")
    return task


def register_task(task: Task) -> None:
    """Offer a task in this process, to `rlbench.task` and to Gymnasium."""
    if not re.fullmatch(r"\w+", task.name):
        raise ArmkitError(f"Name the task with letters, digits and underscores only, not '{task.name}'.")
    if task.name in _loaders():
        raise ArmkitError(f"There is already a task '{task.name}'. Give the new one another name.")
    _loaders()[task.name] = lambda: task
    register_with_gymnasium(task.name)


def register_with_gymnasium(name: str) -> None:
    gymnasium.register(f"armkit/{name}-v0", "armkit.envs.gym_env:GymEnv", kwargs={"task": name})


@functools.cache
def _loaders() -> dict[str, Callable[[], Task]]:
    """Listing imports no task, so a broken one cannot take the others with it."""
    loaders: dict[str, Callable[[], Task]] = {
        entry.name: entry.load for entry in entry_points(group=ENTRY_POINT_GROUP)
    }
    for module in pkgutil.iter_modules(tasks.__path__):
        loaders[module.name] = functools.partial(_built_in, module.name)
    return loaders


def _built_in(name: str) -> Task:
    return importlib.import_module(f"{tasks.__name__}.{name}").TASK
