"""What a backend is, and finding one by name: `none`, the `BACKEND` of a folder here, or an installed one.

Other code asks the record what it needs to know, and never compares a backend's name.
"""

import functools
import logging
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from armkit.envs.adapter import is_env, open_users_env
from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import Perturber
from armkit.envs.protocol import Env
from armkit.envs.task import Task
from armkit.helpers.demos.layout import ELSEWHERE, DemoOrigin
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError, unknown_choice, users_code
from armkit.helpers.observation import Observation
from armkit.helpers.settings import from_plain, nest

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "armkit.backends"
CUSTOM = "custom"
"""The name under which a run saves an environment that was given without a `Backend`."""
_T = TypeVar("_T")
_TRIES = 3


@dataclass(frozen=True, kw_only=True)
class Demonstration:
    """One successful episode of an expert, ready to be stored."""

    frames: Sequence[Observation]
    descriptions: Sequence[str] = ()
    clip_planes: Mapping[str, tuple[float, float]] | None = None
    """For each camera, the near and far metres that its depth lies between. None: as `write_demo`."""
    variation: int = 0
    task_version: int = 0


@dataclass(frozen=True, kw_only=True)
class Expert:
    """How a backend records demos."""

    demonstrate: Callable[[Any, int], Demonstration | str | None]
    """Takes an environment and a scene's seed. If the expert fails, it returns None or the reason."""
    label: Callable[[EnvConfig], str] = lambda config: "v0"
    """Part of the demo cache's key. It must change whenever the demos would, as with a version."""
    advice: str = "Check the backend's expert."
    """What to do if it keeps failing and gives no reason."""
    control_steps: Callable[[Demo], int] | None = None
    """How many control steps one of its demos took, for results to give beside the policy's."""


class Finding(NamedTuple):
    """One line of `armkit doctor` or `armkit check`."""

    name: str
    ok: bool
    detail: str
    """What was found or, if it is not `ok`, what is wrong and how to fix it."""


def guarded(name: str, check: Callable[[], list[Finding]]) -> list[Finding]:
    """The findings of a check, or one that says why it could not be made."""
    try:
        return check()
    except ArmkitError as error:
        return [Finding(name, False, f"cannot run: {error}")]
    except Exception as error:  # A broken install may raise anything, and must not hide the other parts.
        return [Finding(name, False, f"does not work ({type(error).__name__}: {error}). Install it again.")]


@dataclass(frozen=True, kw_only=True, eq=False)
class Backend:
    """A simulator or a robot to learn in. The defaults describe a real robot."""

    name: str
    """For `rlbench.backend`, run folders and the origin of its demos."""
    make_env: Callable[[EnvConfig], Any] | None = None
    """Returns an `Env` or a Gymnasium environment. With None, a run neither practises nor is tested."""
    title: str = ""
    """Completes "recorded in" in messages. By default the name."""
    recipe: str = "fast"
    """The recipe of a run that names none."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Its defaults by dotted key, such as `rlbench.cameras`. They override the recipe's, not the user's."""
    tasks: Callable[[], Sequence[str]] = list
    """For `armkit doctor` and `armkit check`."""
    task_name: Callable[[str], str] = str
    """The name under which it lists a task, from any other spelling that it accepts."""
    episode_length: Callable[[str], int] | None = None
    """The default of `rlbench.episode_length` for the task of that name, if its tasks differ in that."""
    expert: Expert | None = None
    """None if a run needs stored demos."""
    owns: Callable[[DemoOrigin | None], bool] | None = None
    """Whether a demo of that origin shows its scenes; others are refused. With None, any demo is taken."""
    check_demo: Callable[[EnvConfig, Demo], None] = lambda config, demo: None
    """Refuses one of its own demos that does not fit the settings."""
    diagnose: Callable[[], Sequence[tuple[str, bool, str]]] = list
    """For `armkit doctor`: the name of each part, whether it works, and what was found."""
    faults: tuple[type[Exception], ...] = ()
    """Exceptions that it raises intermittently. After one it is closed, and the episode is tried again."""

    simulated: bool = False
    """Opening it, restarting it after any error and running an episode again cost only time."""
    repeats_seeds: bool = False
    """A seed and the same actions give the same episode."""
    restores_scenes: bool = False
    """Its environments have a working `reset_to_demo`."""
    runs_in_parallel: bool = False
    """Several processes can each have an environment."""
    has_variations: bool = False
    """Its scenes follow `rlbench.variation`, so a run that names none takes that of its demos."""
    needs_own_install: bool = False
    """It may be missing on the machine that submits a job, and present where the job runs."""
    has_render_modes: bool = True
    """It may follow `rlbench.render_mode`. If not, a command that sets that is refused."""
    defaults_to_variation_0: bool = False
    """Without goals, `rlbench.variation` of None or `all` means variation 0."""
    perturber: Perturber | None = None
    with_task: "Callable[[Task], Backend] | None" = None
    """The same backend with a task from a user's file. None if it takes no such task."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[a-z0-9_][a-z0-9_-]*", self.name):
            raise ArmkitError(
                f"Name the backend with small letters, digits, _ and - only, not {self.name!r}."
            )
        object.__setattr__(self, "title", self.title or self.name)
        object.__setattr__(self, "faults", tuple(self.faults))

    @property
    def has_env(self) -> bool:
        return self.make_env is not None

    @property
    def is_robot(self) -> bool:
        return self.has_env and not self.simulated

    @property
    def is_default(self) -> bool:
        """It is the one that a command uses when none is named."""
        return self.name == EnvConfig.backend

    @property
    def has_own_name(self) -> bool:
        """False for a user's environment that was given without a `Backend`: all those share one name."""
        return self.name != CUSTOM


