"""Versioned JSON files."""

import json
from pathlib import Path
from typing import Any

from armkit.helpers.atomic import write_atomically
from armkit.helpers.errors import ArmkitError

FORMAT_VERSION = 1

Document = dict[str, Any]


def write_document(path: Path, content: Document) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2)
    write_atomically(path, f"{text}\n".encode())


def read_document(path: Path) -> Document:
    """The file's content, without its format version."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ArmkitError(f"Cannot read {path}: {error}. Restore it from a copy.") from error
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if version != FORMAT_VERSION:
        raise ArmkitError(
            f"{path} has format version {version}, and this armkit reads {FORMAT_VERSION}. "
            "Use the armkit that wrote it."
        )
    return content
