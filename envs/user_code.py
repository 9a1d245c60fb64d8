"""The environment and the task file that a user names for one command. A run stores only their digests."""

import functools
import importlib
import inspect
import operator
import sys
from dataclasses import dataclass, replace
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium

from armkit.envs.adapter import is_env
from armkit.envs.backends import Backend, adopt, create_env, find_backend
from armkit.envs.config import EnvConfig
from armkit.envs.fingerprint import code_digest, task_fingerprint
from armkit.envs.protocol import Env
from armkit.envs.task import Task
from armkit.envs.tasks import check_new_task
from armkit.helpers.errors import ArmkitError, unknown_choice, users_code

BACKEND_NAMES, TASK_NAMES = ("BACKEND", "make_env"), ("TASK",)
"""What is looked for in a file that is named alone."""
_IMPORTS: dict[str, dict[str, tuple[Path, bytes]]] = {}
"""For each task file, the modules that were loaded for it: their files, and what those held then."""


def names_code(text: object) -> bool:
    """`file.py`, `file.py:name` or `package.module:name`, as opposed to the name of a backend or task."""
    return isinstance(text, str) and (":" in text or text.lower().endswith(".py"))


@dataclass(frozen=True)
class UserCode:
    """Calling it makes an environment, in this process or in a worker that it was pickled to."""

    env: Any = None
    """A `Backend`, a `make_env` or an environment; or text that names the code of one."""
    task: str | None = None
    """Text that names the code of a task for the embedded simulator."""

    def __post_init__(self) -> None:
        for key, text in vars(self).items():
            if isinstance(text, str):
                object.__setattr__(self, key, _with_absolute_path(text))

    def __call__(self, config: EnvConfig) -> Env:
        return create_env(config, self.backend(config.backend))

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            # cloudpickle sends the code itself where a worker could not import it, as from a notebook.
            env = cloudpickle.dumps(self.env)
        except Exception as error:
            raise ArmkitError(
                f"The environment cannot be sent to a worker ({error}). Open connections inside make_env, or "
                "name it as rlbench.backend=my_robot.py:make_env."
            ) from None
        return _unpickle, (sys.path, env, self.task)

    @property
    def _loaded_env(self) -> Any:
        return load(self.env, BACKEND_NAMES) if isinstance(self.env, str) else self.env

    @property
    def is_open(self) -> bool:
        """The user gave an environment itself, which cannot be opened again once it is closed."""
        return is_env(self._loaded_env)

    @property
    def label(self) -> str:
        """For a folder's name: the file or module, and the name in it. Empty unless given as text."""
        if not isinstance(self.env, str):
            return ""
        place, name = _split(self.env)
        return f"{Path(place).stem if _is_file(place) else place}.{name}".removesuffix(".")

    @property
    def env_name(self) -> str:
        """As `label`, but also for one that was given in Python, and the same however a file is named."""
        if isinstance(self.env, str):
            name = self.label
        else:
            defined, file = _definition(self.env), self.env_file
            name = f"{file.stem}.{defined.__name__}" if file else defined.__name__
        stem, _, last = name.rpartition(".")
        return stem if stem and last in BACKEND_NAMES else name

    @property
    def env_bases(self) -> list[str]:
        """The names of the environments that its class extends."""
        defined = _definition(self._loaded_env)
        bases = defined.__mro__[1:] if inspect.isclass(defined) else ()
        return [
            UserCode(base).env_name for base in bases if hasattr(base, "step") and base is not gymnasium.Env
        ]

    @property
    def env_file(self) -> Path | None:
        """None for a module that is named, or for code in a notebook."""
        if isinstance(self.env, str):
            place = _split(self.env)[0]
            return Path(place) if _is_file(place) else None
        file = getattr(sys.modules.get(_definition(self.env).__module__), "__file__", None)
        return Path(file) if file else None

    @property
    def env_digest(self) -> str:
        env = self._loaded_env
        parts = [env.make_env, env.expert and env.expert.demonstrate] if isinstance(env, Backend) else []
        return code_digest([env, *parts], _module(_split(self.env)[0]) if isinstance(self.env, str) else None)

    def backend(self, name: str) -> Backend:
        """The user's own backend, or else the one of that name."""
        backend = find_backend(name) if self.env is None else adopt(self._loaded_env)
        if self.env is not None and backend.simulated and (expert := backend.expert):
            # Editing a simulator's code may change its tasks, so the cached demos depend on its digest.
            labelled = replace(expert, label=lambda config: f"{expert.label(config)}-{self.env_digest}")
            backend = replace(backend, expert=labelled)
        if self.task is None:
            return backend
        if backend.with_task is None:
            raise ArmkitError(
                f"{self.task} would be a task of the embedded simulator, and the backend is {backend.name}. "
                "Give the task's name, or leave out the backend."
            )
        return backend.with_task(_load_task(self.task))


