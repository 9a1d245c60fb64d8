"""The settings that exist, read off the config dataclasses, and how typed text becomes a value of each."""

import dataclasses
import difflib
import math
import types
import typing
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

from armkit.conf.overrides import split_commas
from armkit.helpers.errors import ArmkitError, unknown_choice

_NULLS = ("null", "none", "")
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


@dataclasses.dataclass(frozen=True)
class Setting:
    hint: Any
    default: Any


def settings_of(cls: type, prefix: str = "") -> dict[str, Setting]:
    """Every leaf of a dataclass by its dotted key."""
    hints = typing.get_type_hints(cls)
    settings: dict[str, Setting] = {}
    for field in dataclasses.fields(cls):
        hint = hints[field.name]
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            settings |= settings_of(hint, f"{prefix}{field.name}.")
        else:
            default = None if field.default is dataclasses.MISSING else field.default
            settings[prefix + field.name] = Setting(hint, default)
    return settings


def check_key(key: str, settings: Mapping[str, Setting]) -> None:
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


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[name] = value
    return tree


def read_value(value: Any, hint: Any) -> Any:
    """Text as a value of the hinted type. What is no such value is left for `from_plain` to refuse."""
    if isinstance(value, str):
        value = _unquote(value)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if type(None) in arguments and isinstance(value, str) and value.lower() in _NULLS:
            return None
        readings = (read_value(value, option) for option in arguments if option is not type(None))
        return next((reading for reading in readings if reading != value), value)
    if origin is tuple:
        return _read_items(value, arguments)
    if not isinstance(value, str):
        return value
    if origin is Literal:
        return next((choice for choice in arguments if str(choice).lower() == value.lower()), value)
    if hint is bool:
        return _BOOLEANS.get(value.lower(), value)
    if hint in (int, float):
        return _read_number(value, hint)
    # "none" stays a name here: it is one of the backends.
    return None if value in ("", "null") else value


def _unquote(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]
    return text[1:-1] if quoted else text


def _read_items(value: Any, hints: tuple[Any, ...]) -> Any:
    if isinstance(value, str):
        text = value[1:-1] if value[:1] + value[-1:] in ("[]", "()") else value
        value = split_commas(text) if text.strip() else []
    if not isinstance(value, list | tuple):
        return value
    if hints[-1] is Ellipsis or len(hints) != len(value):
        hints = hints[:1] * len(value)
    return [read_value(item, hint) for item, hint in zip(value, hints, strict=True)]


def _read_number(text: str, kind: type) -> int | float | str:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    if not number.is_finite() or not math.isfinite(float(number)):
        return text
    return int(number) if kind is int and number == number.to_integral_value() else float(number)
