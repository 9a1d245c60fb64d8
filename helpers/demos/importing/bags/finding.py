"""Which files and folders are bags."""

import re
from pathlib import Path

from armkit.helpers.demos.layout import entries
from armkit.helpers.errors import ArmkitError

_ROS2_SUFFIXES = (".db3", ".mcap")
_METADATA = "metadata.yaml"


def find_bags(path: Path, levels: int = 2) -> list[Path]:
    """The bag at `path`, or those in it and in its folders."""
    if path.is_file():
        if path.name.endswith(".bag.active"):
            raise ArmkitError(f"{path} is cut off, since its recorder never closed it. {repair(path)}")
        if path.suffix in _ROS2_SUFFIXES and (path.parent / _METADATA).exists():
            return [path.parent]  # The file may be only a part of its bag.
        is_bag = path.suffix in (".bag", *_ROS2_SUFFIXES) and not path.name.endswith(".orig.bag")
        return [path] if is_bag else []
    parts = [file for file in entries(path) if set(file.suffixes) & set(_ROS2_SUFFIXES)]
    if (path / _METADATA).is_file() and (parts or b"rosbag2_bagfile" in _start_of(path / _METADATA)):
        return [path]
    if parts and all(re.fullmatch(rf"{re.escape(path.name)}_\d+\..*", file.name) for file in parts):
        raise ArmkitError(f"{path} has no {_METADATA}, as when its recorder is cut off. {repair(path)}")
    return [bag for entry in entries(path) for bag in find_bags(entry, levels - 1)] if levels else []


def _start_of(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(100)


def repair(bag: Path) -> str:
    if ".bag" in bag.suffixes:
        tool = "rosbag reindex"
    elif bag.suffix == ".mcap" or any(bag.glob("*.mcap")):
        tool = "mcap recover` and `ros2 bag reindex"
    else:
        tool = "ros2 bag reindex"
    return f"Copy it again, repair it with `{tool}`, or move it away."