def named(backend: str | None, task: str | None) -> UserCode:
    """From a command's --backend and --task, either of which may be a plain name."""
    return UserCode(*(text if names_code(text) else None for text in (backend, task)))


def load(text: str, usual_names: tuple[str, ...]) -> Any:
    """The object that the text names. This runs the user's code."""
    place, name = _split(text)
    module = _module(place)
    if not (name := name or next((usual for usual in usual_names if hasattr(module, usual)), "")):
        raise ArmkitError(f"{place} defines no {' or '.join(usual_names)}. Add one, or write {place}:NAME.")
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        defined = (key for key in vars(module) if not key.startswith("_"))
        raise ArmkitError(f"In {place}: {unknown_choice('name', name, defined)}") from None


def _definition(env: Any) -> Any:
    """The function or class of an environment given in Python. For a lambda, that of the robot it uses."""
    maker = (env.make_env or env) if isinstance(env, Backend) else env
    while isinstance(maker, functools.partial):
        maker = maker.func
    if inspect.isfunction(maker) and maker.__name__ == "<lambda>":
        used = inspect.getclosurevars(maker)
        values = (*used.nonlocals.values(), *used.globals.values(), *(maker.__defaults__ or ()))
        maker = next((each for each in values if hasattr(each, "reset") and hasattr(each, "step")), maker)
    maker = maker.unwrapped if isinstance(maker, gymnasium.Env) else maker
    return maker if inspect.isroutine(maker) or inspect.isclass(maker) else type(maker)


def _load_task(text: str) -> Task:
    """The task is loaded again if a module that its file imports has been edited, as in a notebook."""
    place = _split(text)[0]
    earlier = _IMPORTS.get(place, {})
    if any(not path.is_file() or path.read_bytes() != source for path, source in earlier.values()):
        for name in _IMPORTS.pop(place):
            sys.modules.pop(name, None)
    task = load(text, TASK_NAMES)
    check_new_task(task)
    module = _module(place)
    files = task_fingerprint(task, module).imports | {module.__name__: Path(place)}
    if _is_file(place):
        _IMPORTS[place] = {name: (path, path.read_bytes()) for name, path in files.items()}
    return task


def _split(text: str) -> tuple[str, str]:
    place, _, name = (text, "", "") if _is_file(text) else text.rpartition(":")
    return place.strip(), name.strip()


def _is_file(place: str) -> bool:
    return place.lower().endswith(".py")


def _with_absolute_path(text: str) -> str:
    """With a file's full path, since a worker or a cluster's job may start in another folder."""
    place, name = _split(text)
    if not _is_file(place):
        return text
    try:
        return f"{Path(place).expanduser().absolute()}:{name}".removesuffix(":")
    except RuntimeError:
        raise ArmkitError(f"{place} names an unknown home folder. Give the full path.") from None


def _module(place: str) -> ModuleType:
    if _is_file(place):
        return _run_file(Path(place))
    parts = place.split(".")
    if not all(part.isidentifier() for part in parts):
        raise ArmkitError(
            f"'{place}' is no Python file or module. Write my_file.py:NAME or package.module:NAME."
        )
    with users_code(f"importing {place}"):
        for name in (".".join(parts[: count + 1]) for count in range(len(parts))):
            if name not in sys.modules and not find_spec(name):
                raise ArmkitError(f"No module '{name}' is installed. For a file, write its path with .py.")
        return importlib.import_module(place)


def _run_file(path: Path) -> ModuleType:
    """Import a file, once for each content, under a unique name. It can import the files beside it."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ArmkitError(f"Cannot read {path}: {error.strerror}.") from None
    name = f"{path.stem.replace('.', '_')}_{sha256(bytes(path.resolve()) + source).hexdigest()[:10]}"
    if name not in sys.modules:
        _extend_path([str(path.resolve().parent)])
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            with users_code(f"importing {path}"):
                exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _extend_path(folders: list[str]) -> None:
    # At the end, so that a user's file cannot take the place of a package that armkit imports later.
    sys.path += [folder for folder in folders if folder not in sys.path]


def _unpickle(path: list[str], env: bytes, task: str | None) -> UserCode:
    _extend_path(path)
    return UserCode(cloudpickle.loads(env), task)
