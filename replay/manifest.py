"""`replay.json`: which bytes of which segment files make up the buffer, and each pinned state of it."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from armkit.helpers.atomic import write_atomically
from armkit.helpers.errors import ArmkitError
from armkit.replay.packing import Packer

FORMAT_VERSION = 1
MANIFEST_NAME = "replay.json"
SEGMENT_PATTERNS = ("demo-*.segment", "practice-*.segment")


@dataclass(frozen=True, kw_only=True)
class Segment:
    name: str
    size: int
    """Bytes of whole records."""
    end: int
    """The serial number after its last row."""
    growing: bool
    """More records may follow `size`."""

    @property
    def demo(self) -> bool:
        return self.name.startswith("demo")


@dataclass(frozen=True, kw_only=True)
class Manifest:
    segments: tuple[Segment, ...] = ()
    pins: dict[str, tuple[Segment, ...]] = field(default_factory=dict)
    segments_made: int = 0


def segment_files(directory: Path) -> list[Path]:
    return [path for pattern in SEGMENT_PATTERNS for path in directory.glob(pattern)]


def damaged(path: Path, problem: str) -> ArmkitError:
    return ArmkitError(
        f"The replay is damaged: {path} {problem}. "
        f"Put back a copy of it, or delete {path.parent} to start afresh."
    )


def write_manifest(directory: Path, manifest: Manifest, packer: Packer) -> None:
    document = {"format_version": FORMAT_VERSION, "layout": _describe(packer), **asdict(manifest)}
    text = json.dumps(document | {"checksum": _checksum(document)}, indent=1)
    write_atomically(directory / MANIFEST_NAME, text.encode())


def read_manifest(directory: Path, packer: Packer) -> Manifest | None:
    """None if the folder holds no replay yet."""
    path = directory / MANIFEST_NAME
    if not path.exists():
        if segment_files(directory):
            raise damaged(path, "is missing")
        return None
    try:
        document = json.loads(path.read_bytes())
        version = document["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, "cannot be read") from error
    if version != FORMAT_VERSION:
        raise ArmkitError(
            f"{path} has format version {version}, and this armkit reads {FORMAT_VERSION}. "
            "Use the armkit that wrote it, or another folder."
        )
    if document.pop("checksum", None) != _checksum(document):
        raise damaged(path, "fails its checksum")
    if document["layout"] != _describe(packer):
        stored, wanted = ({*d["row"], *d["frame"]} for d in (document["layout"], _describe(packer)))
        raise ArmkitError(
            f"The replay in {directory} holds other elements, or in another order (stored: "
            f"{'; '.join(sorted(stored - wanted)) or 'the same'}; wanted: "
            f"{'; '.join(sorted(wanted - stored)) or 'the same'}). Use the same settings, or another folder."
        )
    return Manifest(
        segments=tuple(Segment(**entry) for entry in document["segments"]),
        pins={key: tuple(Segment(**entry) for entry in pin) for key, pin in document["pins"].items()},
        segments_made=document["segments_made"],
    )


def _describe(packer: Packer) -> dict[str, list[str]]:
    return {
        part: [f"{name} {dtype[name].base.str} {list(dtype[name].shape)}" for name in dtype.names or ()]
        for part, dtype in {"row": packer.row_type, "frame": packer.frame_type}.items()
    }


def _checksum(document: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(document, sort_keys=True).encode())
