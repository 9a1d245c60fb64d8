"""Frozen dataclasses to and from the plain values that YAML and JSON hold."""

import dataclasses
import math
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from armkit.helpers.errors import ArmkitError, unknown_choice

Record = TypeVar("Record")

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text", Path: "a path"}


def to_plain(value: Any) -> Any:
    """A dataclass as nested dicts, lists and scalars."""
    if dataclasses.is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def from_plain(cls: type[Record], data: Any, *, prefix: str = "") -> Record:
    """Build a dataclass, refusing unknown keys and wrong types. `prefix` names its group in errors.

    Missing keys take their defaults, and a nested dataclass that is already built is kept.
    """
    if isinstance(data, cls):
        return data
    group = prefix.rstrip(".")
    if not isinstance(data, Mapping):
        raise ArmkitError(f"{group or 'The config'} must be a group of keys, not {data!r}.")
    dotted = f"{group}." if group else ""
    hints = get_type_hints(cls)
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    for key in data:
        if key not in fields:
            raise unknown_choice("key", f"{dotted}{key}", (dotted + name for name in fields))
    for name, field in fields.items():
        if name not in data and field.default is field.default_factory is dataclasses.MISSING:
            raise ArmkitError(f"{dotted}{name} is missing. Give it a value.")
    return cls(**{key: _convert(hints[key], value, dotted + key) for key, value in data.items()})


def _convert(hint: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return _convert_union(arguments, value, key)
    if origin is Literal:
        for choice in arguments:
            if str(choice).lower() == str(value).lower():
                return choice
        raise unknown_choice(key, value, map(str, arguments))
    if origin is tuple and arguments:
        return _convert_tuple(arguments, value, key)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return from_plain(hint, value, prefix=key)
    if hint not in _KINDS:
        raise ArmkitError(
            f"{key} is declared as {hint}, which a setting cannot be. Declare it as bool, int, float, str, "
            "Path, a Literal, a dataclass, a tuple such as tuple[int, ...], or a union of those."
        )
    return _convert_scalar(hint, value, key)


def _convert_union(options: tuple[Any, ...], value: Any, key: str) -> Any:
    if type(None) in options and value in (None, "None", "none") and not _offers(options, value):
        return None
    errors = []
    for option in options:
        if option is not type(None):
            try:
                return _convert(option, value, key)
            except ArmkitError as error:
                errors.append(error)
    raise errors[0]


def _offers(options: tuple[Any, ...], value: Any) -> bool:
    return any(get_origin(option) is Literal and value in get_args(option) for option in options)


def _convert_tuple(hints: tuple[Any, ...], value: Any, key: str) -> tuple[Any, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    if hints[-1] is Ellipsis:
        hints = hints[:1] * len(items)
    if len(items) != len(hints):
        raise ArmkitError(f"{key} must be a list of {len(hints)} values, not {value!r}.")
    return tuple(_convert(hint, item, key) for hint, item in zip(hints, items, strict=True))


def _convert_scalar(hint: type, value: Any, key: str) -> Any:
    if hint in (int, float) and not isinstance(value, bool):
        if hint is int and isinstance(value, int):
            return value
        # YAML 1.1 reads 4e4 as text, and Hydra as a float.
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if math.isfinite(number) and (hint is float or number.is_integer()):
            return hint(number)
    elif hint is Path and isinstance(value, str | Path):
        return Path(value).expanduser()
    elif hint in (bool, str) and isinstance(value, hint):
        return value
    raise ArmkitError(f"{key} must be {_KINDS[hint]}, not {value!r}.")
