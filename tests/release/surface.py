"""Compares what armkit offers with surface.txt, which pins what the manuals name.

To pin what is newly documented: python -m tests.release.surface >> tests/release/surface.txt
That finds a member of a class only if the manual writes it as `Class.member`. Add the line of any other.
"""

import argparse
import ast
import dataclasses
import inspect
import re
from pathlib import Path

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
from tests.release.manual import MANUALS, PAGES, RELEASED, ROOT

METHODS = ("ARM", "BC", "C2FARM", "QTE", "SAC", "TD3")
TASK_HELPERS = ("PLACEMENT_HIGH", "PLACEMENT_LOW", "TABLE_HEIGHT", "pointing", "pointing_down", "scatter")
# Users are handed these, and never import them.
HANDED_OUT = (Demo, DemoSummary, Policy, Score, World)
PINNED = Path(__file__).with_name("surface.txt").read_text().splitlines()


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
    yield from (f"{name}.{part}" for part in getattr(value, "_fields", ()))
    for member, content in inspect.getmembers(value):
        function = content.fget if isinstance(content, property) else content
        is_function = inspect.isfunction(function) or inspect.ismethod(function)
        ours = is_function and function.__module__.startswith("armkit")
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
    calls = {name_in(line): line for line in current if "(" in line}
    return sorted(
        line
        for line in set(pinned) - set(current)
        if not ("(" in line and (now := calls.get(name_in(line))) and takes_the_same(line, now))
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


def name_in(line):
    return line.partition("(")[0]


def is_member(line):
    """Whether it is a field, property or method of a class."""
    return bool(re.fullmatch(r"(armkit\.)?[A-Z]\w*\.\w+", name_in(line)))


def unpinned(pinned, current, manual):
    """The public names, flags and settings that are not pinned, and such members as the manual names."""
    known = set(map(name_in, pinned))
    written = set(re.findall(r"\b[A-Z]\w*\.\w+", manual))
    new = (line for line in current if name_in(line) not in known)
    return [line for line in new if not is_member(line) or name_in(line).removeprefix("armkit.") in written]


def undocumented(pinned, manual):
    """The pinned Python names that appear nowhere in the manual's code. `--help` documents the flags."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))))
    names = (name_in(line).removesuffix(".__init__") for line in pinned if not line.startswith("armkit "))
    return [name for name in names if re.findall(r"\w+", name)[-1] not in words]


def manuals():
    """Today's manual and the releases' programs. The page on armkit's insides promises nothing."""
    pages = [page.read_text() for page in [*PAGES, *RELEASED] if page.name != "architecture.md"]
    examples = [*ROOT.glob("examples/*.py"), *MANUALS.glob("examples/*.py")]
    return "\n".join([*pages, *(f"```{example.read_text()}```" for example in examples)])


def surface():
    lines = {line for name in armkit.__all__ for line in describe(f"armkit.{name}", getattr(armkit, name))}
    for name in TASK_HELPERS:
        lines.update(describe(f"armkit.envs.task.{name}", getattr(task, name)))
    for kind in HANDED_OUT:
        lines.update(filter(is_member, describe(kind.__name__, kind)))
    lines.update(commands(cli._parser()))
    for method in METHODS:
        for key in all_settings(find_method(method).config_type):
            lines.add(f"method={method} {key}=" if key.startswith("method.") else f"{key}=")
    lines.update(f"rlbench.task={name}" for name in task_names())
    return sorted(lines)


if __name__ == "__main__":
    for line in unpinned(PINNED, surface(), manuals()):
        print(line)
