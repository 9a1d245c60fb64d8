"""The cameras of a recording, from the calibration file that all recordings share and from its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from armkit.helpers.camera import Camera, FloatArray
from armkit.helpers.demos.importing.documents import Keys, is_note, load_document
from armkit.helpers.demos.importing.extrinsics import EXTRINSICS_KEYS, CalibrationFormat, Extrinsics
from armkit.helpers.demos.importing.intrinsics import FOCAL_KEYS, INTRINSICS_KEYS, Intrinsics, read_intrinsics
from armkit.helpers.errors import ArmkitError, prefixed
from armkit.helpers.rotations import pose_matrix

CALIBRATION_FILES = ("calibration.json", "calibration.yaml", "calibration.yml")
_FORM = '{"front": {"intrinsics": [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], "extrinsics": a 4x4 matrix}}'
_KEYS = (*INTRINSICS_KEYS, *EXTRINSICS_KEYS)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The calibration of one camera in one recording."""

    name: str
    intrinsics: Intrinsics
    extrinsics: Extrinsics
    files: tuple[Path, ...]
    """The files that it was read from."""

    def camera(self, gripper_pose: FloatArray) -> Camera:
        carrier = pose_matrix(gripper_pose) if self.extrinsics.on_gripper else np.eye(4)
        return Camera(self.intrinsics.matrix, carrier @ self.extrinsics.pose @ self.intrinsics.offset)

    def describe(self) -> list[str]:
        line = "Extrinsics of {}: {} (--extrinsics), in {} (--extrinsics-unit), with {} axes (--camera-axes)"
        lines = [line.format(self.name, *self.extrinsics.conventions.values())]
        if self.extrinsics.on_gripper:
            lines.append(f"Camera {self.name} moves with the gripper")
        if self.intrinsics.lens:
            lines.append(f"Lens distortion is undone for {self.name}")
        return lines

    def check_size(self, image: Path, width: int, height: int) -> None:
        (_, _, cx), (_, _, cy), _ = self.intrinsics.matrix
        size = self.intrinsics.size
        # No real principal point is this far off centre, but one for twice or half the image size is.
        fits = abs(cx / width - 0.5) < 0.24 and abs(cy / height - 0.5) < 0.24
        if size is None and not fits:
            raise ArmkitError(
                f"{image} is {width}x{height}, and the principal point of camera {self.name} is at ({cx:g}, "
                f"{cy:g}), as if for another size. Give intrinsics for these images, or if they are, add "
                "their width and height to the calibration."
            )
        if size is not None and size != (width, height):
            raise ArmkitError(
                f"{image} is {width}x{height}, and camera {self.name} was calibrated at {size[0]}x{size[1]}. "
                "Give intrinsics for these images."
            )


def read_cameras(episode: Path, files: Sequence[Path], conventions: CalibrationFormat) -> list[Calibration]:
    """`files` are the shared calibration file and then the recording's own. Either may be absent."""
    entries: dict[str, Keys] = {}
    sources: dict[str, list[Path]] = {}
    for file in files:
        unnamed = next(iter(entries)) if len(entries) == 1 else "front"
        for name, written in _entries(file, unnamed).items():
            with prefixed(f"{file}, camera {name}"):
                entry = _with_paths(Keys.of(written), episode, file)
                entry.refuse_unknown(_KEYS)
            if name in entries and _lacking(entry):
                entries[name] |= entry
                sources[name].append(file)
            else:
                entries[name], sources[name] = entry, [file]
    cameras = []
    for name, entry in entries.items():
        with prefixed(f"{sources[name][-1]}, camera {name}"):
            if key := _lacking(entry):
                raise ArmkitError(f"it has no {key}, only {', '.join(entry)}. Write {_FORM}.")
            named = [value for value in entry.values() if isinstance(value, Path)]
            for path in named:
                if not path.is_file():
                    raise ArmkitError(f"it names {path}, which is missing.")
            intrinsics, extrinsics = read_intrinsics(name, entry), conventions.read(entry)
            cameras.append(Calibration(name, intrinsics, extrinsics, files=(*sources[name], *named)))
    return cameras


def _entries(file: Path, unnamed: str) -> dict[str, dict[str, Any]]:
    """A file's keys by camera. A file that names no camera describes the one called `unnamed`."""
    document = load_document(file)
    if {key.strip().lower() for key in document} & {"intrinsics", "extrinsics", *FOCAL_KEYS}:
        return {unnamed: document}
    cameras = {
        name: entry for name, entry in document.items() if isinstance(entry, dict) and not is_note(name)
    }
    if not cameras:
        raise ArmkitError(f"{file} describes no camera. Write {_FORM}.")
    if stray := [key for key in document if key not in cameras and not is_note(key)]:
        raise ArmkitError(
            f"{file}: {', '.join(stray)} would not be used, being outside every camera. Move it into one, or "
            "start a note's name with an underscore."
        )
    return cameras


def _with_paths(entry: Keys, episode: Path, file: Path) -> Keys:
    """Turn file names into paths: in the recording's folder if the file is there, or else beside `file`."""
    for key in ("intrinsics", "extrinsics"):
        if isinstance(entry.get(key), str):
            name = entry[key].replace("\\", "/")
            is_own = ".." not in name and (episode / name).is_file()
            entry[key] = (episode if is_own else file.parent) / name
    return entry


def _lacking(entry: Keys) -> str | None:
    if not entry.keys() & {"intrinsics", *FOCAL_KEYS}:
        return "intrinsics"
    return None if "extrinsics" in entry else "extrinsics"
