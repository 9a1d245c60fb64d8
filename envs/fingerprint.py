"""Digests of a user's task or environment, which follow its code and that of the user's modules it imports.

Comments, docstrings, formatting and where the files lie make no difference. Nothing is imported to make one.
"""

import ast
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from armkit.envs.task import Task

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_AS_SCRIPT = "if __name__ == '__main__':"
_INSTALLED = {"site-packages", "dist-packages"}


class Fingerprint(NamedTuple):
    digest: str
    imports: dict[str, Path]
    """The user's modules that went into it, by name."""


_TASK_FINGERPRINTS: dict[int, tuple[Task, Fingerprint]] = {}
"""By the task's `id`. Each is computed only once, since a task that has run may hold its last scene."""


def task_fingerprint(task: Task, file: ModuleType | None = None) -> Fingerprint:
    """`file` is the module that the user named for it, all of which counts."""
    if id(task) not in _TASK_FINGERPRINTS:
        code = _Code(home=file.__name__ if file else type(task).__module__)
        code.add_value(task)
        if file is not None:
            code.add_module(file)
        # The task's numbers count too, since they may have been read from a data file.
        holders = [task, type(task), *([file] if file else [])]
        numbers = [list(_numbers(getattr(each, "__dict__", {}))) for each in holders]
        code.texts.add(repr([task.bodies, list(task.descriptions), numbers]))
        _TASK_FINGERPRINTS[id(task)] = task, code.fingerprint()
    return _TASK_FINGERPRINTS[id(task)][1]


def code_digest(values: Iterable[Any], file: ModuleType | None = None) -> str:
    """Of the code that these functions, classes or objects use. The rest of their script may change."""
    code = _Code(file, home=file.__name__ if file else "")
    for value in values:
        code.add_value(value)
    return code.fingerprint().digest


class _Code:
    def __init__(self, named: ModuleType | None = None, *, home: str) -> None:
        """`home` is a module whose package counts as the user's even if it is installed."""
        self._home = home.partition(".")[0]
        self.texts: set[str] = set()
        self._imports: dict[str, Path] = {}
        self._named, self._seen = named, set[int]()
        self._parse = functools.cache(_parse)

    def fingerprint(self) -> Fingerprint:
        text = "\n".join(sorted(self.texts))
        return Fingerprint(sha256(text.encode(errors="replace")).hexdigest()[:10], self._imports)

    def add_value(self, value: Any) -> None:
        if isinstance(value, str | int | float | Path | None):
            self.texts.add(repr(value))
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            for module in filter(None, (self._named, self._module_of(value))):
                self._add_used(module, names=[name for name, each in vars(module).items() if each is value])
            if inspect.isfunction(value) or inspect.isclass(value):
                self._add_definition(value)
            for name, part in _parts(value).items():
                if isinstance(part, str | int | float | Path | tuple | dict):
                    self.texts.add(f"{name}={list(_constants(part))}")
                else:
                    self.add_value(part)

    def add_module(self, module: ModuleType) -> None:
        if file := getattr(module, "__file__", None):
            self._add_file(Path(file), module.__package__)

    def _add_file(self, path: Path, package: str | None) -> None:
        body = [each for each in self._parse(path) if not ast.unparse(each).startswith(_AS_SCRIPT)]
        self._add_nodes([ast.Module(body, [])], package)

    def _add_definition(self, defined: Any) -> None:
        module = self._module_of(defined)
        nodes = [
            node
            for statement in (self._parse(Path(str(module.__file__))) if module else ())
            for node in ast.walk(statement)
            if _defines(node, defined)
        ]
        if module and nodes:
            self._add_used(module, nodes=nodes)
        else:  # As in a notebook, where there is no file to read.
            used = defined.__code__.co_names if inspect.isfunction(defined) else ()
            self.texts.add(repr((defined.__qualname__, used)))

    def _add_used(self, module: ModuleType, nodes: Iterable[ast.AST] = (), names: Iterable[str] = ()) -> None:
        """The nodes, and each statement of the module that gives a value to a name that they use."""
        statements = list(_statements(self._parse(Path(str(module.__file__)))))
        used, wanted = set(nodes), {*names, "*"}
        while True:
            wanted = wanted.union(*map(_free_names, used))
            if not (more := {each for each in statements if wanted & _assigned(each)} - used):
                break
            used |= more
        self._add_nodes(used, module.__package__)

    def _add_nodes(self, nodes: Iterable[ast.AST], package: str | None) -> None:
        for node in nodes:
            self.texts.add(ast.unparse(node))
            for name in _imported(node, package):
                if name not in self._imports and (path := _find_file(name)) and self._is_users(name, path):
                    self._imports[name] = path
                    self._add_file(path, name if path.stem == "__init__" else name.rpartition(".")[0])

    def _module_of(self, value: Any) -> ModuleType | None:
        """Where it or its class is defined, if that is a file of the user's."""
        name = (value if inspect.isfunction(value) or inspect.isclass(value) else type(value)).__module__
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        is_users = file.suffix.lower() == ".py" and not _is_library(name) and self._is_users(name, file)
        return sys.modules[name] if is_users else None

    def _is_users(self, name: str, file: Path) -> bool:
        return name.partition(".")[0] == self._home or not _INSTALLED & set(file.parts)


