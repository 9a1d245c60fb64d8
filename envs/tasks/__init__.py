"""Finds tasks by name and offers them to Gymnasium: the modules here, plug-ins, and registered ones.

Each module is named after its task, and holds it as `TASK`.
"""

import functools
import pkgutil
import re
from collections.abc import Callable, Sequence
from importlib.metadata import entry_points
from typing import Any, cast

import gymnasium
from gymnasium.envs.registration import WrapperSpec

from armkit.envs.config import EnvConfig
from armkit.envs.fingerprint import task_fingerprint
from armkit.envs.task import Task
from armkit.helpers.errors import ArmkitError, unknown_choice

ENTRY_POINT_GROUP = "armkit.tasks"
REGISTERED: set[str] = set()
"""The names given to `register_task`, which worker processes do not know."""
RESERVED = (
    *("open_drawer", "pick_and_lift", "pick_up_cup", "push_button", "put_rubbish_in_bin", "reach_target"),
    *("stack_wine", "take_lid_off_saucepan"),
)
"""The tasks of the first releases. Every other built-in task gives way to a user's of the same name."""
_MEMBERS: dict[str, tuple[Any, str]] = {
    "name": (str, "text"),
    "version": (int, "a whole number"),
    "descriptions": (Sequence, "a list of sentences"),
    "bodies": (str, "MJCF text"),
    **dict.fromkeys(("arrange", "waypoints", "success"), (Callable, "a method")),
}


def task_names() -> list[str]:
    """The tasks that the embedded simulator can run."""
    return sorted(_loaders())


def find_task(name: str) -> Task:
    if name not in _loaders():
        unknown = unknown_choice("task", name, _loaders())
        raise ArmkitError(
            f"{unknown} RLBench's other tasks need rlbench.backend=coppelia. A task of your own is named by "
            "its file each time: rlbench.task=my_task.py, or --task of `armkit eval`."
        )
    task = _loaders()[name]()
    _check_members(task)
    if task.name != name:
        raise ArmkitError(f"The task offered as '{name}' calls itself '{task.name}'. Make the names agree.")
    _check_own_version(task)
    code_of(task)  # Take its digest now, before it has run and before its files can be edited.
    return task


def code_of(task: Task) -> str | None:
    """The digest of a task's code. None for one of armkit's own, whose version says when it has changed."""
    return None if task is _built_in_task(task.name) else task_fingerprint(task).digest


def gives_way(name: str) -> bool:
    """Whether the name now finds a built-in task, but could find a user's own instead."""
    return name in _built_in() and name not in (*RESERVED, *REGISTERED, *_installed())


def episode_length_of(task: Task) -> int:
    return getattr(task, "episode_length", EnvConfig.episode_length)


def variations_of(task: Task) -> list[Task]:
    """By their number: the task itself, then its `variations`."""
    others = getattr(task, "variations", ())
    if not isinstance(others, list | tuple):
        raise ArmkitError(f"Task '{task.name}' needs `variations` to be a list of tasks, not {others!r}.")
    for other in others:
        _check_members(other)
        if (other.name, other.version) != (task.name, task.version):
            raise ArmkitError(f"Give each variation of task '{task.name}' the task's own name and version.")
    return [task, *others]


def register_task(task: Task) -> None:
    """Offer a task in this process, to `rlbench.task` and to Gymnasium."""
    check_new_task(task)
    code_of(task)
    _loaders()[task.name] = lambda: task
    REGISTERED.add(task.name)
    if task.name not in _built_in():
        register_with_gymnasium(task.name)


def check_new_task(task: Task) -> None:
    _check_members(task)
    if not re.fullmatch(r"\w+", task.name):
        raise ArmkitError(f"Name the task with letters, digits and underscores only, not '{task.name}'.")
    if task.name in (*RESERVED, *REGISTERED, *_installed()):
        raise ArmkitError(f"There is already a task '{task.name}'. Give the new one another name.")
    _check_own_version(task)


def _check_own_version(task: Task) -> None:
    """A demo names only its task and version, so two tasks must not share both."""
    ours = _built_in_task(task.name)
    if ours is not None and ours is not task and ours.version == task.version:
        raise ArmkitError(
            f"Version {task.version} of '{task.name}' is built in. Give yours another name or version."
        )


def register_with_gymnasium(name: str) -> None:
    """With a time limit that gives way to `max_episode_steps` and to `episode_length` alike."""
    gymnasium.register(
        f"armkit/{name}-v0",
        "armkit.envs.gym_env:GymEnv",
        kwargs={"task": name},
        max_episode_steps=_DefaultSteps(EnvConfig.episode_length),
        additional_wrappers=(WrapperSpec("lift_default_limit", f"{__name__}:_lift_default_limit", {}),),
    )


class _DefaultSteps(int):
    """Marks the registered default, to distinguish it from the same number given as `max_episode_steps`."""


def _lift_default_limit(env: Any) -> Any:
    """`gymnasium.make` never tells an environment its `max_episode_steps`, so the two meet only here."""
    if not isinstance(env.spec.max_episode_steps, _DefaultSteps):
        return env
    if env.spec.kwargs.get("episode_length") is not None:
        return env.env
    # The task's own length is not known at registration, which imports no task.
    steps = episode_length_of(find_task(env.spec.kwargs["task"]))
    return gymnasium.wrappers.TimeLimit(env.env, _DefaultSteps(steps))


def _check_members(task: Task) -> None:
    """Checked early, so that a wrong version or description is never written into a demo."""
    if isinstance(task, type):
        raise ArmkitError(f"A task is an object, not its class. Offer {task.__name__}().")
    for member, (kind, wording) in _MEMBERS.items():
        value = getattr(task, member, None)
        if not isinstance(value, kind) or (kind is Sequence and isinstance(value, str)):
            name = getattr(task, "name", type(task).__name__)
            raise ArmkitError(f"Task '{name}' needs `{member}` to be {wording}, not {value!r}.")
    if not isinstance(length := episode_length_of(task), int) or length < 1:
        raise ArmkitError(f"Task '{task.name}' needs `episode_length` to be 1 or more, not {length!r}.")


@functools.cache
def _loaders() -> dict[str, Callable[[], Task]]:
    """No task is imported here, so a broken one does not affect the others."""
    return {name: functools.partial(_load_built_in, name) for name in _built_in()} | _installed()


def _installed() -> dict[str, Callable[[], Task]]:
    entries = entry_points(group=ENTRY_POINT_GROUP)
    return {entry.name: entry.load for entry in entries if entry.name not in RESERVED}


def _built_in_task(name: str) -> Task | None:
    return _load_built_in(name) if name in _built_in() else None


def _load_built_in(name: str) -> Task:
    return cast(Task, pkgutil.resolve_name(f"{__name__}.{name}:TASK"))


@functools.cache
def _built_in() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]
