"""Write settings.md from the settings' own docstrings and the recipes: `python docs/make_settings.py`."""

import ast
import inspect
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from armkit.agents.common.config import RecipeConfig
from armkit.agents.config import MethodConfig
from armkit.agents.methods import find_method
from armkit.conf.compose import compose_config
from armkit.envs.config import EnvConfig
from armkit.helpers.demos.keypoints import KeypointConfig
from armkit.helpers.settings import to_plain
from armkit.replay.config import ReplayConfig
from armkit.runners.train.config import FrameworkConfig
from armkit.runners.train.slurm import LocalSettings, SlurmSettings

PAGE = Path(__file__).with_name("settings.md")
METHODS = ("ARM", "BC", "C2FARM", "QTE", "SAC", "TD3")
RECIPES = ("fast", "paper_small")
TEMPLATE = """\
# Settings

<!-- To change this page, change a setting's docstring or docs/make_settings.py, and run that script. -->

[Configuration](configuration.md) says how to give a setting, and which source wins. The default is the value
under `recipe=paper`, which is the published one where there is one. The other columns show what the usual
recipe, `fast`, and `paper_small` change; a blank keeps the default. `armkit train --dry-run` prints what a
command really uses.

## rlbench

See [Demos](demos.md), [Goals](goals.md), [Backends](backends.md) and, for the limits, [Safety](safety.md).

{rlbench}

## Keypoints

[Demos](demos.md#keypoints) explains the rules.

{keypoints}

## replay

See [Replay](replay.md).

{replay}

## framework

See [Training](training.md), and for `threads`, `micro_batch`, `precision` and `compile`, [Speed](speed.md).

{framework}

## Slurm

These are for [`cluster=slurm`](clusters.md). `cluster=local` takes the first {local_count}, and by default
asks for no cores, GPUs or memory.

{slurm}
| `cluster.additional_parameters.NAME` | `requeue` is `true` | Any other `sbatch` option. \
`true` passes a bare flag, and `false` drops it. |

## Every method

{every_method}

ARM, BC, C2FARM and QTE also share these:

{shared}

## ARM and BC

See [Methods](methods.md#arm). The settings of [every method](#every-method) apply too.

{arm}

## C2FARM and QTE

See [Methods](methods.md#c2f-arm). The settings of [every method](#every-method) apply too.

{c2farm}

## SAC and TD3

See [Methods](methods.md#sac-and-td3). The first table of [every method](#every-method) applies too.

{baselines}
"""


def page() -> str:
    slurm = [
        [f"`cluster.{name}`", _typed(value), meaning(SlurmSettings, name)]
        for name, value in to_plain(SlurmSettings()).items()
    ]
    return TEMPLATE.format(
        rlbench=_settings("rlbench", EnvConfig),
        keypoints=_settings("rlbench.keypoints", KeypointConfig),
        replay=_settings("replay", ReplayConfig),
        framework=_settings("framework", FrameworkConfig),
        local_count=len(fields(LocalSettings)),
        slurm=_table([["Key", "Default", "Meaning"], *slurm]),
        every_method=_settings("method", MethodConfig),
        shared=_settings("method", RecipeConfig, METHODS[:4], beyond=MethodConfig),
        arm=_settings("method", find_method("ARM").config_type, ("ARM", "BC"), beyond=RecipeConfig),
        c2farm=_settings("method", find_method("QTE").config_type, ("C2FARM", "QTE"), beyond=RecipeConfig),
        baselines=_settings("method", find_method("SAC").config_type, ("SAC", "TD3"), beyond=MethodConfig),
    )


def meaning(config_type: type, name: str) -> str:
    """The field's docstring, which it may inherit, and its choices unless that names them all."""
    docstrings = (_docstrings(each).get(name) for each in config_type.__mro__ if is_dataclass(each))
    if not (text := next(filter(None, docstrings), None)):
        raise ValueError(f"{config_type.__name__}.{name} has no docstring. Write one under it.")
    hint = get_type_hints(config_type)[name]
    literals = [each for each in (hint, *get_args(hint)) if get_origin(each) is Literal]
    choices = [f"`{choice}`" for each in literals for choice in get_args(each)]
    return text if all(choice in text for choice in choices) else f"{text} Choices: {', '.join(choices)}."


def _settings(
    group: str, config_type: type, methods: Sequence[str] = METHODS, beyond: type | None = None
) -> str:
    """A table of the fields of `config_type`, less those of `beyond`, with their values under `methods`."""
    listed = {field.name for field in fields(beyond)} if beyond else set()
    rows = [["Key", "Default", *(f"`{recipe}`" for recipe in RECIPES), "Meaning"]]
    for field in fields(config_type):
        key = f"{group}.{field.name}"
        users = [method for method in methods if key in _values(method, "paper")]
        if field.name in listed or not users:  # A group, such as rlbench.keypoints, has no value of its own.
            continue
        only = "" if len(users) == len(methods) else f"{' and '.join(users)} only. "
        cells = [_cell(key, users, recipe) for recipe in ("paper", *RECIPES)]
        rows.append([f"`{key}`", *cells, only + meaning(config_type, field.name)])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return _table(list(zip(*columns, strict=True)))


def _cell(key: str, methods: Sequence[str], recipe: str) -> str:
    """The value that most of the methods have, and then the exceptions by name."""
    if key == "method.name":
        return _typed(methods[0]) if recipe == "paper" else ""
    methods_by_value = defaultdict(list)
    for method in methods:
        methods_by_value[_typed(_values(method, recipe)[key])].append(method)
    if recipe != "paper" and all(
        _values(each, recipe)[key] == _values(each, "paper")[key] for each in methods
    ):
        return ""
    usual = max(methods_by_value, key=lambda value: len(methods_by_value[value]))
    others = [f"{', '.join(names)}: {value}" for value, names in methods_by_value.items() if value != usual]
    return "; ".join([usual, *others])


@cache
def _values(method: str, recipe: str) -> dict[str, Any]:
    return compose_config([f"method={method}", f"recipe={recipe}"]).by_key()


@cache
def _docstrings(config_type: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(config_type)).body
    return {
        field.target.id: " ".join(after.value.value.split())
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _typed(value: Any) -> str:
    return "`" + json.dumps(value, separators=(",", ":")).replace('"', "") + "`"


def _table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([heading, "|---" * len(rows[0]) + "|", *body])


if __name__ == "__main__":
    PAGE.write_text(page())
