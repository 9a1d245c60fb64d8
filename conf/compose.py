"""Defaults, method, recipe, the user's file and the overrides: merged in that order, then validated."""

import dataclasses
import difflib
import typing
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from armkit.agents.common.config import RecipeConfig
from armkit.agents.methods import find_method
from armkit.conf.config_file import read_config_file
from armkit.conf.nesting import check_nesting
from armkit.conf.overrides import gather_depth_scales, parse_overrides
from armkit.envs.backends import NONE, Backend, all_backends, backend_of
from armkit.envs.config import EnvConfig
from armkit.envs.user_code import UserCode, names_code
from armkit.helpers.demos.selection import demo_origin, stored_tasks
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.sentences import encoder_name
from armkit.helpers.settings import flatten, nest, read_value
from armkit.replay.config import ReplayConfig
from armkit.runners.train.budget import Budget, fit_evaluation, fit_schedule, fit_tasks
from armkit.runners.train.config import (
    BUDGET_KEY,
    CEILING_KEY,
    DEMO_UPDATES_KEY,
    SOURCE_KEY,
    FrameworkConfig,
    RunConfig,
)
from armkit.runners.train.init_from import source_settings

_DEFAULT_METHOD = "ARM"
_TASKS_KEY, _GOALS_KEY, _ENCODER_KEY = "rlbench.tasks", "rlbench.goals", "rlbench.goal_encoder"
_UPDATES_BEFORE_A_ROBOT_MOVES = 2000
"""For a recipe that would practise from its first update."""
_ABSOLUTE_PATHS = ("rlbench.demo_path", "rlbench.eval_demo_path", SOURCE_KEY)
"""A saved config must find these again from any working directory."""
_PACKAGE = "armkit.conf"


@dataclasses.dataclass(frozen=True)
class Merged:
    """Every setting of a run by its dotted key, before validation. What a user typed is still text."""

    settings: dict[str, Any]
    given: frozenset[str]
    """As in `RunConfig`."""
    code: UserCode
    backend: Backend
    saved: Mapping[str, Any]
    """Those that come from the run that is resumed."""
    takes_all_tasks: bool
    """Whether `rlbench.tasks=all` stood for the backend's tasks, which may be more than they once were."""

    def validated(self) -> RunConfig:
        for key in sorted(self.given):
            _check_key(key, self.settings)
        config = RunConfig.of(self.settings, self.given, self.code)
        chosen = {*self.given, *self.saved}
        framework = fit_evaluation(config.framework, chosen)
        config = dataclasses.replace(config, framework=framework)
        # Extending a plan that ends within its updates on demos would add practice that nobody asked for.
        ends_before_practice = framework.train_envs and not Budget(framework).practice_updates
        if CEILING_KEY in chosen or (config.can_extend and not ends_before_practice):
            return config
        return dataclasses.replace(config, framework=dataclasses.replace(framework, max_iterations=None))


def compose_config(
    overrides: Sequence[str], *, config_file: str | Path | None = None, env: Any = None
) -> RunConfig:
    """The config of a new run."""
    return merge_settings(overrides, {}, config_file=config_file, env=env).validated()


def merge_settings(
    overrides: Sequence[str], saved: Mapping[str, Any], *, config_file: str | Path | None, env: Any
) -> Merged:
    """Overrides beat the file, which beats what a resumed run has `saved`, which beats every default."""
    from_file = {} if config_file is None else read_config_file(Path(config_file))
    typed = parse_overrides(overrides)
    given = gather_depth_scales(_exact(from_file) | _exact(typed))
    check_nesting({**saved, **given})
    method = find_method(_text({"method": given.get("method.name", _DEFAULT_METHOD)}, "method") or "")
    defaults = all_settings(method.config_type)
    for key in given:
        if not key.startswith("method."):  # The run that is resumed may turn out to have another method.
            _check_key(key, defaults)
    given_keys, given = set(given), _only(given, defaults) | {"method.name": method.name}

    # The backend follows the demos and the recipe follows the backend, so both are settled before Hydra runs.
    values = expand(defaults | {"rlbench.backend": None} | given)
    code = _user_code(values, env, typed)
    chosen_backend = _backend_name(values, given, code)
    backend = code.backend(chosen_backend or EnvConfig.backend)
    for key in backend.settings:  # A plug-in method need not have the built-in methods' settings.
        _check_key(key, defaults | _defaults(RecipeConfig, "method."))
    of_backend = _only(_exact(backend.settings), defaults)
    recipe = _find_recipe(_text(values, "recipe") or backend.recipe)
    _check_recipe_change(from_file, method.name, recipe)
    of_tasks = _tasks(values, given, typed, backend)
    given |= {"rlbench.backend": backend.name, "recipe": recipe, **of_tasks}
    given_keys |= {*of_tasks, "rlbench.backend"} if chosen_backend else {*of_tasks}

    if backend.episode_length is not None:
        names = of_tasks.get(_TASKS_KEY) or [read_value("rlbench.task", values["rlbench.task"], str)]
        of_backend = {"rlbench.episode_length": max(map(backend.episode_length, names))} | of_backend

    tuned = preset(method.name, recipe)
    if CEILING_KEY not in tuned and BUDGET_KEY not in of_backend:
        of_backend.pop(CEILING_KEY, None)  # By itself, a backend's ceiling only replaces a recipe's.
    if tasks := given.get(_TASKS_KEY):
        tuned = tuned | fit_tasks(defaults | tuned, len(tasks))
    source = _text(values, SOURCE_KEY)
    if backend.is_robot and source is None and not (defaults | tuned)[DEMO_UPDATES_KEY]:
        tuned = tuned | {DEMO_UPDATES_KEY: _UPDATES_BEFORE_A_ROBOT_MOVES}
    implied = method.config_type.implied_settings({key: values[key] for key in given})
    of_source = source_settings(source, method.config_type, backend, recipe if values["recipe"] else None)
    chosen = implied | of_backend | _only(of_source | dict(saved), defaults) | given
    tuned = method.config_type.fitted_recipe(tuned, chosen)
    updates = read_value(BUDGET_KEY, expand(defaults | tuned | chosen)[BUDGET_KEY], int)
    settings = expand(defaults | tuned | fit_schedule(tuned, max(updates, 1)) | chosen)

    settings["rlbench.task"] = backend.task_name(read_value("rlbench.task", settings["rlbench.task"], str))
    if _ENCODER_KEY in of_backend | given:
        settings[_ENCODER_KEY] = encoder_name(read_value(_ENCODER_KEY, settings[_ENCODER_KEY], str))
    takes_all = _is_all(_named_tasks(values)) and _text(values, "rlbench.demo_path") is None
    return Merged(settings, frozenset(given_keys), code, backend, saved, takes_all)


