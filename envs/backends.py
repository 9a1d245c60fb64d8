"""What a backend is, and finding one: `none`, or the `BACKEND` in the `backend.py` of a folder here.

Other code asks the record what it needs to know, and never compares a backend's name.
"""

import functools
import logging
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env
from armkit.helpers.demos.layout import ELSEWHERE, DemoOrigin
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError, unknown_choice
from armkit.helpers.observation import Observation

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
_TRIES = 3


@dataclass(frozen=True, kw_only=True)
class Demonstration:
    """One successful episode of an expert, ready to be stored."""

    frames: list[Observation]
    clip_planes: dict[str, tuple[float, float]]
    """For each camera, the near and far metres that its depth lies between."""
    descriptions: Sequence[str]
    variation: int = 0
    task_version: int = 0


@dataclass(frozen=True, kw_only=True)
class Expert:
    """How a backend records demos."""

    demonstrate: Callable[[Any, int], Demonstration | None]
    """Takes one of the backend's environments and a scene's seed. None if the expert failed there."""
    label: Callable[[EnvConfig], str]
    """For the cache: names the backend, its version, and the variation and render mode if they matter."""
    advice: str
    """What to do if it keeps failing."""


@dataclass(frozen=True)
class Finding:
    """One line of `armkit doctor`."""

    name: str
    ok: bool
    detail: str
    """What is there; or, as the rest of a sentence, what is wrong and the fix."""


@dataclass(frozen=True, kw_only=True)
class Backend:
    """A world to learn in. Its module must import no simulator: every backend's is loaded for any run."""

    name: str
    """For `rlbench.backend`, run folders and the origin of its demos."""
    title: str
    """Completes "recorded in" in messages."""
    recipe: str = "fast"
    """The recipe of a run that names none."""
    make_env: Callable[[EnvConfig], Env] | None = None
    """None if there is nothing to act in: a run then neither practises nor is tested."""
    tasks: Callable[[], list[str]] = list
    expert: Expert | None = None
    """None if a run needs stored demos."""
    owns: Callable[[DemoOrigin | None], bool] = lambda origin: False
    """Whether a demo of that origin shows its scenes. Those that armkit did not record have no origin."""
    check_demo: Callable[[EnvConfig, Demo], None] = lambda config, demo: None
    """Refuses one of its own demos that does not fit the settings."""
    diagnose: Callable[[], list[Finding]] = list
    faults: tuple[type[Exception], ...] = ()
    """What its simulator raises by chance. After `close`, its environment must start a new simulator."""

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

    @property
    def has_env(self) -> bool:
        return self.make_env is not None

    def despite_faults(self, env: Env, episode: Callable[[], _T], doing: str) -> _T:
        """Run an episode, again in a new simulator after each fault. `doing` completes "failed while"."""
        for _ in range(_TRIES):
            try:
                return episode()
            except self.faults as error:
                cause = str(error).rstrip(".")
                logger.warning(f"{self.title} failed while {doing} ({cause}).")
                env.close()
        raise ArmkitError(
            f"{self.title} failed {_TRIES} times while {doing}, though it was restarted ({cause}). "
            "Check the install with `armkit doctor`."
        )

    def require_restoring(self, purpose: str) -> None:
        if not self.restores_scenes:
            raise ArmkitError(
                f"{purpose} needs a backend that can restore a demo's scene; {self.name} cannot."
            )

    def require_parallel(self, setting: str) -> None:
        if self.has_env and not self.runs_in_parallel:
            raise ArmkitError(f"rlbench.backend={self.name} runs in one process only. Leave out {setting}.")


NONE = Backend(
    name=ELSEWHERE,
    title="no simulator",
    owns=lambda origin: origin is not None and origin.simulator == ELSEWHERE,
)
"""Learning from stored demos alone."""


@functools.cache
def all_backends() -> dict[str, Backend]:
    """By name, the default first."""
    folders = sorted(path.parent.name for path in Path(__file__).parent.glob("*/backend.py"))
    found = [pkgutil.resolve_name(f"armkit.envs.{folder}.backend:BACKEND") for folder in folders]
    found.sort(key=lambda backend: backend.name != EnvConfig.backend)
    return {backend.name: backend for backend in (*found, NONE)}


def find_backend(name: str) -> Backend:
    if name not in all_backends():
        raise unknown_choice("rlbench.backend", name, all_backends())
    return all_backends()[name]


def backend_of(origin: DemoOrigin | None) -> Backend:
    """The backend that owns a demo. One that none knows is treated like one with no origin."""
    return next(each for known in (origin, None) for each in all_backends().values() if each.owns(known))


def create_env(config: EnvConfig) -> Env:
    backend = find_backend(config.backend)
    if backend.make_env is None:
        raise ArmkitError(
            f"rlbench.backend={backend.name} has no simulator to act in. "
            f"Use rlbench.backend={EnvConfig.backend}."
        )
    return backend.make_env(config)


def check_demos(config: EnvConfig, demos: Sequence[Demo]) -> None:
    """Refuse demos of scenes other than those that the agent would practise and be scored in."""
    backend = find_backend(config.backend)
    for demo in demos if backend.has_env else ():
        owner = backend_of(demo.origin)
        # Like a demo with no origin, one that a user wrote may show RLBench's scenes.
        if owner is backend or (owner is NONE and backend.owns(None)):
            backend.check_demo(config, demo)
        elif demo.origin and owner.has_env and owner.owns(demo.origin):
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


def guarded(name: str, check: Callable[[], list[Finding]]) -> list[Finding]:
    """The findings of a check, or one that says why it could not be made."""
    try:
        return check()
    except ArmkitError as error:
        return [Finding(name, False, f"cannot run: {error}")]
    except Exception as error:  # A broken install may raise anything, and must not hide the other parts.
        return [Finding(name, False, f"does not work ({type(error).__name__}: {error}). Install it again.")]
