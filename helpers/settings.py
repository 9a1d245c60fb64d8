"""Typed text and stored values to checked, frozen dataclasses, and back.

One pydantic validation builds a whole dataclass. This module adds the forms that people type, such as `4e4`
and `[64,64]`, and the wording of errors.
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
from pydantic import ConfigDict, Field, TypeAdapter
from pydantic_core import CoreSchema, PydanticCustomError, SchemaValidator, ValidationError, core_schema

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

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text", Path: "a path"}
_before = core_schema.no_info_before_validator_function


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
    return cast(Config, read_value(prefix.rstrip("."), data, cls))


def read_value(key: str, value: Any, hint: Any) -> Any:
    """A setting, or a group of them, as its type: from text, or from what YAML and JSON hold."""
    return _validated(_validator(hint), key, value)


def check_ranges(config: Any, prefix: str) -> None:
    """For `__post_init__`, so that the ranges also hold for a config that is built in Python.

    Types are not enforced there: Python callers pass NumPy numbers, lists and paths.
    """
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    numbers = {name: value for name, value in values.items() if not isinstance(value, str | None)}
    _validated(_range_validator(cast(Any, type(config))), prefix.rstrip("."), numbers)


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


def _validated(validator: SchemaValidator, key: str, value: Any) -> Any:
    """pydantic's first error is raised in our words, with its dotted key."""
    try:
        return validator.validate_python(value)
    except ValidationError as error:
        # What is written as a list or a mapping was meant as one, so a union's scalars are reported last.
        first = min(error.errors(), key=lambda each: each["type"] == "scalar" and _is_listed(each["input"]))
    key = ".".join(part for part in (key, *first["loc"]) if part and isinstance(part, str))
    match first["type"]:
        case "missing":
            raise ArmkitError(f"{key} is missing. Give it a value.")
        case "unknown_key":
            name, *known = (f"{key}.{each}".lstrip(".") for each in first["ctx"]["names"])
            raise unknown_choice("key", name, known)
        case "unknown_choice":
            raise unknown_choice(key, first["input"], first["ctx"]["choices"])
        case "unusable_type":
            raise ArmkitError(
                f"{key} is declared as {first['msg']}, which a setting cannot be. Declare it as bool, int, "
                "float, str, Path, a Literal, a dataclass, a tuple such as tuple[int, ...], or a union of "
                "those."
            )
        case "value_error" | "assertion_error":  # A dataclass's own `__post_init__` raised it.
            raise first["ctx"]["error"]
        case "range":
            raise ArmkitError(f"{key} must be {first['msg']}, not {to_plain(first['input'])}.")
    raise ArmkitError(f"{key or 'The config'} must be {first['msg']}, not {first['input']!r}.")


@functools.cache
def _validator(hint: Any) -> SchemaValidator:
    return SchemaValidator(_schema(hint))


def _schema(hint: Any) -> CoreSchema:
    """The schema of a type, or of a union of types. Text may be in quotes, and may spell None."""
    options = _options(hint)

    def unquoted(value: Any) -> Any:
        if isinstance(value, str):
            value = re.sub(r"""\A'([^']*)'\Z|\A"([^"]*)"\Z""", r"\1\2", value)
            if (
                NoneType in options
                and value.lower() in ("null", "none", "")
                and value not in _choices(options)
            ):
                return None
        return value

    # Any text fits str and Path, so they come last. An empty label keeps a member's name out of the key.
    kinds = sorted((each for each in options if each is not NoneType), key=(str, Path).__contains__)
    union = core_schema.union_schema([(_member(kind), "") for kind in kinds], mode="left_to_right")
    return _before(unquoted, core_schema.nullable_schema(union) if NoneType in options else union)


def _member(kind: Any) -> CoreSchema:
    """The schema of a type that is not a union."""
    origin, args = get_origin(kind), get_args(kind)
    if origin is Literal:
        return _before(functools.partial(_choice, args), core_schema.any_schema())
    if origin is tuple and args[1:] == (...,):
        return _before(_items, core_schema.tuple_schema([_schema(args[0])], variadic_item_index=0))
    if origin is tuple and args:
        items = core_schema.tuple_schema([_schema(each) for each in args])
        return _before(functools.partial(_items, count=len(args)), items)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _group(kind)
    if kind in _KINDS:
        return _failing_as("scalar", _KINDS[kind], _scalar(kind))
    return _failing_as("unusable_type", str(kind), core_schema.is_instance_schema(()))


