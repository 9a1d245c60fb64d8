"""Every document that armkit stores, with its version and the steps that lift an older one to it.

To change a document, raise the `version` of its `Format` here, and add a step for the version that was last
released. Readers then see only the present form. Add a file of the new version to `tests/release/stored`.
"""

import functools
import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from armkit.helpers.bounded_yaml import load_yaml
from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.files import write_atomically
from armkit.helpers.settings import flatten, nest

Document = dict[str, Any]

VERSION_KEY = "format_version"
CHECKSUMS_KEY = "checksums"


@dataclass(frozen=True, kw_only=True)
class Format:
    file: str
    """The document's name in its folder: JSON, or YAML if it ends so."""
    version: int = 1
    steps: Mapping[int, Callable[[Document], Document]] = field(default_factory=dict)
    """For each older version that a release wrote, oldest first: what lifts it to the next such version."""
    version_optional: bool = False
    """Whether a file that names no version is version 1."""
    has_checksums: bool = False
    """Whether it holds the CRC-32 of its own content, and of each file that was written with it."""
    fix: str = "Restore it from a copy."

    def stamp(self, content: Document) -> Document:
        return {VERSION_KEY: self.version, **content}

    def lift(self, document: Any, path: Path) -> Document:
        """The content of a document of this version or any released one, in the present form."""
        if not isinstance(document, dict):
            raise self.damaged(path, "it holds no keys")
        content = dict(document)
        stamp = str(content.pop(VERSION_KEY, 1 if self.version_optional else None))
        if not stamp.isdecimal() or (version := int(stamp)) < 1:
            raise self.damaged(path, f"it has no valid {VERSION_KEY}")
        found = f"{path} has format version {version}"
        if version > self.version:
            raise ArmkitError(
                f"{found}, and this armkit reads up to {self.version}. "
                "Upgrade armkit, or use the one that wrote it."
            )
        if version not in (*self.steps, self.version):
            raise ArmkitError(f"{found}, which was never released. Use the checkout of armkit that wrote it.")
        try:
            for older, step in self.steps.items():
                if older >= version:
                    content = step(content)
        except (LookupError, TypeError, AttributeError) as error:
            raise self.damaged(path, repr(error)) from error
        return content

    def write(self, folder: Path, content: Document, files: Mapping[str, bytes] | None = None) -> None:
        """Write the document, and `files` in the same folder under their names."""
        document, files = self.stamp(content), files or {}
        for name, data in files.items():
            write_atomically(folder / name, data)
        if self.has_checksums:
            of_files = {name: zlib.crc32(data) for name, data in files.items()}
            document[CHECKSUMS_KEY] = {self.file: json_checksum(document), **of_files}
        if self.file.endswith(".yaml"):
            text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
        else:
            text = json.dumps(document, indent=2) + "\n"
        write_atomically(folder / self.file, text.encode())

    def read(self, folder: Path, read_bytes: Callable[[Path], bytes] = Path.read_bytes) -> Document:
        return self._read(folder, read_bytes)[0]

    def read_file(self, folder: Path, name: str) -> bytes:
        """One of the files that were written with it."""
        checksums = self._read(folder, Path.read_bytes)[1]
        data = self._bytes(folder / name, Path.read_bytes)
        self._verify(folder / name, zlib.crc32(data), checksums)
        return data

    def exists_in(self, folder: Path) -> bool:
        return (folder / self.file).exists()

    def damaged(self, path: Path, cause: str) -> DamagedError:
        return DamagedError(f"{path} is damaged ({cause}).", self.fix)

    def _read(self, folder: Path, read_bytes: Callable[[Path], bytes]) -> tuple[Document, Document]:
        path = folder / self.file
        try:
            document = (load_yaml if path.suffix == ".yaml" else json.loads)(self._bytes(path, read_bytes))
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            cause = getattr(error, "problem", None) or str(error).splitlines()[0]
            raise self.damaged(path, cause) from error
        checksums = document.pop(CHECKSUMS_KEY, {}) if isinstance(document, dict) else {}
        content = self.lift(document, path)
        if not isinstance(checksums, dict):
            raise self.damaged(path, f"it has no valid {CHECKSUMS_KEY}")
        if checksums and self.has_checksums:
            self._verify(path, json_checksum(document), checksums)
        return content, checksums

    def _bytes(self, path: Path, read_bytes: Callable[[Path], bytes]) -> bytes:
        try:
            return read_bytes(path)
        except PermissionError as error:
            raise ArmkitError(f"Cannot read {path}: {error.strerror}. Ask its owner for access.") from error
        except OSError as error:
            raise DamagedError(f"Cannot read {path}: {error.strerror}.", self.fix) from error

    def _verify(self, path: Path, checksum: int, checksums: Document) -> None:
        if checksums.get(path.name, checksum) != checksum:
            raise DamagedError(
                f"{path} is damaged (it fails its checksum).",
                f'{self.fix} If you changed it on purpose, delete "{CHECKSUMS_KEY}" from {self.file}.',
            )


