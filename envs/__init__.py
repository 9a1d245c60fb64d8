"""Environments. Importing this package registers `armkit/<task>-v0` with Gymnasium and loads no simulator."""

from armkit.envs.registry import register_task, register_with_gymnasium, task_names
from armkit.envs.task import Task

__all__ = ["Task", "register_task", "task_names"]

for _name in task_names():
    register_with_gymnasium(_name)