NONE = Backend(name=ELSEWHERE, title="no simulator")
"""Learning from stored demos alone."""


@functools.cache
def all_backends() -> dict[str, Backend]:
    """The built-in ones by name, the default first. Each imports its simulator only when it is used."""
    folders = sorted(path.parent.name for path in Path(__file__).parent.glob("*/backend.py"))
    found = [pkgutil.resolve_name(f"armkit.envs.{folder}.backend:BACKEND") for folder in folders]
    found.sort(key=lambda backend: not backend.is_default)
    return {backend.name: backend for backend in (*found, NONE)}


def installed_backends() -> dict[str, EntryPoint]:
    """Their entry points by name. None is imported here, so a broken one does not affect the others."""
    entries = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return {name: entry for name, entry in entries.items() if name not in (*all_backends(), CUSTOM)}


def find_backend(name: str) -> Backend:
    """The name may come from a stored file, so only built-in and installed backends are looked up."""
    if name in all_backends():
        return all_backends()[name]
    if entry := installed_backends().get(name):
        with users_code(f"loading the installed backend {name}"):
            offered = entry.load()
        if (backend := adopt(offered, name)).name != name:
            raise ArmkitError(
                f"The backend offered as '{name}' calls itself '{backend.name}'. Make them agree."
            )
        return backend
    again = (
        "rlbench.backend=my_robot.py:make_env, --backend of `armkit eval`, or env= in Python. "
        "A saved run never imports a file by itself."
    )
    if name == CUSTOM:
        raise ArmkitError(f"This run's environment is the user's own code. Name it again: {again}")
    unknown = unknown_choice("rlbench.backend", name, [*all_backends(), *installed_backends()])
    raise ArmkitError(f"{unknown} For one of your own, name its code: {again}")


def adopt(given: Any, name: str = CUSTOM) -> Backend:
    """A user's `Backend`, `make_env` or environment, as a backend whose environments are adapted."""
    if isinstance(given, Backend):
        backend = given
    elif is_env(given):
        backend = Backend(name=name, title="your environment", make_env=lambda config: given)
    elif callable(given):
        backend = Backend(name=name, title="your environment", make_env=given, runs_in_parallel=True)
    else:
        raise ArmkitError(f"Give a function make_env(config), or an armkit.Backend, not {given!r:.80}.")
    if backend is all_backends().get(backend.name):
        return backend
    if backend.name in all_backends():
        raise ArmkitError(f"There is already a backend '{backend.name}'. Give the new one another name.")
    return replace(
        backend,
        make_env=backend.make_env
        and functools.partial(open_users_env, backend.make_env, is_open=is_env(given)),
        expert=backend.expert and replace(backend.expert, demonstrate=_on_inner_env(backend.expert)),
    )