def json_checksum(document: Document) -> int:
    """A CRC-32 that does not depend on line ends, indentation or the order of keys."""
    return zlib.crc32(json.dumps(document, sort_keys=True).encode())


@functools.cache
def _earlier_settings() -> dict[int, list[Document]]:
    return yaml.safe_load((resources.files("armkit.helpers") / "earlier_settings.yaml").read_bytes())


def fill_settings(document: Document, release: int) -> Document:
    """Add what a release's config or policy.json lacks. A release is named by its config's version."""
    # Only these are flattened: elsewhere a key may be a sentence with dots in it.
    sections = [name for name in ("method", "rlbench", "replay", "framework") if name in document]
    settings = flatten({name: document[name] for name in sections})
    if "method.name" not in settings or "recipe" not in document:
        return document  # Edited by hand, since every run saves both.
    method = str(settings["method.name"]).upper()
    for entry in _earlier_settings()[release]:
        if method in entry.get("methods", [method]):
            for key, value in flatten(entry["settings"]).items():
                if key.partition(".")[0] in sections:
                    settings.setdefault(key, value)
    return document | nest(settings)


def _lift_first_policy(document: Document) -> Document:
    """Version 1 assumed a Panda's gripper, and stored no goals and nothing about its demos."""
    # Nobody turned the checks off, since they did not exist yet. So `policy.act` runs them.
    document["rlbench"].setdefault("check_calibration", True)
    document["spec"]["observation"] |= {"finger_range": None, "open_above": None, "goal_size": 0}
    document["spec"] |= {"start_pose": None, "grasp_fingers": None, "follows_path": False}
    return fill_settings(document, 1) | {"goals": None, "demos": []}


def _lift_second_policy(document: Document) -> Document:
    spec = document["spec"] | {
        "observation": document["spec"]["observation"] | {"memory_size": 0, "choice_size": 0}
    }
    return fill_settings(document, 10) | {
        "spec": spec | {"table_height": None, "on_robot": False},
        "scene": None,
    }


RUN_CONFIG = Format(
    file="config.yaml",
    version=11,
    steps={release: functools.partial(fill_settings, release=release) for release in (1, 10)},
    version_optional=True,
)
RUN_INFO = Format(
    file="run.json", version=2, steps={1: lambda run: run | {"provenance": None}}, fix="Restore or remove it."
)
# Version 1 lacks only the checksums. Like any document without them, it is read unchecked.
VALIDATION_SCORES = Format(
    file="selection.json", version=2, steps={1: dict}, has_checksums=True, fix="Restore or remove it."
)
RESULT = Format(file="result.json", version_optional=True, fix="Restore or remove it.")
POLICY_METADATA = Format(
    file="policy.json",
    version=8,
    steps={1: _lift_first_policy, 7: _lift_second_policy},
    has_checksums=True,
    fix="Restore it from a copy, or use another checkpoint.",
)
PROGRESS = Format(
    file="progress.json",
    version=4,
    steps={1: lambda progress: progress | {"variants": {}, "control_steps": 0}},
    has_checksums=True,
)
REPLAY_MANIFEST = Format(
    file="replay.json", fix="Put back a copy of it, or delete its folder to start afresh."
)
DEMO_ORIGIN = Format(file="armkit.json", fix="Copy or record the episode again.")
