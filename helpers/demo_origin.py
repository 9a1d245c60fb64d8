"""The note in an episode's folder that says which simulator and scene it was recorded in."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from armkit.helpers.errors import ArmkitError
from armkit.helpers.limited_read import read_limited

ORIGIN_FILE = "armkit.json"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class DemoOrigin:
    simulator: str
    task: str
    task_version: int
    seed: int
    """Resetting the simulator with this seed gives the demo's scene."""


def encode_origin(origin: DemoOrigin) -> bytes:
    document = {"format_version": _FORMAT_VERSION, **asdict(origin)}
    return json.dumps(document, indent=2, default=int).encode() + b"\n"


def read_origin(episode_dir: Path) -> DemoOrigin | None:
    """None for an episode that armkit did not record."""
    path = episode_dir / ORIGIN_FILE
    if not path.exists():
        return None
    damaged = ArmkitError(f"{path} is damaged. Copy or record the episode again.")
    try:
        document = json.loads(read_limited(path, 2**20))
        version = document["format_version"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise damaged from None
    if version != _FORMAT_VERSION:
        raise ArmkitError(f"{path} has format version {version}, not {_FORMAT_VERSION}. Upgrade armkit.")
    if any(type(document.get(field.name)) is not field.type for field in fields(DemoOrigin)):
        raise damaged
    return DemoOrigin(**{field.name: document[field.name] for field in fields(DemoOrigin)})
