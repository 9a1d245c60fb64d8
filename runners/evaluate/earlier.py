"""What an earlier evaluation left in a folder. A simulator's can be made again, and a robot's cannot."""

import itertools
import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from armkit.envs.backends import all_backends
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import set_aside
from armkit.helpers.formats import RESULT
from armkit.runners.evaluate.conditions import CONDITIONS, Conditions
from armkit.runners.evaluate.names import EARLIER
from armkit.runners.evaluate.results import TABLES, films_in, relocated, videos_in
from armkit.runners.rollouts.ledger import Key, clear_ledger, ledger_files, read_ledger
from armkit.runners.rollouts.outcome import Rollout

logger = logging.getLogger(__name__)


def must_keep(folder: Path, *, simulated: bool) -> bool:
    """Whether it holds what the next evaluation, simulated or not, may not replace."""
    if _scored(folder):
        return True
    if RESULT.exists_in(folder) and not _is_a_simulators(folder):
        return True
    return not simulated and bool(_media(folder) + _scores(folder))


def free_folder(folder: Path, conditions: Conditions, *, simulated: bool) -> Path:
    """That one, or else `<name>-2` and so on. A robot's unfinished one goes on, under its own conditions."""
    repeats = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    return next(
        each
        for each in itertools.chain([folder], repeats)
        if (not simulated and ledger_files(each) and conditions.hold_in(each))
        or not must_keep(each, simulated=simulated)
    )


def make_way(folder: Path, keys: Iterable[Key] = (), *, simulated: bool) -> None:
    """Move what must be kept to `earlier/<n>/`, unless it is a start on the episodes of these keys."""
    if not must_keep(folder, simulated=simulated):
        return
    scored, own = _scored(folder).keys(), set(keys)
    if not simulated and scored <= own and not own.isdisjoint(read_ledger(folder)):
        paths = _scores(folder)
    else:
        # A ledger of validation alone is still needed where it is.
        ledger = [*ledger_files(folder), *folder.glob(CONDITIONS.file)] if scored else []
        paths = _media(folder) + ledger + _scores(folder)
    if paths:
        _move(paths, folder)


def clear_unfinished(folder: Path) -> None:
    """Once its episodes are in a result."""
    clear_ledger(folder)
    with suppress(OSError):
        (folder / CONDITIONS.file).unlink()


def remove_evaluation(folder: Path) -> None:
    for path in _media(folder) + _scores(folder):
        path.unlink()


def episodes_scored(folder: Path) -> int:
    """By the evaluation in a folder, finished or not, and by those that made way for it."""
    count = 0
    for each in [folder, *folder.glob(f"{EARLIER}/*")]:
        try:
            count += len(RESULT.read(each)["episodes"])
        except (ArmkitError, KeyError, TypeError):
            count += len(_scored(each))
    return count


def _move(paths: list[Path], folder: Path) -> None:
    places = (folder / EARLIER / str(number) for number in itertools.count(1))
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
            # Or it would name the next evaluation's videos as its own.
            set_aside(place / RESULT.file, "original")
            RESULT.write(place, relocated(result, place.resolve()))


def _scored(folder: Path) -> dict[Key, Rollout]:
    """The ledger's episodes, without those of validation, which keeps no steps."""
    return {key: rollout for key, rollout in read_ledger(folder).items() if rollout.trace}


def _is_a_simulators(folder: Path) -> bool:
    try:
        result = RESULT.read(folder)
    except ArmkitError:
        return False
    # A result from before `simulated` was recorded says only its backend's name.
    return bool(result.get("simulated", str(result.get("backend")) in all_backends()))


def _media(folder: Path) -> list[Path]:
    return videos_in(folder) + films_in(folder)


def _scores(folder: Path) -> list[Path]:
    return [folder / name for name in (*TABLES, RESULT.file) if (folder / name).exists()]
