"""Defaults, method, recipe, the user's file and the overrides, merged into one checked config."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from armkit.agents.methods import find_method
from armkit.conf.config_file import read_config_file
from armkit.conf.overrides import parse_overrides
from armkit.conf.presets import find_recipe, preset
from armkit.conf.schema import Setting, check_key, nest, read_value, settings_of
from armkit.envs.config import EnvConfig
from armkit.helpers.demo_loading import demo_origin
from armkit.helpers.errors import ArmkitError
from armkit.helpers.records import flatten, from_plain
from armkit.replay.config import ReplayConfig
from armkit.runners.config import FrameworkConfig, RunConfig

_DEFAULT_METHOD = "ARM"
_DEMO_PATHS = ("rlbench.demo_path", "rlbench.eval_demo_path")
_OUTPUT_PATHS = ("replay.path", "framework.logdir")


def compose_config(overrides: Sequence[str], *, config_file: str | Path | None = None) -> RunConfig:
    """The config of one run. Overrides beat the file, which beats the recipe, the method and the defaults."""
    from_file = {} if config_file is None else read_config_file(Path(config_file))
    given = from_file | parse_overrides(overrides)
    method = find_method(str(read_value(given.get("method.name", _DEFAULT_METHOD), str)))
    settings = all_settings(method.config_type)
    for key in given:
        check_key(key, settings)
    given["method.name"] = method.name

    # The backend follows the demos and the recipe follows the backend, so both are settled before Hydra runs.
    values = _read(given, settings)
    backend = values["rlbench.backend"] if "rlbench.backend" in given else None
    given["rlbench.backend"] = _backend_of_demos(values) if backend is None else str(backend).lower()
    usual_recipe = "paper" if given["rlbench.backend"] == "coppelia" else "fast"
    given["recipe"] = find_recipe(str(values["recipe"] or usual_recipe))
    _check_recipe_change(from_file, method.name, given["recipe"])

    tree = nest(_read(preset(method.name, given["recipe"]) | given, settings))
    return RunConfig(
        recipe=tree["recipe"],
        method=from_plain(method.config_type, tree["method"], prefix="method."),
        rlbench=from_plain(EnvConfig, tree["rlbench"], prefix="rlbench."),
        replay=from_plain(ReplayConfig, tree["replay"], prefix="replay."),
        framework=from_plain(FrameworkConfig, tree["framework"], prefix="framework."),
    )


def all_settings(method_config: type) -> dict[str, Setting]:
    """Every key that can be set when training the method with this config class."""
    return {
        "recipe": Setting(str | None, None),
        **settings_of(method_config, "method."),
        **settings_of(EnvConfig, "rlbench."),
        **settings_of(ReplayConfig, "replay."),
        **settings_of(FrameworkConfig, "framework."),
    }


def _read(given: Mapping[str, Any], settings: Mapping[str, Setting]) -> dict[str, Any]:
    """Every setting as a plain value, with `${...}` and `~` expanded."""
    merged = {key: setting.default for key, setting in settings.items()} | dict(given)
    try:
        tree = OmegaConf.to_container(OmegaConf.create(nest(merged)), resolve=True)
    except OmegaConfBaseException as error:
        raise ArmkitError(f"Cannot expand {error.full_key}: {str(error).splitlines()[0]}") from error
    flat = flatten(cast(dict[str, Any], tree))
    values = {key: read_value(value, settings[key].hint) for key, value in flat.items()}
    for key in (*_DEMO_PATHS, *_OUTPUT_PATHS):
        if isinstance(values[key], str):
            path = _expand_home(key, values[key])
            # A saved config must find its demos again from any working directory.
            values[key] = str(path.absolute() if key in _DEMO_PATHS else path)
    return values


def _expand_home(key: str, text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError as error:
        raise ArmkitError(f"{key}={text} names an unknown home folder. Write '~/' for your own.") from error


def _backend_of_demos(values: Mapping[str, Any]) -> str:
    path = values["rlbench.demo_path"]
    if not isinstance(path, str):
        return "mujoco"
    origin = demo_origin(path, task=str(values["rlbench.task"]))
    return "mujoco" if origin and origin.simulator == "mujoco" else "coppelia"


def _check_recipe_change(from_file: Mapping[str, Any], method: str, recipe: str) -> None:
    """A saved config spells out its recipe, so naming another would only change the run's label."""
    written = read_value(from_file.get("recipe"), str | None)
    if written is None or find_recipe(str(written)) == recipe:
        return
    old, new = preset(method, find_recipe(written)), preset(method, recipe)
    differing = [key for key in old | new if old.get(key) != new.get(key)]
    if fixed := [key for key in differing if key in from_file]:
        raise ArmkitError(
            f"The config file is written for recipe={written} and fixes settings that recipe={recipe} would "
            f"change, such as {fixed[0]}. Remove those settings or its 'recipe' line, or drop the override."
        )
