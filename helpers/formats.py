"""Every document that armkit stores, with its version and the steps that lift an older one to it.

To change a document, append a step to its `Format` here: that raises its version. Readers then see only the
present form. Add a file of the new version to `tests/release/stored`.
"""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically
from armkit.helpers.settings import flatten, nest

Document = dict[str, Any]

VERSION_KEY = "format_version"


@dataclass(frozen=True, kw_only=True)
class Format:
    file: str
    """The document's name in its folder: JSON, or YAML if it ends so."""
    steps: tuple[Callable[[Document], Document], ...] = ()
    """The first returns a version 1 document as version 2, the second a version 2 as 3, and so on."""
    version_optional: bool = False
    """Whether a file that names no version is version 1."""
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

    def write(self, folder: Path, content: Document) -> None:
        if self.file.endswith(".yaml"):
            text = yaml.safe_dump(self.stamp(content), sort_keys=False, allow_unicode=True)
        else:
            text = json.dumps(self.stamp(content), indent=2) + "\n"
        write_atomically(folder / self.file, text.encode())

    def read(self, folder: Path, read_bytes: Callable[[Path], bytes] = Path.read_bytes) -> Document:
        path = folder / self.file
        try:
            document = (yaml.safe_load if path.suffix == ".yaml" else json.loads)(read_bytes(path))
        except OSError as error:
            raise ArmkitError(f"Cannot read {path}: {error.strerror}. {self.fix}") from error
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            cause = getattr(error, "problem", None) or str(error).splitlines()[0]
            raise self.damaged(path, cause) from error
        return self.lift(document, path)

    def exists_in(self, folder: Path) -> bool:
        return (folder / self.file).exists()

    def damaged(self, path: Path, cause: str) -> ArmkitError:
        return ArmkitError(f"{path} is damaged ({cause}). {self.fix}")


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
    saved = flatten(document)
    if not {"method.name", "recipe"} <= saved.keys():
        return document  # Edited by hand, since every run saves both.
    earlier = earlier_settings(str(saved["method.name"]).upper(), str(saved["recipe"]).lower())
    lacking = (key for key in earlier if key not in saved and key.partition(".")[0] in document)
    return nest(saved | {key: earlier[key] for key in lacking})


RUN_CONFIG = Format(file="config.yaml", steps=(fill_settings,), version_optional=True)
RUN_INFO = Format(file="run.json")
VALIDATION_SCORES = Format(file="selection.json")
RESULT = Format(file="result.json", version_optional=True, fix="Restore or remove it.")
POLICY_METADATA = Format(file="policy.json")
PROGRESS = Format(file="progress.json")
REPLAY_MANIFEST = Format(
    file="replay.json", fix="Put back a copy of it, or delete its folder to start afresh."
)
DEMO_ORIGIN = Format(file="armkit.json", fix="Copy or record the episode again.")
