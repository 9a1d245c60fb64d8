"""Lists all that is public. To pin it: python -m tests.release.surface > tests/release/surface.txt"""

import argparse
import dataclasses
import inspect

import armkit
from armkit import cli
from armkit.agents.methods import find_method
from armkit.conf.compose import all_settings
from armkit.envs import task, task_names
from armkit.envs.simulator.world import World
from armkit.helpers.demo import Demo
from armkit.replay.demos import DemoSummary
from armkit.runners.policy import Policy

METHODS = ("ARM", "BC", "C2FARM", "QTE")
TASK_HELPERS = ("PLACEMENT_HIGH", "PLACEMENT_LOW", "TABLE_HEIGHT", "pointing", "pointing_down", "scatter")
# Users are handed these and never import them, so only the members that the manual names are public.
HANDED_OUT = {
    Demo: "path task variation cameras resolution action",
    DemoSummary: "transitions out_of_view demo_steps action_min action_max",
    Policy: "reset act",
    World: "place paint position rotation yaw holding let_go joint_position gripper_open",
}


def signature(function):
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))


def describe(name, value):
    if not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
        return
    yield name
    if dataclasses.is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    for member, content in inspect.getmembers(value):
        function = content.fget if isinstance(content, property) else content
        ours = inspect.isfunction(function) and function.__module__.startswith("armkit")
        built = member == "__init__" and not dataclasses.is_dataclass(value)
        if ours and (built or not member.startswith("_")):
            yield f"{name}.{member}{signature(content) if function is content else ''}"


def commands(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for verb in action.choices.values():
                yield from commands(verb)
        elif action.dest != "help":
            yield from (f"{parser.prog} {word}" for word in action.option_strings or [action.metavar])


def surface():
    lines = {line for name in armkit.__all__ for line in describe(f"armkit.{name}", getattr(armkit, name))}
    for name in TASK_HELPERS:
        lines.update(describe(f"armkit.envs.task.{name}", getattr(task, name)))
    for kind, members in HANDED_OUT.items():
        named = [f"{kind.__name__}.{member}" for member in members.split()]
        lines.update(line for line in describe(kind.__name__, kind) if line.partition("(")[0] in named)
    lines.update(commands(cli._parser()))
    for method in METHODS:
        for key in all_settings(find_method(method).config_type):
            lines.add(f"method={method} {key}=" if key.startswith("method.") else f"{key}=")
    lines.update(f"rlbench.task={name}" for name in task_names())
    return sorted(lines)


if __name__ == "__main__":
    print("\n".join(surface()))
