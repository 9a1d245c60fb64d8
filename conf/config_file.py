"""A user's YAML file, or the `config.yaml` of an earlier run."""

import codecs
from pathlib import Path
from typing import Any

import yaml

from armkit.helpers.errors import ArmkitError


def read_config_file(path: Path) -> dict[str, Any]:
    """The file's settings by dotted key, each as text or a list of texts.

    YAML's own typing would read `4e4` as text and `010` as eight, so the type of the setting decides instead.
    """
    path = path.expanduser()
    if path.is_dir():
        path /= "config.yaml"
    text = _read_text(path)
    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ArmkitError(f"{path}{line} is not valid YAML: {error.problem}.{_hint(error, text)}") from error
    except yaml.YAMLError as error:
        raise ArmkitError(f"{path} is not a YAML text file.") from error
    if root is None:
        raise ArmkitError(f"{path} holds no settings.")
    if not isinstance(root, yaml.MappingNode):
        raise ArmkitError(f"{path} must hold lines of the form 'key: value', with a space after the colon.")
    settings: dict[str, Any] = {}
    try:
        _collect(root, "", settings, path)
    except RecursionError as error:
        raise ArmkitError(f"{path} has an alias that contains itself.") from error
    return settings


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ArmkitError(f"Cannot read the config file {path}: {error.strerror}.") from error
    # Notepad's "Unicode" and PowerShell's `>` write UTF-16.
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ArmkitError(f"{path}, line {line} is not UTF-8 text. Save the file as UTF-8.") from error


def _hint(error: yaml.MarkedYAMLError, text: str) -> str:
    if "'\\t'" in str(error.problem):
        return " Use spaces, not tabs."
    if "escape" in str(error.problem):
        return " Put a path with backslashes in single quotes."
    if "\N{NO-BREAK SPACE}" in text:
        return " The file holds no-break spaces, as text pasted from a web page does: retype them."
    return ""


def _collect(mapping: yaml.MappingNode, prefix: str, settings: dict[str, Any], path: Path) -> None:
    for name, node in mapping.value:
        where = f"{path}, line {name.start_mark.line + 1}"
        if not isinstance(name, yaml.ScalarNode):
            raise ArmkitError(f"{where}: a key must be a plain name.")
        key = prefix + name.value
        if isinstance(node, yaml.MappingNode):
            _collect(node, f"{key}.", settings, path)
            continue
        # A heading whose lines are all commented out sets nothing.
        if key in ("method", "rlbench", "replay", "framework") and node.value == "":
            continue
        key = "method.name" if key == "method" else key
        if key in settings:
            raise ArmkitError(f"{where} sets {key} a second time. Keep one of the two.")
        settings[key] = _texts(node, f"{where}: {key}")


def _texts(node: yaml.Node, where: str) -> Any:
    if isinstance(node, yaml.MappingNode):
        raise ArmkitError(f"{where} must be a list of plain values.")
    if isinstance(node, yaml.SequenceNode):
        return [_texts(item, where) for item in node.value]
    return "null" if node.tag == "tag:yaml.org,2002:null" else node.value