def _on_inner_env(expert: Expert) -> Callable[[Any, int], Demonstration | str | None]:
    def demonstrate(env: Any, seed: int) -> Demonstration | str | None:
        with users_code("recording a demo"):
            return expert.demonstrate(env.inner, seed)

    return demonstrate


def is_own(backend: Backend, origin: DemoOrigin | None) -> bool:
    if backend.owns:
        return backend.owns(origin)
    return origin is not None and origin.simulator == backend.name


def backend_of(origin: DemoOrigin | None) -> Backend:
    """The backend that owns a demo; `none` if it is neither built in nor installed."""
    if origin is not None and origin.simulator in installed_backends():
        return find_backend(origin.simulator)
    return next((backend for backend in all_backends().values() if is_own(backend, origin)), NONE)


def env_config(backend: Backend, given: Mapping[str, Any]) -> EnvConfig:
    """For a command other than `train`: the backend's defaults and the given `rlbench.*` settings."""
    settings = nest(backend.settings).get("rlbench", {}) | dict(given) | {"backend": backend.name}
    config = from_plain(EnvConfig, settings, prefix="rlbench.")
    config = replace(config, task=backend.task_name(config.task))
    if backend.episode_length is None or "episode_length" in settings:
        return config
    return replace(config, episode_length=max(map(backend.episode_length, config.task_names)))


def create_env(config: EnvConfig, backend: Backend | None = None) -> Env:
    """The backend is by default the one that the config names, as in `check_demos`."""
    backend = backend or find_backend(config.backend)
    if backend.make_env is None:
        raise ArmkitError(
            f"rlbench.backend={backend.name} has no simulator to act in. "
            f"Use rlbench.backend={EnvConfig.backend}."
        )
    return backend.make_env(config)


def check_demos(config: EnvConfig, demos: Sequence[Demo], backend: Backend | None = None) -> None:
    """Refuse demos of scenes other than those that the agent would practise and be scored in."""
    backend = backend or find_backend(config.backend)
    if not backend.has_env:
        return
    for demo in demos:
        config = replace(config, task=demo.task) if config.tasks else config
        # Like a demo with no origin, one that a user wrote may show RLBench's scenes.
        if is_own(backend, demo.origin) or (is_own(NONE, demo.origin) and is_own(backend, None)):
            backend.check_demo(config, demo)
        elif backend.owns is None:
            continue
        elif demo.origin and (owner := backend_of(demo.origin)).has_env:
            raise ArmkitError(
                f"{demo.path} was recorded in {owner.title}, not in {backend.title}. "
                f"Use rlbench.backend={owner.name}."
            )
        else:
            raise ArmkitError(
                f"{demo.path} was not recorded in {backend.title}, whose scenes are its own. Leave out "
                "rlbench.demo_path to record demos there, or use rlbench.backend=none to learn from the "
                "stored demos alone."
            )


def retry_on_faults(backend: Backend, env: Env, episode: Callable[[], _T], doing: str) -> _T:
    """Run an episode. At a fault, close the environment and try again. `doing` completes "failed while"."""
    for _ in range(_TRIES):
        try:
            return episode()
        except backend.faults as error:
            cause = str(error).rstrip(".")
            logger.warning(f"{backend.title} failed while {doing} ({cause}).")
            env.close()
    raise ArmkitError(
        f"{backend.title} failed {_TRIES} times while {doing}, though it was restarted ({cause}). "
        "Check the install with `armkit doctor`."
    )


def require_restoring(backend: Backend, purpose: str) -> None:
    if not backend.restores_scenes:
        raise ArmkitError(
            f"{purpose} needs a backend that can restore a demo's scene; {backend.name} cannot."
        )


def require_parallel(backend: Backend, setting: str) -> None:
    if backend.has_env and not backend.runs_in_parallel:
        raise ArmkitError(f"rlbench.backend={backend.name} runs in one process only. Leave out {setting}.")
