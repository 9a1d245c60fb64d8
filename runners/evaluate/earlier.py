"""What an earlier evaluation left in a folder. A simulator's results can be replaced; a robot's are kept."""

import itertools
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from armkit.envs.backends import all_backends
from armkit.envs.identity import EnvIdentity
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import set_aside
from armkit.helpers.formats import RESULT, Format
from armkit.helpers.settings import to_plain
from armkit.runners.evaluate.results import TABLES, film_strips_in, relocated, videos_in
from armkit.runners.policy.checkpoints import SavedPolicy
from armkit.runners.policy.safety import LIMIT_SETTINGS
from armkit.runners.rollouts.episode_log import Key, episode_log_files, read_episode_log
from armkit.runners.rollouts.jobs import Rollout

logger = logging.getLogger(__name__)

_EARLIER = "earlier"
"""The folder that a robot's results move to when others take their place."""
_SETUP = Format(file="unfinished.json", fix="Restore it, or remove it if this is the same evaluation.")
_SETUP_SETTINGS = ("backend", "task", "tasks", "variation", *LIMIT_SETTINGS)


class RobotSetup:
    """The environment, task and limits of a robot's episodes. One score never mixes two setups."""

    def __init__(self, environment: EnvIdentity | None, saved: SavedPolicy) -> None:
        config = to_plain(saved.metadata.rlbench)
        self.environment = environment
        self.settings = {f"rlbench.{name}": config[name] for name in _SETUP_SETTINGS} | dict(saved.overrides)

    def write(self, folder: Path) -> None:
        environment = self.environment and asdict(self.environment.seen_from(folder))
        _SETUP.write(folder, {"environment": environment, "settings": self.settings})

    def matches(self, folder: Path) -> bool:
        """Whether the episodes logged there ran in this setup. An earlier release's log matches any."""
        if not _SETUP.exists_in(folder):
            return True
        recorded = _SETUP.read(folder)
        try:
            settings, then = recorded["settings"], recorded["environment"]
            then = then and EnvIdentity(**then)
        except (KeyError, TypeError) as error:
            raise _SETUP.damaged(folder / _SETUP.file, repr(error)) from error
        if then and self.environment and not self.environment.seen_from(folder).continues(then):
            return False
        return bool(settings == self.settings)


def must_keep(folder: Path, *, simulated: bool) -> bool:
    """Whether the folder holds results that the next evaluation, simulated or not, may not replace."""
    if _logged_episodes(folder):
        return True
    if RESULT.exists_in(folder) and not _was_simulated(folder):
        return True
    return not simulated and bool(_media(folder) + _result_files(folder))


def free_folder(folder: Path, setup: RobotSetup, *, simulated: bool) -> Path:
    """`folder`, or else `<name>-2` and so on. A robot's unfinished evaluation continues in its own folder."""
    repeats = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    return next(
        each
        for each in itertools.chain([folder], repeats)
        if (not simulated and episode_log_files(each) and setup.matches(each))
        or not must_keep(each, simulated=simulated)
    )


def keep_earlier_results(folder: Path, keys: Iterable[Key] = (), *, simulated: bool) -> None:
    """Move what must be kept to `earlier/<n>/`. Logged episodes stay if they are all among `keys`."""
    if not must_keep(folder, simulated=simulated):
        return
    scored, own = _logged_episodes(folder).keys(), set(keys)
    if not simulated and scored <= own and not own.isdisjoint(read_episode_log(folder)):
        paths = _result_files(folder)
    else:
        # A log that holds only validation episodes is still needed where it is.
        log = [*episode_log_files(folder), *folder.glob(_SETUP.file)] if scored else []
        paths = _media(folder) + log + _result_files(folder)
    if paths:
        _move(paths, folder)


def clear_unfinished(folder: Path) -> None:
    """Remove the episode log and its setup, once the episodes are in a result."""
    with suppress(OSError):
        for path in [*episode_log_files(folder), folder / _SETUP.file]:
            path.unlink()


def remove_evaluation(folder: Path) -> None:
    for path in _media(folder) + _result_files(folder):
        path.unlink()


def with_earlier(folder: Path) -> list[Path]:
    """The folder, and then those that its earlier results were moved to."""
    return [folder, *sorted(folder.glob(f"{_EARLIER}/*/"))]


def episodes_scored(folder: Path) -> int:
    """The episodes of the evaluation in a folder, finished or not, and of those in its `earlier/`."""
    count = 0
    for each in with_earlier(folder):
        try:
            count += len(RESULT.read(each)["episodes"])
        except (ArmkitError, KeyError, TypeError):
            count += len(_logged_episodes(each))
    return count


def _move(paths: list[Path], folder: Path) -> None:
    places = (folder / _EARLIER / str(number) for number in itertools.count(1))
    place = next(each for each in places if not each.exists())
    try:
        for path in paths:
            moved = place / path.relative_to(folder)
            moved.parent.mkdir(parents=True, exist_ok=True)
            path.rename(moved)
    except OSError as error:
        raise ArmkitError(
            f"Cannot move the earlier results in {folder} out of the way: {error.strerror}. "
            "Make that folder writable, or use another."
        ) from error
    logger.warning(f"The earlier results in {folder} are kept in {place}.")
    with suppress(ArmkitError, OSError, KeyError, TypeError):  # A damaged one is kept as it is.
        result = RESULT.read(place)
        if result["videos"] or result.get("films"):
            # Otherwise it would name the next evaluation's videos as its own.
            set_aside(place / RESULT.file, "original")
            RESULT.write(place, relocated(result, place.resolve()))


def _logged_episodes(folder: Path) -> dict[Key, Rollout]:
    """The logged episodes that count towards a score. Those of validation do not, and have no trace."""
    return {key: rollout for key, rollout in read_episode_log(folder).items() if rollout.trace}


def _was_simulated(folder: Path) -> bool:
    try:
        result = RESULT.read(folder)
    except ArmkitError:
        return False
    # A result from before `simulated` was recorded says only its backend's name.
    return bool(result.get("simulated", str(result.get("backend")) in all_backends()))


def _media(folder: Path) -> list[Path]:
    return videos_in(folder) + film_strips_in(folder)


def _result_files(folder: Path) -> list[Path]:
    return [folder / name for name in (*TABLES, RESULT.file) if (folder / name).exists()]
