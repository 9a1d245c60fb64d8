"""The cameras of a recording, from the calibration file that all recordings share and from its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.images import ByCamera, checked_depth_scale, scales_by_camera
from armkit.helpers.demos.importing.documents import Keys, is_note, load_document
from armkit.helpers.demos.importing.extrinsics import (
    EXTRINSICS_KEYS,
    CalibrationFormat,
    Extrinsics,
    converted,
)
from armkit.helpers.demos.importing.flags import Flags
from armkit.helpers.demos.importing.intrinsics import FOCAL_KEYS, INTRINSICS_KEYS, Intrinsics, read_intrinsics
from armkit.helpers.demos.importing.recording import CameraTrack
from armkit.helpers.errors import ArmkitError, prefixed, unknown_choice
from armkit.helpers.settings import read_value

UNNAMED = "front"
"""The name of a camera that has none, which is the one that training uses by default."""
CALIBRATION_FILES = ("calibration.json", "calibration.yaml", "calibration.yml")
_FORM = '{"front": {"intrinsics": [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], "extrinsics": a 4x4 matrix}}'
_PARTS = {"intrinsics": INTRINSICS_KEYS, "extrinsics": EXTRINSICS_KEYS}
_KEYS = (*INTRINSICS_KEYS, *EXTRINSICS_KEYS)


class CameraImages(NamedTuple):
    """A camera, and the topics or features that hold its images."""

    name: str
    colour: str
    depth: str

    def describe(self) -> str:
        return f"Camera {self.name}: {self.colour} and {self.depth} (--camera)"


@dataclass(frozen=True, eq=False)
class Calibration:
    """What calibration files say of one camera. A part is None only where the source may have it instead."""

    name: str
    intrinsics: Intrinsics | None = None
    extrinsics: Extrinsics | None = None
    files: tuple[Path, ...] = ()
    """The files that it was read from."""
    conventions: CalibrationFormat = field(default_factory=CalibrationFormat)
    """Of the source's own extrinsics, where no file gives any."""

    def describe(self) -> list[str]:
        lines = []
        if self.extrinsics:
            line = (
                "Extrinsics of {}: {} (--extrinsics), in {} (--extrinsics-unit), with {} axes (--camera-axes)"
            )
            lines.append(line.format(self.name, *self.extrinsics.conventions.values()))
            if self.extrinsics.on_gripper:
                lines.append(f"Camera {self.name} moves with the gripper")
        return lines

    def track(
        self,
        gripper_poses: FloatArray,
        depth_scale: float | None,
        own_intrinsics: Callable[[], Intrinsics | None] = lambda: None,
        own_extrinsics: Callable[[], FloatArray | None] = lambda: None,
    ) -> CameraTrack:
        """The camera in an episode. The source's own calibration is read where the files have none."""
        intrinsics = self.intrinsics or own_intrinsics()
        to_world = self.extrinsics.in_world(gripper_poses) if self.extrinsics else own_extrinsics()
        if intrinsics is None or to_world is None:
            parts = (("intrinsics", intrinsics), ("extrinsics", to_world))
            raise no_calibration(self.name, " or ".join(part for part, value in parts if value is None))
        if not self.extrinsics:
            to_world = converted(to_world, self.conventions.flags)
        return CameraTrack(
            name=self.name,
            intrinsics=intrinsics,
            extrinsics=to_world @ intrinsics.offset,
            depth_scale=depth_scale,
        )


def no_calibration(camera: str, parts: str) -> ArmkitError:
    return ArmkitError(
        f"camera {camera} has no {parts}, and armkit needs its calibration to place depth in the world. "
        f"Record it with the data, or give --calibration a file such as {_FORM.replace('front', camera)}."
    )


def read_cameras(
    episode: Path, files: Sequence[Path], conventions: CalibrationFormat, *, whole: bool = True
) -> list[Calibration]:
    """`files` are the shared calibration file and then the recording's own. Either may be absent."""
    entries: dict[str, Keys] = {}
    sources: dict[str, list[Path]] = {}
    for file in files:
        unnamed = next(iter(entries)) if len(entries) == 1 else UNNAMED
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
            lacking = _lacking(entry)
            for part in lacking:
                if whole or len(lacking) == len(_PARTS) or entry.keys() & _PARTS[part]:
                    raise ArmkitError(f"it has no {part}, only {', '.join(entry)}. Write {_FORM}.")
            named = [value for value in entry.values() if isinstance(value, Path)]
            for path in named:
                if not path.is_file():
                    raise ArmkitError(f"it names {path}, which is missing.")
            intrinsics = None if "intrinsics" in lacking else read_intrinsics(name, entry)
            extrinsics = None if "extrinsics" in lacking else conventions.read(entry)
            cameras.append(Calibration(name, intrinsics, extrinsics, files=(*sources[name], *named)))
    return cameras


def refuse_unused_conventions(cameras: Sequence[Calibration], conventions: CalibrationFormat) -> None:
    used = [camera.extrinsics.conventions if camera.extrinsics else conventions.flags for camera in cameras]
    for flag, value in conventions.flags.items():
        if all(each[flag] != value for each in used):
            raise ArmkitError(
                f"{flag} {value} would not be used, since the hand-eye file says otherwise: {used[0][flag]}. "
                "Remove the flag."
            )


def named_cameras(flags: Flags) -> list[CameraImages]:
    cameras = [CameraImages(*each) for each in flags.take("camera") or ()]
    if len({camera.name for camera in cameras}) < len(cameras):
        raise ArmkitError("--camera gives one name twice. Give each camera its own.")
    return cameras


def named_calibration(flags: Flags) -> Path | None:
    if (file := flags.take("calibration")) and not file.is_file():
        raise ArmkitError(f"{file} is missing. Name the calibration's file with --calibration.")
    return file


def given_cameras(flags: Flags, cameras: Sequence[str], beside: Path | None = None) -> dict[str, Calibration]:
    """What `--calibration`, or else the file `beside`, overrides of a source's own calibration."""
    conventions, file = flags.group(CalibrationFormat), named_calibration(flags) or beside
    given = read_cameras(file.parent, [file], conventions, whole=False) if file else []
    if len(cameras) == 1 and [camera.name for camera in given] == [UNNAMED]:
        given = [replace(given[0], name=cameras[0])]
    for camera in given:
        if camera.name not in cameras:
            raise ArmkitError(f"{file}: {unknown_choice('camera with depth', camera.name, cameras)}")
    by_name = {name: Calibration(name) for name in cameras} | {camera.name: camera for camera in given}
    refuse_unused_conventions(list(by_name.values()), conventions)
    return {name: replace(camera, conventions=conventions) for name, camera in by_name.items()}


def depth_scales(flags: Flags, cameras: Sequence[str], default: str | None = None) -> dict[str, float]:
    """Counts in a metre by camera. Empty if there is neither the flag nor a default."""
    if (text := flags.take("depth_scale") or default) is None:
        return {}
    scale = checked_depth_scale(read_value("--depth-scale", text, float | ByCamera), "--depth-scale")
    scales = scales_by_camera(scale, cameras, "--depth-scale:")
    if lacking := [name for name in cameras if name not in scales]:
        raise ArmkitError(f"--depth-scale names some cameras, but not {lacking[0]}. Give each its own.")
    return scales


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


def _lacking(entry: Keys) -> list[str]:
    has = {"intrinsics": entry.keys() & {"intrinsics", *FOCAL_KEYS}, "extrinsics": "extrinsics" in entry}
    return [part for part in _PARTS if not has[part]]
