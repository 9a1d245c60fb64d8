"""Environments. Importing this package registers `armkit/<task>-v0` with Gymnasium and loads no simulator."""

from armkit.envs.tasks import register_with_gymnasium, task_names

for _name in task_names():
    register_with_gymnasium(_name)