def _is_library(name: str) -> bool:
    """Whether the module is armkit's or Python's own."""
    return (top := name.partition(".")[0]) == "armkit" or top in sys.stdlib_module_names


def _parts(value: Any) -> dict[str, Any]:
    """What it was made from. An object's attributes are left out, since they change as it runs."""
    if isinstance(value, functools.partial):
        return {"function": value.func, **{str(i): arg for i, arg in enumerate(value.args)}, **value.keywords}
    if inspect.ismethod(value):
        return {"self": value.__self__, "function": value.__func__}
    if inspect.isfunction(value):
        parts = {"defaults": value.__defaults__}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                parts[name] = cell.cell_contents
        return parts
    if isinstance(value, gymnasium.Env):
        made = {"id": value.spec.id, "arguments": value.spec.kwargs} if value.spec else {}
        return made | {"class": type(value), "inner": getattr(value, "env", None)}
    return {} if inspect.isclass(value) else {"class": type(value)}


def _constants(value: Any) -> Iterator[str]:
    if isinstance(value, dict | tuple):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _constants(each)
    elif isinstance(value, str | int | float | Path):
        yield repr(value)


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, Mapping):
        value = [each for key, each in value.items() if not str(key).startswith("__")]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        for each in value:
            yield from _numbers(each)
    elif isinstance(value, int | float):
        yield round(value, 6)  # The last digits vary with the machine.


def _parse(path: Path) -> list[ast.stmt]:
    """A file's statements, less its docstrings."""
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # The error is reported if the file is ever imported.
        return []
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree.body


def _defines(node: ast.AST, defined: Any) -> bool:
    if isinstance(node, ast.Lambda):
        return defined.__name__ == "<lambda>" and node.lineno == defined.__code__.co_firstlineno
    return isinstance(node, _DEFINITIONS) and node.name == defined.__name__


def _statements(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Those of a module, also from inside its `if`, `try`, `with` and loops."""
    for node in nodes:
        if hasattr(node, "body") and not isinstance(node, (*_DEFINITIONS, ast.expr)):
            yield from _statements(ast.iter_child_nodes(node))
        elif isinstance(node, ast.stmt):
            yield node


def _free_names(node: ast.AST) -> set[str]:
    """Those that it uses, but for a function's own arguments and variables."""
    names = {node.id} if isinstance(node, ast.Name) else set()
    names = names.union(*map(_free_names, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        inner = list(ast.walk(node))
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        own |= {each.id for each in inner if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        own -= {name for each in inner if isinstance(each, ast.Global) for name in each.names}
        return names - own | _free_names(node.args)
    return names


def _assigned(statement: ast.AST) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    targets = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


def _imported(tree: ast.AST, package: str | None) -> Iterator[str]:
    """Every name that may be a module which it imports, inside functions too, with the packages above."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level) if level <= _depth(package):
                base = resolve_name("." * level + (module or ""), package)
                names = [f"{base}.{alias.name}" for alias in aliases]
            case ast.Call(func=called, args=[ast.Constant(value=str(name)), *_]):
                names = [name] if ast.unparse(called).endswith(("import_module", "__import__")) else []
            case _:
                names = []
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


def _depth(package: str | None) -> int:
    return len(package.split(".")) if package else 0


def _find_file(name: str) -> Path | None:
    """A module's source, unless it is Python's or armkit's."""
    top, *below = name.split(".")
    if not top.isidentifier() or _is_library(top):
        return None
    try:
        spec = find_spec(top)
    except ValueError:  # A module that a program made, and no file holds.
        return None
    if spec is None:
        return None
    files = [] if below else [Path(spec.origin or "")]
    for folder in (spec.submodule_search_locations or ()) if below else ():
        files += [Path(folder, *below, "__init__.py"), Path(folder, *below).with_suffix(".py")]
    return next((each for each in files if each.suffix == ".py" and each.is_file()), None)
