"""A robot's evaluations that were cut off, whose episodes are only in their episode logs."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RESULT
from armkit.helpers.seeds import stream_of
from armkit.runners.evaluate.earlier import EARLIER
from armkit.runners.rollouts.episode_log import read_episode_log


class Unfinished(NamedTuple):
    evaluation: str
    episodes: int
    succeeded: int
    aborted: int
    failed_otherwise: int
    folder: Path


def read_unfinished(run: Path) -> list[Unfinished]:
    """Those of any checkpoint. The validation episodes in a run's own log are left out."""
    names = {run: "final test"} | dict.fromkeys(sorted(run.glob(f"{EARLIER}/*/")), "an earlier final test")
    for folder in sorted(run.glob("evaluations/*/")):
        names |= dict.fromkeys([folder, *sorted(folder.glob(f"{EARLIER}/*/"))], folder.name)
    found = []
    for folder, name in names.items():
        rollouts = list(read_episode_log(folder).values())
        if not folder.is_relative_to(run / "evaluations"):
            rollouts = [each for each in rollouts if stream_of(each.scene) == "test"]
        if rollouts and {(each.scene, each.success) for each in rollouts} != _in_result(folder):
            succeeded = sum(each.success for each in rollouts)
            aborted = sum(each.aborted for each in rollouts)
            count = len(rollouts)
            found.append(Unfinished(name, count, succeeded, aborted, count - succeeded - aborted, folder))
    return found


def _in_result(folder: Path) -> set[tuple[int, bool]]:
    """An episode log outlasts its evaluation if the process ends just as the result is saved."""
    with suppress(ArmkitError, LookupError, TypeError):
        return {(each["seed"], each["success"]) for each in RESULT.read(folder)["episodes"]}
    return set()
