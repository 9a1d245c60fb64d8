"""Environments. Importing this package registers `armkit/<task>-v0` with Gymnasium and loads no simulator."""

from armkit.envs.task import Task
from armkit.envs.tasks import register_task, register_with_gymnasium, task_names

__all__ = ["Task", "register_task", "task_names"]

for _name in task_names():
    register_with_gymnasium(_name)