def _exact(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A number of updates is exact, unless the same source of settings gives a ceiling too."""
    return {CEILING_KEY: None, **settings} if BUDGET_KEY in settings else dict(settings)


def _only(settings: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in known}


def _text(settings: Mapping[str, Any], key: str) -> str | None:
    return cast(str | None, read_value(key, settings.get(key), str | None))


def _tasks(
    values: Mapping[str, Any], given: Mapping[str, Any], typed: Mapping[str, str], backend: Backend
) -> dict[str, Any]:
    """What follows from `rlbench.tasks`: their names, goals, and `rlbench.task` as the first."""
    if not (names := _named_tasks(values)):
        return {_TASKS_KEY: []} if _TASKS_KEY in given else {}
    if code := next(filter(names_code, names), None):
        raise ArmkitError(
            f"{_TASKS_KEY} takes names, not {code}. Offer it with register_task, or as an entry point."
        )
    if _is_all(names):
        path = _text(values, "rlbench.demo_path")
        if not (names := list(backend.tasks()) if path is None else stored_tasks(path)):
            raise ArmkitError(f"{backend.title} lists no tasks. Name them, or set rlbench.demo_path.")
    names = list(map(backend.task_name, names))
    if "rlbench.task" in typed and [backend.task_name(typed["rlbench.task"])] != names[:1]:
        raise ArmkitError(
            f"rlbench.task={typed['rlbench.task']} and {_TASKS_KEY} both say what to learn. Drop one, or "
            f"set {_TASKS_KEY}=[]."
        )
    follows: dict[str, Any] = {_TASKS_KEY: names, "rlbench.task": names[0]}
    # Tasks on the command line also beat a file's `goals: false`.
    if _GOALS_KEY not in (typed if _TASKS_KEY in typed else given):
        follows[_GOALS_KEY] = True
    return follows


def _is_all(names: Sequence[str]) -> bool:
    return [name.lower() for name in names] == ["all"]


def _named_tasks(values: Mapping[str, Any]) -> list[str]:
    return list(read_value(_TASKS_KEY, values[_TASKS_KEY], tuple[str, ...] | None) or ())


def all_settings(method_config: type) -> dict[str, Any]:
    """The default of every key that can be set when training the method with this config class."""
    return {
        "recipe": None,
        **_defaults(method_config, "method."),
        **_defaults(EnvConfig, "rlbench."),
        **_defaults(ReplayConfig, "replay."),
        **_defaults(FrameworkConfig, "framework."),
    }


def expand(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with `${...}` expanded, and `~` in those that are paths."""
    try:
        tree = OmegaConf.to_container(OmegaConf.create(nest(settings)), resolve=True)
    except OmegaConfBaseException as error:
        raise ArmkitError(f"Cannot expand {error.full_key}: {str(error).splitlines()[0]}") from error
    values = flatten(cast(dict[str, Any], tree))
    for key in (*_ABSOLUTE_PATHS, "replay.path", "framework.logdir"):
        hint = str if key == "framework.logdir" else str | None
        if key in values and (text := read_value(key, values[key], hint)) is not None:
            path = _expand_home(key, text)
            values[key] = str(path.absolute() if key in _ABSOLUTE_PATHS else path)
    return values


@cache
def preset(method: str, recipe: str) -> dict[str, Any]:
    """The merged recipe and tuned files, by dotted key."""
    # Hydra is a singleton, and the caller may be a Hydra application of its own.
    callers_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(_PACKAGE, version_base="1.3"):
            composed = compose("config", [f"recipe={recipe}", f"tuned={method}_{recipe}"])
    finally:
        GlobalHydra.instance().hydra = callers_hydra
    return flatten(cast(dict[str, Any], OmegaConf.to_container(composed)))


def _expand_home(key: str, text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError as error:
        raise ArmkitError(
            f"{key}={text} names an unknown home folder. Write '~/' for your own, or the full path."
        ) from error


def _user_code(values: Mapping[str, Any], env: Any, typed: Mapping[str, str]) -> UserCode:
    backend, task = _text(values, "rlbench.backend") or "", _text(values, "rlbench.task") or ""
    if env is not None and "rlbench.backend" in typed:
        raise ArmkitError(f"env= and rlbench.backend={backend} both say where to practise. Drop one.")
    if isinstance(env, str) and not names_code(env):
        raise ArmkitError(
            f"env= takes a function that makes the environment. For a name, use rlbench.backend={env}."
        )
    if env is None and names_code(backend):
        env = backend
    # Another backend's task may have any name.
    takes_code = env is None and all_backends().get(backend or EnvConfig.backend, NONE).with_task is not None
    is_file = names_code(task) and (".py" in task.lower() or takes_code)
    return UserCode(env, task if is_file else None)


def _backend_name(values: Mapping[str, Any], given: Mapping[str, Any], code: UserCode) -> str | None:
    """The one that is named, else the one that owns the stored demos. None leaves it to the default."""
    if values["rlbench.backend"] not in (None, "null", ""):
        return read_value("rlbench.backend", values["rlbench.backend"], str).lower()
    if code.env is not None or code.task is not None:
        return EnvConfig.backend
    if (path := _text(values, "rlbench.demo_path")) is None:
        return None
    task, *_ = _named_tasks(values) or [read_value("rlbench.task", values["rlbench.task"], str)]
    # A resumed run may have begun under another default task, which is known only once the run is found.
    resumes = read_value("framework.resume", values["framework.resume"], bool)
    is_guess = resumes and given.keys().isdisjoint(("rlbench.task", _TASKS_KEY))
    if task.lower() == "all" or (is_guess and task not in stored_tasks(path)):
        task = stored_tasks(path)[0]
    return backend_of(demo_origin(path, task=task)).name


def _check_recipe_change(from_file: Mapping[str, Any], method: str, recipe: str) -> None:
    """A saved config spells out its recipe, so naming another would only change the run's label."""
    written = _text(from_file, "recipe")
    if written is None or _find_recipe(written) == recipe:
        return
    old, new = preset(method, _find_recipe(written)), preset(method, recipe)
    differing = [key for key in old | new if old.get(key) != new.get(key)]
    if fixed := [key for key in differing if key in from_file]:
        raise ArmkitError(
            f"The config file is written for recipe={written} and fixes settings that recipe={recipe} would "
            f"change, such as {fixed[0]}. Remove those settings or its 'recipe' line, or drop the override."
        )


def _find_recipe(name: str) -> str:
    """The recipe of that name, in any case."""
    files = (resources.files(_PACKAGE) / "recipe").iterdir()
    recipes = [file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml")]
    if name.lower() not in recipes:
        raise unknown_choice("recipe", name, recipes)
    return name.lower()


def _defaults(cls: type, prefix: str) -> dict[str, Any]:
    """Of every leaf of a dataclass, by its dotted key."""
    hints = typing.get_type_hints(cls)
    defaults: dict[str, Any] = {}
    for field in dataclasses.fields(cls):
        if isinstance(hint := hints[field.name], type) and dataclasses.is_dataclass(hint):
            defaults |= _defaults(hint, f"{prefix}{field.name}.")
        else:
            defaults[prefix + field.name] = None if field.default is dataclasses.MISSING else field.default
    return defaults


def _check_key(key: str, settings: Mapping[str, Any]) -> None:
    """Refuse a key that names no setting, and say which was probably meant."""
    if key in settings:
        return
    if inside := [known for known in settings if known.startswith(f"{key}.")]:
        raise ArmkitError(f"'{key}' is a group of settings. Name one of them: {', '.join(inside)}.")
    group, _, name = key.rpartition(".")
    if elsewhere := [known for known in settings if known.rpartition(".")[2] == name]:
        raise ArmkitError(f"No setting '{key}'. Did you mean '{elsewhere[0]}'?")
    if siblings := [known for known in settings if group and known.startswith(f"{group}.")]:
        raise unknown_choice("setting", key, siblings)
    nearest = difflib.get_close_matches(key, list(settings), n=1, cutoff=0)
    raise ArmkitError(f"No setting '{key}'. Did you mean '{nearest[0]}'?")
