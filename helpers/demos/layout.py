"""Where RLBench and its forks put episodes and frames, and the armkit.json that says where one is from.

An episode is `<task>/<variation>/episodes/episode<M>`, where the variation level is `variation<N>`,
`all_variations` or absent.
"""

import itertools
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import partial
from numbers import Integral
from pathlib import Path

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited
from armkit.helpers.formats import DEMO_ORIGIN, Document
from armkit.helpers.lens import Lens

TRAJECTORY_FILE = "low_dim_obs.pkl"
VARIATION_FILE = "variation_number.pkl"
DESCRIPTIONS_FILE = "variation_descriptions.pkl"

ELSEWHERE = "none"
"""`DemoOrigin.simulator` of a demo that a user wrote or imported, and the name of such demos' backend."""

_ARCHIVES = {".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar"}
_IMPORTABLE = {".bag", ".db3", ".h5", ".hdf5", ".mcap", ".parquet"}
_REPACKAGED = {".dat", ".npy", ".npz", ".replay", ".pkl", ".pt", ".pth", ".mdb", ".zarr", ".tfrecord"}
_MOST_FOLDERS_SEARCHED = 200
_NAME_ONE = "Name a data root, task, variation or episode"
_EPISODE = re.compile(r"episode_?\d+")
_VARIATION = re.compile(r"variation(\d+)|all_variations")


@dataclass(frozen=True)
class DemoOrigin:
    simulator: str
    task: str
    task_version: int
    seed: int
    """Resetting the simulator with this seed gives the demo's scene."""


def find_episodes(path: Path | str) -> list[Path]:
    """The episodes at or under a data root, task, variation or episode: each once, in numerical order."""
    # Not resolved: the names on the way to a link say which task and variation it belongs to.
    path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100
    try:
        if not path.is_dir():
            advice = _about_files([path]) if path.is_file() else ""
            raise ArmkitError(f"{path} is not a folder. {advice or _NAME_ONE + '.'}")
        if _is_episode(path):
            return [path]
        if not (found := _episodes_under(path)):
            raise ArmkitError(f"No demos in {path}. {_what_it_holds(path)}")
    except OSError as error:
        raise ArmkitError(f"{error.filename} cannot be read: {error.strerror}.") from None
    return _without_duplicates(found)


def check_episode(episode: Path) -> None:
    """Refuse a folder that is named like an episode but is a dangling link, or another tool's recording."""
    if episode.is_symlink() and not episode.exists():
        raise ArmkitError(f"{episode} links to {episode.readlink()}, which is gone. Fix or remove the link.")
    if not os.path.lexists(episode / TRAJECTORY_FILE) and os.access(episode, os.R_OK):
        ours = (VARIATION_FILE, DESCRIPTIONS_FILE)
        if about := _about_files([file for file in entries(episode) if file.name not in ours]):
            raise ArmkitError(f"{episode / TRAJECTORY_FILE} is missing. {about}")


def read_origin(episode: Path) -> DemoOrigin | None:
    """None for an episode that armkit did not record."""
    return read_metadata(episode)[0]


def read_metadata(episode: Path) -> tuple[DemoOrigin | None, dict[str, Lens]]:
    """Its origin, and the lenses of the cameras whose images were undistorted when it was imported."""
    if not DEMO_ORIGIN.exists_in(episode):
        return None, {}
    stored = _read_document(episode)
    for field in fields(DemoOrigin):
        if type(stored.get(field.name)) is not field.type:
            raise DEMO_ORIGIN.damaged(episode / DEMO_ORIGIN.file, f"it has no valid {field.name}")
    try:
        lenses = {camera: Lens(**lens) for camera, lens in stored.get("lenses", {}).items()}
    except (ArmkitError, AttributeError, TypeError, ValueError):
        raise DEMO_ORIGIN.damaged(episode / DEMO_ORIGIN.file, "it has no valid lenses") from None
    return DemoOrigin(**{field.name: stored[field.name] for field in fields(DemoOrigin)}), lenses


def write_lenses(episode: Path, lenses: Mapping[str, Lens]) -> None:
    if lenses:
        stored = {camera: asdict(lens) for camera, lens in lenses.items()}
        DEMO_ORIGIN.write(episode, _read_document(episode) | {"lenses": stored})


def _read_document(episode: Path) -> Document:
    return DEMO_ORIGIN.read(episode, partial(read_limited, max_bytes=2**20))


def task_folder(episode: Path) -> str | None:
    """The task's name by the folders above an episode; None if it lies outside the layout."""
    if episode.parent.name != "episodes":
        return None
    above = episode.parent.parent
    return above.parent.name if _VARIATION.fullmatch(above.name) else above.name


def variation_folder(episode: Path) -> int | None:
    match = _VARIATION.fullmatch(episode.parent.parent.name)
    return int(match[1]) if match and match[1] else None


def episodes_folder(root: Path, task: str, variation: int) -> Path:
    """Where new episodes go."""
    if not isinstance(task, str) or not re.fullmatch(r"[^./\0][^/\0]*", task) or _EPISODE.fullmatch(task):
        raise ArmkitError(f"The task needs a name that a folder can have, such as wipe_table, not {task!r}.")
    return root / task / f"variation{checked_variation(variation)}" / "episodes"


