"""`key=value` arguments, and the runs that a sweep over them stands for.

Hydra's grammar refuses `~`, spaces, accents and `=` in a path, so values stay text here and are read once
the type of their setting is known.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import RangeSweep
from hydra.errors import HydraException

from armkit.conf.nesting import check_nesting
from armkit.envs.config import EnvConfig
from armkit.helpers.demos.keypoints import KeypointConfig
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.settings import from_plain, nest, read_value, split_commas

if TYPE_CHECKING:
    from armkit.helpers.demos.inspection import DemoSettings

SBATCH_OPTIONS = "cluster.additional_parameters"
MAX_SWEEP_RUNS = 1000
_ABOUT_DEMOS = (
    *("task", "variation", "cameras", "camera_resolution"),
    *("depth_scale", "gripper_threshold", "scene_bounds", "episode_length"),
)
_SWEEP_FUNCTION = re.compile(r"(range|choice|sort)\(.*\)")


def parse_overrides(overrides: Sequence[str]) -> dict[str, str]:
    """The text of each value by its dotted key. As in Hydra, the last mention of a key wins."""
    parsed = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        key = key.strip().lstrip("+")
        if key.startswith("~"):
            raise ArmkitError(f"A setting cannot be deleted ('{override}'). Give it a value, or null.")
        if not equals or not key:
            raise ArmkitError(
                f"'{override}' is not of the form key=value. Put no spaces around '=', quote a value "
                "that holds spaces, and pass a YAML file with --config."
            )
        if re.match(r"hydra[./]", key):
            raise ArmkitError(
                f"Hydra's own settings are not used ('{override}'). framework.logdir says where runs go."
            )
        parsed["method.name" if key == "method" else key] = value.strip()
    check_nesting(parsed)
    return parsed


def gather_depth_scales(given: Mapping[str, Any]) -> dict[str, Any]:
    """`rlbench.depth_scale.front=1000` and its like, which a YAML mapping gives too, as the one setting."""
    key = "rlbench.depth_scale"
    if re.fullmatch(r"\[[^\[]*\]", str(given.get(key))):
        raise ArmkitError(f"{key} needs each camera's name, as in {{front:1000,wrist:10000}}.")
    by_camera = [
        [name.removeprefix(f"{key}."), value] for name, value in given.items() if name.startswith(f"{key}.")
    ]
    rest = {name: value for name, value in given.items() if not name.startswith(f"{key}.")}
    # Whichever was said last wins.
    last = next((name for name in reversed(list(given)) if f"{name}.".startswith(f"{key}.")), key)
    return rest if last == key else rest | {key: by_camera}


def demo_settings(overrides: Sequence[str]) -> DemoSettings:
    """For the `demos` commands: those of `train`'s settings that say how demos are read and judged."""
    from armkit.helpers.demos.inspection import DemoSettings

    given = gather_depth_scales(parse_overrides(overrides))
    keypoint_keys = (f"keypoints.{field.name}" for field in fields(KeypointConfig))
    known = [f"rlbench.{key}" for key in (*_ABOUT_DEMOS, *keypoint_keys)]
    for key in given.keys() - known:
        raise unknown_choice("setting of demos", key, known)
    values = nest(given).get("rlbench", {})
    config = from_plain(EnvConfig, values, prefix="rlbench.")
    named = {
        key: getattr(config, key)
        for key in ("task", "variation", "scene_bounds", "episode_length")
        if key in values
    }
    reading = {
        key: value
        for key, value in config.demo_reading.items()
        if {"resolution": "camera_resolution"}.get(key, key) in values
    }
    return DemoSettings(reading=reading, keypoints=config.keypoints, **named)


