"""Typed text and stored values to checked, frozen dataclasses, and back.

pydantic converts and checks. What is here is the forms that people type, and the wording of errors.
"""

import dataclasses
import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from armkit.helpers.errors import ArmkitError, unknown_choice

Config = TypeVar("Config")

# A field's range goes in its type. The description completes "must be".
Count = Annotated[int, Field(ge=0, description="0 or more")]
PositiveCount = Annotated[int, Field(ge=1, description="at least 1")]
Positive = Annotated[float, Field(gt=0, description="above 0")]
NonNegative = Annotated[float, Field(ge=0, description="0 or more")]
Fraction = Annotated[float, Field(ge=0, le=1, description="from 0 to 1")]
Sizes = Annotated[tuple[PositiveCount, ...], Field(min_length=1, description="a list of sizes above 0")]

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text", Path: "a path"}
_OUT_OF_RANGE = ("greater_than", "less_than", "too_short", "finite_number", "literal_error")


def from_plain(cls: type[Config], data: Any, *, prefix: str = "") -> Config:
    """Build a dataclass, refusing unknown keys and wrong values. `prefix`, such as "method.", is for errors.

    Missing keys take their defaults.
    """
    if not isinstance(data, Mapping):
        raise ArmkitError(f"{prefix.rstrip('.') or 'The config'} must be a group of keys, not {data!r}.")
    hints = get_type_hints(cls, include_extras=True)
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
    for option in _options(hint):
        if isinstance(option, type) and dataclasses.is_dataclass(option) and value is not None:
            return from_plain(option, value, prefix=f"{key}.")
    value = _as_typed(key, value, hint)
    try:
        return _adapter(hint, finite=True).validate_python(value)
    except ValidationError as error:
        raise _refusal(key, value, hint, error.errors()[0]) from None


def check_ranges(config: Any, prefix: str) -> None:
    """For `__post_init__`. Types are not enforced: Python callers pass NumPy numbers, lists and paths."""
    for field in dataclasses.fields(config):
        value, hint = getattr(config, field.name), cast(Any, field.type)
        if any(get_origin(option) in (Annotated, Literal) for option in _options(hint, bare=False)):
            try:
                _adapter(hint, finite=False).validate_python(value)
            except ValidationError as error:
                if (fault := error.errors()[0])["type"].startswith(_OUT_OF_RANGE):
                    raise _refusal(prefix + field.name, value, hint, fault) from None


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


def _as_typed(key: str, value: Any, hint: Any) -> Any:
    """Read quotes, null, lists, 4e4, `~` and choices in any case. The rest is for pydantic to refuse."""
    options = _options(hint)
    if isinstance(value, str):
        value = re.sub(r"""\A'([^']*)'\Z|\A"([^"]*)"\Z""", r"\1\2", value)
    choices = [choice for option in options if get_origin(option) is Literal for choice in get_args(option)]
    for choice in choices:
        if str(choice).lower() == str(value).lower():
            return choice
    if NoneType in options and str(value).lower() in ("null", "none", ""):
        return None
    for option in options:
        if get_origin(option) is tuple:
            if len(options) == 1 + (NoneType in options) or len(_items(value)) > 1:
                items, hints = _items(value), get_args(option)
                if hints[-1] is Ellipsis or len(hints) != len(items):
                    hints = hints[:1] * len(items)
                return [_as_typed(key, item, each) for item, each in zip(items, hints, strict=True)]
        elif option in (int, float, bool) and isinstance(value, str):
            with suppress(ValueError):
                number = float(value) if option is int and "e" in value.lower() else value
                return _adapter(option, finite=True).validate_python(number)
        elif option is Path and isinstance(value, str) and value:
            return Path(value).expanduser()
        elif option not in (*_KINDS, NoneType) and get_origin(option) is not Literal:
            raise ArmkitError(
                f"{key} is declared as {option}, which a setting cannot be. Declare it as bool, int, float, "
                "str, Path, a Literal, a dataclass, a tuple such as tuple[int, ...], or a union of those."
            )
    if isinstance(value, bool) and bool not in options and str not in options:
        return str(value)  # pydantic would take it for 1.
    # "none" stays a name here: it is one of the backends.
    return None if value in ("", "null") else value


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        text = value[1:-1] if value[:1] + value[-1:] in ("[]", "()") else value
        return split_commas(text) if text.strip() else []
    return list(value) if isinstance(value, list | tuple) else [value]


def _options(hint: Any, *, bare: bool = True) -> list[Any]:
    """The members of a union, or the one type; if `bare`, without their ranges."""
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return [get_args(each)[0] if bare and get_origin(each) is Annotated else each for each in options]


@functools.cache
def _adapter(hint: Any, *, finite: bool) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=not finite, arbitrary_types_allowed=True))


def _refusal(key: str, value: Any, hint: Any, fault: Mapping[str, Any]) -> ArmkitError:
    option, bare, kind = _options(hint, bare=False)[0], _options(hint)[0], fault["type"]
    if get_origin(bare) is Literal:
        return unknown_choice(key, value, map(str, get_args(bare)))
    if kind.startswith(_OUT_OF_RANGE[:3]) and option is not bare:
        rule = getattr(option.__metadata__[0], "description", None) or f"in its range ({fault['msg']})"
        rule += ", or null" * (NoneType in _options(hint))
    elif get_origin(bare) is not tuple:
        rule = _KINDS[bare]
    elif kind in ("missing", "too_long"):
        rule = f"a list of {len(get_args(bare))} values"
    else:
        return _refusal(key, fault["input"], get_args(bare)[0], fault)
    return ArmkitError(f"{key} must be {rule}, not {value!r}.")
