"""The factors under which `armkit eval --perturb` scores a policy, and how they are named."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env
from armkit.helpers.errors import ArmkitError, unknown_choice

VISUAL_FACTORS = ("light", "table", "depth", "camera", "clutter")
DISTURBANCES = ("miss", "slip")
FACTORS = (*VISUAL_FACTORS, *DISTURBANCES)

Condition = tuple[str, ...]
"""Factors that hold at once, in the order of `FACTORS`."""


class Perturber(NamedTuple):
    """What a backend offers for `--perturb`."""

    factors: Callable[[EnvConfig], Sequence[str]]
    """The factors that apply to the config's task."""
    make_env: Callable[[EnvConfig, Condition], Env]


def read_conditions(words: Sequence[str], task: str, offered: Sequence[str]) -> list[Condition]:
    """Commas separate conditions, and `+` joins one's factors. `each` and `all` use the offered factors."""
    conditions: list[Condition] = []
    text = re.sub(r"\s*\+\s*", "+", " ".join(words).lower())
    for word in text.replace(",", " ").split():
        if word == "each":
            conditions += [(factor,) for factor in offered]
            continue
        named = offered if word == "all" else word.split("+")
        for factor in named:
            if factor not in FACTORS:
                whole = ("each", "all") if factor == word else ()
                raise unknown_choice("perturbation", factor, [*FACTORS, *whole])
            if factor not in offered:
                raise ArmkitError(f"{task} has no {factor}. It can be perturbed by: {', '.join(offered)}.")
        conditions.append(tuple(factor for factor in FACTORS if factor in named))
    if not conditions:
        raise ArmkitError(f"--perturb needs each, all, or some of: {', '.join(offered)}.")
    return list(dict.fromkeys(conditions))
