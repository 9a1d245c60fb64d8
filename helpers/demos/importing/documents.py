"""A calibration's JSON and YAML files, as plain keys and numbers."""

import json
import re
from collections import UserDict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from armkit.helpers.bounded_yaml import load_yaml
from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited

MAX_CALIBRATION_BYTES = 2**20
_YAML_SUFFIXES = (".yaml", ".yml", ".calib")
_NOT_YAML = re.compile(rb"\n---\s*\Z|\A%YAML:1\.0|!!opencv-matrix")
"""The dashes that end a message echoed from a ROS topic, and two marks of OpenCV's FileStorage."""
_NOTE = re.compile(r"_.*|comments?|notes?|description|date|name|serial(_number)?|rms|reprojection_error")


class Keys(UserDict[str, Any]):
    """One mapping of a calibration, with its keys in lower case and without null values."""

    @classmethod
    def of(cls, value: Any) -> "Keys":
        """From a mapping, or from the Path of a file that holds one. Anything else has no keys."""
        if isinstance(value, Path):
            value = load_document(value)
        pairs = value.items() if isinstance(value, Mapping) else ()
        given = [(str(key).strip().lower(), each) for key, each in pairs if each is not None]
        return cls(_without_repeats(given))

    def renamed(self, names: Mapping[str, Collection[str]]) -> "Keys":
        """Those keys that are among the spellings in `names`, each under its one name."""
        pairs = [(name, self[key]) for name, spellings in names.items() for key in spellings if key in self]
        return Keys(_without_repeats(pairs))

    def refuse_unknown(self, known: Collection[str]) -> None:
        if unknown := [key for key in self if key not in known and not is_note(key)]:
            raise ArmkitError(
                f"{', '.join(unknown)} would not be used. The keys there are {', '.join(known)}; "
                "start a note's name with an underscore."
            )

    def numbers(self, *names: str) -> FloatArray:
        """One number under each name."""
        return numbers([self.get(name) for name in names], ", ".join(names), len(names))

    def boolean(self, name: str) -> bool | None:
        if not isinstance(value := self.get(name), bool | None):
            raise ArmkitError(f"{name} must be true or false, not {value!r}.")
        return value


def load_document(path: Path) -> dict[str, Any]:
    """JSON, or YAML if it is named so."""
    data = read_limited(path, MAX_CALIBRATION_BYTES)
    try:
        if path.suffix.lower() in _YAML_SUFFIXES:
            document = load_yaml(_NOT_YAML.sub(b"", data))
        else:
            document = json.loads(data, object_pairs_hook=_without_repeats)
    except ArmkitError as error:
        raise ArmkitError(f"{path} cannot be read: {error}") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        is_json = isinstance(error, json.JSONDecodeError)
        fix = "Write plain JSON, with no comments or trailing commas." if is_json else "Fix that."
        raise ArmkitError(f"{path} cannot be read: {' '.join(str(error).split())}. {fix}") from None
    if not isinstance(document, dict):
        raise ArmkitError(f"{path} holds no keys, so it is no calibration.")
    return {str(key): value for key, value in document.items()}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if seen.setdefault(key, value) != value:
            raise ArmkitError(f"it gives {key} twice, with different values. Remove one.")
    return seen


def is_note(key: str) -> bool:
    return bool(_NOTE.fullmatch(key.lower()))


def numbers(value: Any, what: str, *counts: int) -> FloatArray:
    """Flat, from nested lists or from the `data` of a matrix as ROS and OpenCV save it."""
    try:
        flat = np.array(value.get("data", value) if isinstance(value, Mapping) else value, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        flat = np.full(1, np.nan)
    if flat.size not in counts or not np.isfinite(flat).all():
        raise ArmkitError(f"{what} must be {' or '.join(map(str, counts))} numbers, not {str(value)[:200]}.")
    return flat