def env_settings(overrides: Sequence[str]) -> dict[str, Any]:
    """For `armkit check`: the `rlbench.*` settings that are given, without that prefix."""
    given = gather_depth_scales(parse_overrides(overrides))
    if other := next(
        (key for key in given if not key.startswith("rlbench.") or key == "rlbench.backend"), None
    ):
        raise ArmkitError(
            f"`armkit check` has no use for {other}. Name what to check first, then rlbench.* settings."
        )
    return nest(given).get("rlbench", {})


def safety_settings(overrides: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """For `armkit eval`: those of the `rlbench.*` settings with these names that are given."""
    given, keys = parse_overrides(overrides), {f"rlbench.{name}": name for name in names}
    if other := next((key for key in given if key not in keys), None):
        raise ArmkitError(
            f"`armkit eval` takes {other} from the checkpoint. It can change only {', '.join(keys)}."
        )
    return {keys[key]: text for key, text in given.items()}


def expand_sweep(overrides: Sequence[str]) -> list[tuple[list[str], dict[str, str]]]:
    """For each run of a sweep, its overrides and the values that set it apart from the others."""
    choices = {key: _choices(key, text) for key, text in parse_overrides(overrides).items()}
    swept = ", ".join(key for key in choices if len(choices[key]) > 1)
    _check_sweep_size(math.prod(map(len, choices.values())), swept)
    runs = []
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        varied = {key: value for key, value in chosen.items() if len(choices[key]) > 1}
        runs.append(([f"{key}={value}" for key, value in chosen.items()], varied))
    return runs


def sbatch_options(texts: Mapping[str, str]) -> dict[str, Any]:
    """`cluster.additional_parameters`, given one by one or as {key: value, ...}. False or null drops one."""
    options: dict[str, Any] = {"requeue": True}
    for key, text in texts.items():
        if key == SBATCH_OPTIONS:
            options |= _in_hydras_grammar(key, text, dict, f"{key}.NAME=VALUE for each option")
        else:
            switches = {"true": True, "false": False, "null": None}
            name, word = key.removeprefix(f"{SBATCH_OPTIONS}."), text.lower()
            options[name] = switches[word] if word in switches else read_value(key, text, str)
    for name in options:
        # submitit quotes an option's value in the job script, but not its name.
        if not re.fullmatch(r"[A-Za-z][\w-]*", str(name), re.ASCII):
            raise ArmkitError(f"{SBATCH_OPTIONS}: {name!r} is no sbatch option. Name one, as in mail-user.")
    return {name: value for name, value in options.items() if value is not None and value is not False}


def shell_lines(key: str, text: str) -> list[str]:
    """A list in Hydra's grammar, which can escape the quotes and commas that shell lines hold."""
    return list(map(str, _in_hydras_grammar(key, text, list, f"{key}=['LINE','LINE']")))


def _in_hydras_grammar(key: str, text: str, kind: type, form: str) -> Any:
    with suppress(HydraException, RecursionError):
        if isinstance(value := OverridesParser.create().parse_override(f"value={text}").value(), kind):
            return value
    raise ArmkitError(f"Cannot use {key}={text}. Write {form}.")


def _choices(key: str, text: str) -> list[str]:
    if not _SWEEP_FUNCTION.fullmatch(text):
        return split_commas(text)
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
        if isinstance(sweep := override.value(), RangeSweep):
            _check_sweep_size(((sweep.stop or 0) - (sweep.start or 0)) / sweep.step, f"{key}={text}")
        choices = list(override.sweep_string_iterator())
    except (HydraException, ArithmeticError, RecursionError) as error:
        raise ArmkitError(f"Cannot read the sweep {key}={text}: {str(error).splitlines()[0]}") from error
    if not choices:
        raise ArmkitError(f"The sweep {key}={text} has no values.")
    return choices


def _check_sweep_size(runs: float, swept: str) -> None:
    if not runs <= MAX_SWEEP_RUNS:
        raise ArmkitError(
            f"The sweep over {swept} has {min(runs, 1e308):,.12g} runs, and the limit is {MAX_SWEEP_RUNS:,}. "
            "Give fewer values, or split it."
        )
