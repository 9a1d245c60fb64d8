"""Where RLBench and its forks put episodes and frames, and the note that says where one was recorded.

An episode is `<task>/<variation>/episodes/episode<M>`, where the variation level is `variation<N>`,
`all_variations` or absent.
"""

import os
import re
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import read_limited
from armkit.helpers.formats import DEMO_ORIGIN

TRAJECTORY_FILE = "low_dim_obs.pkl"
VARIATION_FILE = "variation_number.pkl"
DESCRIPTIONS_FILE = "variation_descriptions.pkl"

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
            raise ArmkitError(f"{path} is not a folder. Name a data root, task, variation or episode.")
        if _is_episode(path):
            return [path]
        found = [entry for entry in _entries(path) if _is_episode(entry)] or _task_episodes(path)
        found = found or [episode for task in _entries(path) for episode in _task_episodes(task)]
    except OSError as error:
        raise ArmkitError(f"{error.filename} cannot be read: {error.strerror}.") from None
    if not found:
        raise ArmkitError(
            f"No demos in {path}. Name a data root, task, variation or episode of the layout "
            f"<task>/variation0/episodes/episode0/{TRAJECTORY_FILE}."
        )
    return _without_duplicates(found)


def read_origin(episode: Path) -> DemoOrigin | None:
    """None for an episode that armkit did not record."""
    if not DEMO_ORIGIN.exists_in(episode):
        return None
    note = DEMO_ORIGIN.read(episode, partial(read_limited, max_bytes=2**20))
    for field in fields(DemoOrigin):
        if type(note.get(field.name)) is not field.type:
            raise DEMO_ORIGIN.damaged(episode / DEMO_ORIGIN.file, f"it has no valid {field.name}")
    return DemoOrigin(**{field.name: note[field.name] for field in fields(DemoOrigin)})


def task_folder(episode: Path) -> str | None:
    """The task's name by the folders above an episode; None if it lies outside the layout."""
    if episode.parent.name != "episodes":
        return None
    above = episode.parent.parent
    return above.parent.name if _VARIATION.fullmatch(above.name) else above.name


def variation_folder(episode: Path) -> int | None:
    match = _VARIATION.fullmatch(episode.parent.parent.name)
    return int(match[1]) if match and match[1] else None


def camera_folders(episode: Path) -> list[str]:
    """The cameras that have both colour and depth."""
    names = (folder.name.removesuffix("_rgb") for folder in episode.glob("*_rgb"))
    return sorted(name for name in names if (episode / f"{name}_depth").is_dir())


def frame_pattern(folder: Path, kind: str) -> str:
    """The name of a frame in an `rgb` or `depth` folder, as a format string for its number."""
    padded = kind + "_{:04d}.png"
    return padded if any((folder / padded.format(frame)).exists() for frame in (0, 1)) else "{}.png"


def _is_episode(path: Path) -> bool:
    # By name too, so that an interrupted recording or a dangling link is reported, not passed over.
    return bool(_EPISODE.fullmatch(path.name)) or (path / TRAJECTORY_FILE).exists()


def _entries(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return sorted(visible, key=lambda entry: re.sub(r"\d+", lambda digits: digits[0].zfill(12), entry.name))


def _task_episodes(task: Path) -> list[Path]:
    # A data root may hold other people's folders, such as lost+found.
    if not os.access(task, os.R_OK | os.X_OK):
        return []
    levels = [task, *(entry for entry in _entries(task) if _VARIATION.fullmatch(entry.name))]
    return [entry for level in levels for entry in _entries(level / "episodes") if _is_episode(entry)]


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
