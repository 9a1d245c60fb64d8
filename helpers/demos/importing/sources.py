"""Telling what kind of source a path is, by what it holds. A reader is imported only when it is needed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from armkit.helpers.demos.importing.bags.finding import find_bags
from armkit.helpers.demos.importing.flags import Flags
from armkit.helpers.demos.importing.folder import FolderSource, holds_recordings
from armkit.helpers.demos.importing.recording import Source
from armkit.helpers.demos.layout import entries
from armkit.helpers.demos.lerobot_format import INFO_FILE
from armkit.helpers.errors import ArmkitError, listed, require_extra

_HDF5_START = b"\x89HDF\r\n\x1a\n"


def open_source(path: Path, flag_values: Mapping[str, Any]) -> Source:
    """`flag_values` has None for a flag that was not given."""
    if not path.exists():
        raise ArmkitError(f"{path} does not exist. Name the recordings' folder or file.")
    source = _open(path, flags := Flags(flag_values))
    flags.refuse_rest(source.kind)
    source.knows_gripper |= "gripper_range" in flags
    return source


def _open(path: Path, flags: Flags) -> Source:
    if holds_recordings(path):
        return FolderSource(path, flags)
    if (path / INFO_FILE).exists() or any(path.glob("data/chunk-*/*.parquet")):
        require_extra("lerobot", "pyarrow", "Reading a LeRobot data set")
        from armkit.helpers.demos.importing.lerobot.source import LeRobotSource

        return LeRobotSource(path, flags)
    if bags := find_bags(path):
        require_extra("ros", "rosbags", "Reading ROS bags")
        from armkit.helpers.demos.importing.bags.source import BagSource

        return BagSource(path, bags, flags)
    sets = [each for each in entries(path) if (each / INFO_FILE).is_file()]
    files = [each for each in entries(path) or [path] if _is_hdf5(each)]
    if sets or len(files) > 1:
        raise ArmkitError(
            f"{path} holds {listed([each.name for each in sets + files], 10)}. Name one to import."
        )
    if files:
        require_extra("robomimic", "h5py", "Reading a robomimic file")
        from armkit.helpers.demos.importing.robomimic import RobomimicSource

        return RobomimicSource(files[0], flags)
    return FolderSource(path, flags)


def _is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in (".h5", ".hdf5") or file.read(len(_HDF5_START)) == _HDF5_START
