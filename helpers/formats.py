"""Every document that armkit stores, with its version and the steps that lift an older one to it.

To change a document, append a step to its `Format` here: that raises its version. Readers then see only the
present form. Add a file of the new version to `tests/release/stored`.
"""

import copy
import functools
import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    steps: tuple[Callable[[Document], Document], ...] = ()
    """The first returns a version 1 document as version 2, the second a version 2 as 3, and so on."""
    version_optional: bool = False
    """Whether a file that names no version is version 1."""
    has_checksums: bool = False
    """Whether it holds the CRC-32 of its own content, and of each file that was written with it."""
    fix: str = "Restore it from a copy."

    def stamp(self, content: Document) -> Document:
        return {VERSION_KEY: len(self.steps) + 1, **content}

    def lift(self, document: Any, path: Path) -> Document:
        """The content of a document of any version up to the present one, in the present form."""
        if not isinstance(document, dict):
            raise self.damaged(path, "it holds no keys")
        content, present = dict(document), len(self.steps) + 1
        version = str(content.pop(VERSION_KEY, 1 if self.version_optional else None))
        if not version.isdecimal() or int(version) < 1:
            raise self.damaged(path, f"it has no valid {VERSION_KEY}")
        if int(version) > present:
            raise ArmkitError(
                f"{path} has format version {version}, and this armkit reads up to {present}. "
                "Upgrade armkit, or use the one that wrote it."
            )
        try:
            for step in self.steps[int(version) - 1 :]:
                content = step(content)
        except (LookupError, TypeError, AttributeError) as error:
            raise self.damaged(path, repr(error)) from error
        return content

    def write(self, folder: Path, content: Document, files: Mapping[str, bytes] | None = None) -> None:
        """With `files`, by name, beside it."""
        document, files = self.stamp(content), files or {}
        for name, data in files.items():
            write_atomically(folder / name, data)
        if self.has_checksums:
            checked = {self.file: _canonical(document), **files}
            document[CHECKSUMS_KEY] = {name: zlib.crc32(data) for name, data in checked.items()}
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
        self._verify(folder / name, data, checksums)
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
            self._verify(path, _canonical(document), checksums)
        return content, checksums

    def _bytes(self, path: Path, read_bytes: Callable[[Path], bytes]) -> bytes:
        try:
            return read_bytes(path)
        except PermissionError as error:
            raise ArmkitError(f"Cannot read {path}: {error.strerror}. Ask its owner for access.") from error
        except OSError as error:
            raise DamagedError(f"Cannot read {path}: {error.strerror}.", self.fix) from error

    def _verify(self, path: Path, data: bytes, checksums: Document) -> None:
        if path.name in checksums and checksums[path.name] != zlib.crc32(data):
            raise DamagedError(
                f"{path} is damaged (it fails its checksum).",
                f'{self.fix} If you changed it on purpose, delete "{CHECKSUMS_KEY}" from {self.file}.',
            )


def _canonical(document: Document) -> bytes:
    """The same for any line ends, indentation and order of keys."""
    return json.dumps(document, sort_keys=True).encode()


@functools.cache
def earlier_settings(method: str, recipe: str) -> dict[str, Any]:
    """By dotted key, what each setting was in a version 1 run unless its command said otherwise."""
    settings: dict[str, Any] = {}
    for entry in yaml.safe_load((resources.files("armkit.helpers") / "earlier_settings.yaml").read_bytes()):
        if method in entry.get("methods", [method]) and recipe == entry.get("recipe", recipe):
            settings |= flatten(entry["settings"])
    return settings


def fill_settings(document: Document) -> Document:
    """Give each setting that a config or policy.json lacks the value that meant the earlier behaviour."""
    # Only these are taken apart: elsewhere a key may be a sentence with dots in it.
    sections = [name for name in ("method", "rlbench", "replay", "framework") if name in document]
    saved = flatten({name: document[name] for name in sections})
    if "method.name" not in saved or "recipe" not in document:
        return document  # Edited by hand, since every run saves both.
    earlier = earlier_settings(str(saved["method.name"]).upper(), str(document["recipe"]).lower())
    lacking = {key: earlier[key] for key in earlier if key not in saved and key.partition(".")[0] in sections}
    return copy.deepcopy(document) | nest(saved | lacking)  # Later steps change it in place.


def lacks_checksums(document: Document) -> Document:
    """None can be made up, so it is read unchecked."""
    return document


def never_turned_checks_off(document: Document) -> Document:
    """Its demos were not checked, since nothing did that yet. It lacks checksums too."""
    document["rlbench"].setdefault("check_calibration", True)
    return document


def has_pandas_gripper(document: Document) -> Document:
    """It clips two fingers to a Panda's travel, and takes `gripper_open` as it comes."""
    document = fill_settings(document)
    document["spec"]["observation"] |= {"finger_range": None, "open_above": None}
    return document


def has_no_stand_ins(document: Document) -> Document:
    """It knows nothing of its demos' usual start or grasp."""
    document = fill_settings(document)
    document["spec"] |= {"start_pose": None, "grasp_fingers": None}
    return document


def has_no_goals(document: Document) -> Document:
    document = fill_settings(document)
    document["spec"]["observation"]["goal_size"] = 0
    return document | {"goals": None}


def follows_no_path(document: Document) -> Document:
    document = fill_settings(document)
    document["spec"]["follows_path"] = False
    return document


def forgets_its_demos(document: Document) -> Document:
    return fill_settings(document) | {"demos": []}


def knows_no_scene(document: Document) -> Document:
    return fill_settings(document) | {"scene": None}


def has_one_task(document: Document) -> Document:
    return document | {"variants": {}}


def has_no_control_steps(document: Document) -> Document:
    return document | {"control_steps": 0}


def has_no_provenance(document: Document) -> Document:
    return document | {"provenance": None}


RUN_CONFIG = Format(file="config.yaml", steps=(fill_settings,) * 10, version_optional=True)
RUN_INFO = Format(file="run.json", steps=(has_no_provenance,), fix="Restore or remove it.")
VALIDATION_SCORES = Format(
    file="selection.json", steps=(lacks_checksums,), has_checksums=True, fix="Restore or remove it."
)
RESULT = Format(file="result.json", version_optional=True, fix="Restore or remove it.")
POLICY_METADATA = Format(
    file="policy.json",
    steps=(
        never_turned_checks_off,
        has_pandas_gripper,
        has_no_stand_ins,
        has_no_goals,
        follows_no_path,
        forgets_its_demos,
        knows_no_scene,
    ),
    has_checksums=True,
    fix="Restore it from a copy, or use another checkpoint.",
)
PROGRESS = Format(
    file="progress.json", steps=(lacks_checksums, has_one_task, has_no_control_steps), has_checksums=True
)
REPLAY_MANIFEST = Format(
    file="replay.json", fix="Put back a copy of it, or delete its folder to start afresh."
)
DEMO_ORIGIN = Format(file="armkit.json", fix="Copy or record the episode again.")
