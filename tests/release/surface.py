"""Lists all that is public. To pin it: python -m tests.release.surface > tests/release/surface.txt"""

import argparse
import ast
import dataclasses
import inspect
import re

import armkit
from armkit import cli
from armkit.agents.methods import find_method
from armkit.conf.compose import all_settings
from armkit.envs import task, task_names
from armkit.envs.simulator.world import World
from armkit.helpers.demos.reading import Demo
from armkit.replay.demos import DemoSummary
from armkit.runners.evaluate.api import Score
from armkit.runners.policy.acting import Policy

METHODS = ("ARM", "BC", "C2FARM", "QTE", "SAC", "TD3")
TASK_HELPERS = ("PLACEMENT_HIGH", "PLACEMENT_LOW", "TABLE_HEIGHT", "pointing", "pointing_down", "scatter")
# Users are handed these and never import them, so only the members that the manual names are public.
HANDED_OUT = {
    Demo: "path task variation cameras resolution action",
    DemoSummary: "transitions out_of_view demo_steps action_min action_max",
    Policy: "reset act clipped",
    Score: "success_rate interval invalid_action_rate clipped_action_rate episodes videos",
    World: "place paint position rotation yaw holding let_go joint_position gripper_open",
}


def signature(function, keep=lambda parameter: parameter.name[0] != "_"):
    parameters = filter(keep, inspect.signature(function).parameters.values())
    bare = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return bare.replace("<factory>", "...")


def describe(name, value):
    if not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
        return
    yield name
    if dataclasses.is_dataclass(value):
        yield name + signature(value, keep=lambda p: p.kind != p.KEYWORD_ONLY or p.default is p.empty)
        yield from (f"{name}.{each.name}" for each in dataclasses.fields(value) if each.name[0] != "_")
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


def breaks(pinned, current):
    """The pinned lines that a program could no longer rely on."""
    calls = {line.partition("(")[0]: line for line in current if "(" in line}
    return sorted(
        line
        for line in set(pinned) - set(current)
        if not ("(" in line and (now := calls.get(line.partition("(")[0])) and takes_the_same(line, now))
    )


def takes_the_same(before, now):
    """Whether every call that fitted the one signature means the same under the other."""
    old, new = parameters(before), parameters(now)
    for name, (position, default) in old.items():
        if name not in new or position not in (None, new[name][0]):
            return False
        if default is not None and not default <= (new[name][1] or set()):
            return False
    return all(new[name][1] or name.startswith("*") for name in new.keys() - old.keys())


def parameters(line):
    """By name: the position, if it has one, and the parts of the default, to which a config may add."""
    arguments = ast.parse(f"def f({line.partition('(')[2]}: ...").body[0].args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    found = {arg.arg: (i, parts(defaults[i])) for i, arg in enumerate(arguments.args)}
    for arg, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        found[arg.arg] = (None, parts(default))
    return found | {
        mark: (None, None) for mark, arg in (("*", arguments.vararg), ("**", arguments.kwarg)) if arg
    }


def parts(default):
    if isinstance(default, ast.Call):
        return set(map(ast.unparse, [default.func, *default.args, *default.keywords]))
    return default and {ast.unparse(default)}


def new_names(pinned, current):
    """Functions, classes, methods and commands that are not pinned. Fields, settings and flags are free."""
    known = {line.partition("(")[0] for line in pinned}
    names = (line for line in current if "(" in line or re.fullmatch(r"armkit\.\w+|armkit [^-]*", line))
    return sorted(line for line in names if line.partition("(")[0] not in known)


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