def _group(cls: type) -> CoreSchema:
    hints, fields = get_type_hints(cls), {}
    for field in dataclasses.fields(cls):
        required = field.default is field.default_factory is dataclasses.MISSING
        fields[field.name] = core_schema.typed_dict_field(_schema(hints[field.name]), required=required)

    def build(value: Any, validate: core_schema.ValidatorFunctionWrapHandler) -> Any:
        if isinstance(value, cls):
            return value
        if not isinstance(value, Mapping):
            raise PydanticCustomError("group", "a group of keys")
        for name in value:
            if name not in fields:
                raise PydanticCustomError("unknown_key", "", {"names": [name, *fields]})
        return cls(**validate(value))

    return core_schema.no_info_wrap_validator_function(build, core_schema.typed_dict_schema(fields))


@functools.cache
def _scalar(kind: type) -> CoreSchema:
    adapter: TypeAdapter[Any] = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))

    def read(value: Any) -> Any:
        # Unless it is strict, pydantic takes true for 1 and 1 for true.
        strict = isinstance(value, bool) or (kind is bool and not isinstance(value, str))
        # "none" stays a name: it is one of the backends.
        if isinstance(value, str) and value in ("", "null"):
            value = None
        # pydantic reads no 4e4 as a whole number, and would take hours to work out 1e-999999999 exactly.
        if kind is int and isinstance(value, str) and math.isfinite(float(value)):
            value = Decimal(value) if float(value) != 0 or Decimal(value) == 0 else value
        result = adapter.validate_python(value, strict=strict)
        return result.expanduser() if kind is Path else result

    return core_schema.no_info_plain_validator_function(read)


def _choice(choices: tuple[Any, ...], value: Any) -> Any:
    for choice in choices:
        if str(choice).lower() == str(value).lower():
            return choice
    raise PydanticCustomError("unknown_choice", "", {"choices": [str(choice) for choice in choices]})


def _items(value: Any, count: int | None = None) -> list[Any]:
    """A list may be typed as `[a,b]`, `(a,b)` or `a,b`, and a list of pairs as `{a:1,b:2}`."""
    if not isinstance(value, str):
        items = list(value) if isinstance(value, list | tuple) else [value]
    elif value[:1] + value[-1:] == "{}":
        items = [[part.strip() for part in item.rsplit(":", 1)] for item in split_commas(value[1:-1])]
    else:
        text = value[1:-1] if value[:1] + value[-1:] in ("[]", "()") else value
        items = split_commas(text) if text.strip() else []
    if count not in (None, len(items)):
        raise PydanticCustomError("length", "a list of {count} values", {"count": count})
    return items


def _is_listed(value: Any) -> bool:
    return isinstance(value, list) or str(value)[:1] in ("{", "[")


def _options(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or the one type."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _choices(options: tuple[Any, ...]) -> list[Any]:
    return [choice for option in options if get_origin(option) is Literal for choice in get_args(option)]


def _failing_as(error_type: str, message: str, schema: CoreSchema) -> CoreSchema:
    return core_schema.custom_error_schema(schema, error_type, custom_error_message=message)


@functools.cache
def _range_validator(cls: type) -> SchemaValidator:
    """A plug-in that gives one of our fields a new default keeps its range."""
    ours = next(base for base in cls.__mro__ if base.__module__.startswith("armkit."))
    fields = {}
    for name, hint in get_type_hints(ours, include_extras=True).items():
        options = _options(hint)
        for limits in getattr(options[0], "__metadata__", ()):
            allowed = [limits.description, *_choices(options)]
            if NoneType in options:
                allowed.append("null")
            schema = _failing_as("range", ", or ".join(allowed), _numbers_within(limits))
            fields[name] = core_schema.typed_dict_field(schema, required=False)
    return SchemaValidator(core_schema.typed_dict_schema(fields))


@functools.cache
def _numbers_within(limits: Any) -> CoreSchema:
    numbers = core_schema.list_schema(TypeAdapter(Annotated[float, limits]).core_schema, min_length=1)
    return _before(lambda value: np.ravel(value).tolist(), numbers)