def checked_variation(variation: object) -> int:
    if not isinstance(variation, Integral) or variation < 0:
        raise ArmkitError(f"The variation must be a whole number from 0 up, not {variation!r}.")
    return int(variation)


def escaped(camera: str) -> str:
    """A camera's name may have slashes, as a ROS topic has. A folder's or a LeRobot feature's may not."""
    return camera.replace("/", "%2F")


def unescaped(name: str) -> str:
    return name.replace("%2F", "/")


def image_folder(episode: Path, camera: str, kind: str) -> Path:
    return episode / f"{escaped(camera)}_{kind}"


def camera_folders(episode: Path) -> list[str]:
    """The cameras that have both colour and depth."""
    names = (unescaped(folder.name.removesuffix("_rgb")) for folder in episode.glob("*_rgb"))
    return sorted(name for name in names if image_folder(episode, name, "depth").is_dir())


def frame_pattern(folder: Path, kind: str) -> str:
    """The name of a frame in an `rgb` or `depth` folder, as a format string for its number."""
    padded = kind + "_{:04d}.png"
    return padded if any((folder / padded.format(frame)).exists() for frame in (0, 1)) else "{}.png"


def _is_episode(path: Path) -> bool:
    # By name too, so that an interrupted recording or a dangling link is reported, not passed over.
    return bool(_EPISODE.fullmatch(path.name)) or (path / TRAJECTORY_FILE).exists()


def next_episode_number(episodes: Path) -> int:
    named = (entry.name for entry in entries(episodes) if _EPISODE.fullmatch(entry.name))
    return max((int(name.removeprefix("episode").lstrip("_")) + 1 for name in named), default=0)


def entries(folder: Path) -> list[Path]:
    """A folder's entries that are not hidden, in natural order: 9 before 10."""
    if not folder.is_dir():
        return []
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return sorted(visible, key=lambda entry: re.sub(r"\d+", lambda digits: digits[0].zfill(12), entry.name))


def child(folder: Path, *names: str) -> Path | None:
    """The first of these that the folder has, in any letter case."""
    there = {entry.name.lower(): entry for entry in entries(folder)}
    return next((there[name.lower()] for name in names if name.lower() in there), None)


def _episodes_under(path: Path) -> list[Path]:
    found = [entry for entry in entries(path) if _is_episode(entry)] or _task_episodes(path)
    return found or [episode for task in entries(path) for episode in _task_episodes(task)]


def _what_it_holds(path: Path) -> str:
    """For a folder with no demos: the roots further down, such as train and val, or else what is there."""
    files: list[Path] = []
    roots, folders = [], [path]
    for folder in itertools.islice(folders, _MOST_FOLDERS_SEARCHED):
        if os.access(folder, os.R_OK | os.X_OK):
            if folder != path and _episodes_under(folder):
                roots.append(str(folder))
                continue
            for entry in entries(folder):
                (folders if entry.is_dir() and entry.suffix not in _REPACKAGED else files).append(entry)
    if roots:
        return f"There are some further down. Name one of: {', '.join(roots[:10])}."
    layout = f"{_NAME_ONE} of the layout <task>/variation0/episodes/episode0/{TRAJECTORY_FILE}."
    return f"{_about_files(files)} {layout}".lstrip()


def _about_files(files: list[Path]) -> str:
    kinds = {
        "an archive: unpack it, and name the folder that it gives.": _ARCHIVES,
        "a table: `armkit demos import` makes demos of images and a CSV of poses.": {".csv", ".tsv"},
        "in another tool's format: `armkit demos import` reads ROS bags, LeRobot and robomimic. Load any "
        "other with its own tool, and pass the frames to armkit.write_demo.": _IMPORTABLE,
        "in another tool's format: use the RLBench episodes that it was made from, or load it with that tool "
        "and pass the frames to armkit.write_demo.": _REPACKAGED,
    }
    for advice, suffixes in kinds.items():
        for file in files:
            if file.suffix.lower() in suffixes and file.name != TRAJECTORY_FILE:
                return f"{file} is {advice}"
    return ""


def _task_episodes(task: Path) -> list[Path]:
    # A data root may hold other people's folders, such as lost+found.
    if not os.access(task, os.R_OK | os.X_OK):
        return []
    levels = [task, *(entry for entry in entries(task) if _VARIATION.fullmatch(entry.name))]
    return [entry for level in levels for entry in entries(level / "episodes") if _is_episode(entry)]


def _without_duplicates(episodes: list[Path]) -> list[Path]:
    """Drop links to episodes that are listed anyway, also links that dangle since the data was moved."""
    folders = {episode.parts[-4:] for episode in episodes if not episode.is_symlink()}
    unique: dict[str, Path] = {}
    for episode in sorted(episodes, key=Path.is_symlink):
        dangles = episode.is_symlink() and not episode.exists()
        if not (dangles and episode.readlink().parts[-4:] in folders):
            unique.setdefault(os.path.realpath(episode), episode)
    kept = set(unique.values())
    return [episode for episode in episodes if episode in kept]
