"""A calibration's JSON and YAML files, as plain keys and numbers."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from armkit.helpers.bounded_yaml import load_yaml
from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited

Keys = dict[str, Any]

MAX_CALIBRATION_BYTES = 2**20
_YAML_SUFFIXES = (".yaml", ".yml", ".calib")
_NOT_YAML = re.compile(rb"\n---\s*\Z|\A%YAML:1\.0|!!opencv-matrix")
"""The dashes that end a message echoed from a ROS topic, and two marks of OpenCV's FileStorage."""
_NOTE = re.compile(r"_.*|comments?|notes?|description|date|name|serial(_number)?|rms|reprojection_error")


def load_document(path: Path) -> Keys:
    """JSON, or YAML if it is named so."""
    data = read_limited(path, MAX_CALIBRATION_BYTES)
    try:
        if path.suffix.lower() in _YAML_SUFFIXES:
            document = load_yaml(_NOT_YAML.sub(b"", data))
        else:
            document = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        fix = (
            "Write plain JSON, with no comments or trailing commas."
            if isinstance(error, json.JSONDecodeError)
            else "Fix that."
        )
        raise ArmkitError(f"{path} cannot be read: {' '.join(str(error).split())}. {fix}") from None
    if not isinstance(document, dict):
        raise ArmkitError(f"{path} holds no keys, so it is no calibration.")
    return {str(key): value for key, value in document.items()}


def _without_repeats(pairs: list[tuple[str, Any]]) -> Keys:
    seen: Keys = {}
    for key, value in pairs:
        if seen.setdefault(key, value) != value:
            raise ValueError(f"it gives {key} twice")
    return seen


def lower_keys(value: Any) -> Keys:
    """A mapping with its keys in lower case and without null values. Anything else gives an empty one."""
    pairs = value.items() if isinstance(value, Mapping) else ()
    return _agreed([(str(key).strip().lower(), each) for key, each in pairs if each is not None])


def renamed(keys: Keys, names: Mapping[str, Collection[str]]) -> Keys:
    """Those keys that are among the spellings in `names`, each under its one name."""
    return _agreed(
        [(name, keys[key]) for name, spellings in names.items() for key in spellings if key in keys]
    )


def _agreed(pairs: list[tuple[str, Any]]) -> Keys:
    try:
        return _without_repeats(pairs)
    except ValueError as error:
        raise ArmkitError(f"{error}, with different values. Remove one.") from None


def is_note(key: str) -> bool:
    return bool(_NOTE.fullmatch(key.lower()))


def refuse_unknown(keys: Collection[str], known: Collection[str]) -> None:
    if unknown := [key for key in keys if key not in known and not is_note(key)]:
        raise ArmkitError(
            f"{', '.join(unknown)} would not be used. The keys there are {', '.join(known)}; "
            "start a note's name with an underscore."
        )


def numbers(value: Any, what: str, *counts: int) -> FloatArray:
    """Flat, from nested lists or from the `data` of a matrix as ROS and OpenCV save it."""
    try:
        flat = np.array(value.get("data", value) if isinstance(value, dict) else value, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        flat = np.full(1, np.nan)
    if flat.size not in counts or not np.isfinite(flat).all():
        raise ArmkitError(f"{what} must be {' or '.join(map(str, counts))} numbers, not {str(value)[:200]}.")
    return flat


def named_numbers(keys: Keys, *names: str) -> FloatArray:
    return numbers([keys.get(name) for name in names], ", ".join(names), len(names))


def boolean(value: Any, what: str) -> bool:
    if not isinstance(value, bool):
        raise ArmkitError(f"{what} must be true or false, not {value!r}.")
    return value
