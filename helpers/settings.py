"""Typed text and stored values to checked, frozen dataclasses, and back.

pydantic converts and checks. What is here is the forms that people type, and the wording of errors.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from armkit.helpers.errors import ArmkitError, unknown_choice

Config = TypeVar("Config")

# A field's range goes in its type, and holds for each number of a list. The description completes "must be".
Count = Annotated[int, Field(ge=0, description="0 or more")]
PositiveCount = Annotated[int, Field(ge=1, description="at least 1")]
Positive = Annotated[float, Field(gt=0, description="above 0")]
NonNegative = Annotated[float, Field(ge=0, description="0 or more")]
Fraction = Annotated[float, Field(ge=0, le=1, description="from 0 to 1")]
_SIZES = Field(gt=0, description="a list of sizes above 0")
Sizes = Annotated[tuple[int, ...], _SIZES]
Shape = Annotated[tuple[int, int], _SIZES]
_NOT_EMPTY = Field(min_length=1)

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text", Path: "a path"}


@dataclasses.dataclass(frozen=True)
class Idle:
    """Settings that have no effect in a run, for one reason."""

    keys: tuple[str, ...]
    user: str
    """What the run would need in order to use them. It completes "it is only for"."""
    fix: str
    """The overrides that would give them an effect."""


def from_plain(cls: type[Config], data: Any, *, prefix: str = "") -> Config:
    """Build a dataclass, refusing unknown keys and wrong values. `prefix`, such as "method.", is for errors.

    Missing keys take their defaults.
    """
    if not isinstance(data, Mapping):
        raise ArmkitError(f"{prefix.rstrip('.') or 'The config'} must be a group of keys, not {data!r}.")
    hints = get_type_hints(cls)
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    for name in data:
        if name not in fields:
            raise unknown_choice("key", f"{prefix}{name}", (prefix + known for known in fields))
    for name, field in fields.items():
        if name not in data and field.default is field.default_factory is dataclasses.MISSING:
            raise ArmkitError(f"{prefix}{name} is missing. Give it a value.")
    return cls(**{name: read_value(prefix + name, value, hints[name]) for name, value in data.items()})


def read_value(key: str, value: Any, hint: Any) -> Any:
    """One setting as its type, from text or from what YAML and JSON hold."""
    if isinstance(value, str):
        value = re.sub(r"""\A'([^']*)'\Z|\A"([^"]*)"\Z""", r"\1\2", value)
    options = _options(hint)
    if NoneType in options and str(value).lower() in ("null", "none", "") and value not in _choices(options):
        return None
    errors = []
    # Any text fits str and Path, so they come last.
    for option in sorted((each for each in options if each is not NoneType), key=(str, Path).__contains__):
        try:
            return _read_as(key, value, option)
        except ArmkitError as error:
            errors.append(error)
    # What is written as a list or a mapping was meant as one.
    raise errors[-1 if isinstance(value, list) or str(value)[:1] in ("{", "[") else 0]


def check_ranges(config: Any, prefix: str) -> None:
    """For `__post_init__`. Types are not enforced: Python callers pass NumPy numbers, lists and paths."""
    for name, numbers, rule in _ranges(cast(Any, type(config))):
        if (value := getattr(config, name)) is not None and not isinstance(value, str):
            try:
                numbers.validate_python(np.ravel(value).tolist())
            except ValidationError:
                shown = list(value) if isinstance(value, tuple) else value
                raise ArmkitError(f"{prefix}{name} must be {rule}, not {shown}.") from None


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
        flat |= (
            flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
        )
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        functools.reduce(lambda branch, group: branch.setdefault(group, {}), groups, tree)[name] = value
    return tree


def split_commas(text: str) -> list[str]:
    """Split at the commas that are outside brackets and outside quoted items."""
    items, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        # An apostrophe inside a word, as in a folder's name, opens no quotation.
        elif character in "'\"" and items[-1].rstrip()[-1:] in ("", "[", "(", ","):
            quote = character
        elif character in "[({":
            depth += 1
        elif character in "])}":
            depth -= 1
        elif character == "," and depth == 0:
            items.append("")
            continue
        items[-1] += character
    return [item.strip() for item in items]


def _read_as(key: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        for choice in get_args(kind):
            if str(choice).lower() == str(value).lower():
                return choice
        raise unknown_choice(key, value, map(str, get_args(kind)))
    if get_origin(kind) is tuple and (hints := get_args(kind)):
        items = _items(value)
        hints = hints[:1] * len(items) if hints[-1] is Ellipsis else hints
        if len(items) != len(hints):
            raise ArmkitError(f"{key} must be a list of {len(hints)} values, not {value!r}.")
        return tuple(read_value(key, item, hint) for item, hint in zip(items, hints, strict=True))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return value if isinstance(value, kind) else from_plain(kind, value, prefix=f"{key}.")
    if kind not in _KINDS:
        raise ArmkitError(
            f"{key} is declared as {kind}, which a setting cannot be. Declare it as bool, int, float, "
            "str, Path, a Literal, a dataclass, a tuple such as tuple[int, ...], or a union of those."
        )
    # "none" stays a name here: it is one of the backends.
    value = None if isinstance(value, str) and value in ("", "null") else value
    try:
        # pydantic reads no 4e4 as a whole number, and would take true for 1 and 1 for true.
        # It would also work out 1e-999999999 exactly, which takes hours.
        number = kind is int and isinstance(value, str) and math.isfinite(float(value))
        number = number and (float(value) != 0 or Decimal(value) == 0)
        read = _adapter(kind).validate_python(
            Decimal(value) if number else value,
            strict=isinstance(value, bool) or (kind is bool and not isinstance(value, str)),
        )
    except ValueError:
        raise ArmkitError(f"{key} must be {_KINDS[kind]}, not {value!r}.") from None
    return read.expanduser() if kind is Path else read


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        if value[:1] + value[-1:] == "{}":
            return [[part.strip() for part in item.rsplit(":", 1)] for item in split_commas(value[1:-1])]
        text = value[1:-1] if value[:1] + value[-1:] in ("[]", "()") else value
        return split_commas(text) if text.strip() else []
    return list(value) if isinstance(value, list | tuple) else [value]


def _options(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or the one type."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _choices(options: tuple[Any, ...]) -> list[Any]:
    return [choice for option in options if get_origin(option) is Literal for choice in get_args(option)]


@functools.cache
def _adapter(kind: Any, *, finite: bool = True) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=not finite))


@functools.cache
def _ranges(cls: type) -> list[tuple[str, TypeAdapter[Any], str]]:
    """Each range's field, check and wording. A plug-in that gives a field a new default keeps its range."""
    ours = next(base for base in cls.__mro__ if base.__module__.startswith("armkit."))
    ranges, hints = [], get_type_hints(ours, include_extras=True)
    for field in dataclasses.fields(ours):
        options = _options(hints[field.name])
        for limits in getattr(options[0], "__metadata__", ()):
            allowed = [limits.description, *_choices(options)]
            if NoneType in options:
                allowed.append("null")
            numbers = _adapter(Annotated[list[Annotated[float, limits]], _NOT_EMPTY], finite=False)
            ranges.append((field.name, numbers, ", or ".join(allowed)))
    return ranges
