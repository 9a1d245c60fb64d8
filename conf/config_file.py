"""A user's YAML file, or the `config.yaml` of an earlier run."""

import re
from pathlib import Path
from typing import Any

import yaml

from armkit.conf.nesting import check_nesting
from armkit.helpers.bounded_yaml import MAX_YAML_BYTES, YamlLimitError, compose_yaml
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RUN_CONFIG, VERSION_KEY
from armkit.helpers.settings import flatten, nest
from armkit.runners.train.run_folder import is_run


def read_config_file(path: Path) -> dict[str, Any]:
    """The file's settings by dotted key, each as text or a list of texts.

    YAML's own typing would read `4e4` as text and `010` as eight, so the type of the setting decides instead.
    A config that a run saved is upgraded to the present version; a hand-written one is taken as it is.
    """
    path = _file(path)
    root = _parse(path)
    if root is None:
        raise ArmkitError(f"{path} holds no settings.")
    if not isinstance(root, yaml.MappingNode):
        raise ArmkitError(f"{path} must hold lines of the form 'key: value', with a space after the colon.")
    settings: dict[str, Any] = {}
    _collect(root, "", settings, path)
    check_nesting(settings, f"{path}: ")
    saved_run = run_of(path)
    if VERSION_KEY not in settings and not saved_run:
        return settings
    try:
        lifted = flatten(RUN_CONFIG.lift(nest(settings), path))
    except (TypeError, AttributeError) as error:
        raise RUN_CONFIG.damaged(path, "a key is both a setting and a group") from error
    # A file that is cut short is still valid YAML.
    if VERSION_KEY in settings and saved_run and "framework.max_minutes" not in lifted:
        raise RUN_CONFIG.damaged(path, "its last settings are missing")
    # `${...}` could spell a file's name too. A task's own name may have a colon.
    for key, code in (("rlbench.backend", r"\.py|\$\{|:"), ("rlbench.task", r"\.py|\$\{")):
        if re.search(code, str(lifted.get(key)), re.IGNORECASE):
            raise ArmkitError(
                f"{path} is a run's saved config, which never runs code, and it has {key}: {lifted[key]}. "
                "Put the name that the run saved back, and name the code on the command line."
            )
    return lifted


def run_of(path: Path) -> Path | None:
    """The run folder whose saved config this is, if it is one."""
    file = _file(path)
    if file.is_symlink():
        file = file.resolve()
    return file.parent if file.name == RUN_CONFIG.file and is_run(file.parent) else None


def _file(path: Path) -> Path:
    path = path.expanduser()
    return path / RUN_CONFIG.file if path.is_dir() else path


def _parse(path: Path) -> yaml.Node | None:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise ArmkitError(f"Cannot read the config file {path}: {error.strerror}.") from error
    try:
        return compose_yaml(data)
    except YamlLimitError as error:
        raise ArmkitError(f"Cannot use {path}: {error}. Write the settings out plainly.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ArmkitError(f"{path}{line} is not valid YAML: {error.problem}.{_hint(error)}") from error
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":
            raise ArmkitError(
                f"{path} holds the control character U+{error.character:04X}. Save it as plain UTF-8 text."
            ) from error
        number = data.count(b"\n", 0, error.position) + 1
        raise ArmkitError(f"{path}, line {number} is not UTF-8 text. Save the file as UTF-8.") from error


def _hint(error: yaml.MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return " Use spaces, not tabs."
    if "escape" in str(error.problem):
        return " Put a path with backslashes in single quotes."
    if "\N{NO-BREAK SPACE}" in str(error.problem_mark and error.problem_mark.buffer):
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
