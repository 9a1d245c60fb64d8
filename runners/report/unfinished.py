"""A robot's evaluations that were cut off, whose episodes are only in their ledgers."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RESULT
from armkit.helpers.seeds import stream_of
from armkit.runners.evaluate.names import EARLIER
from armkit.runners.rollouts.ledger import read_ledger


class Unfinished(NamedTuple):
    evaluation: str
    episodes: int
    succeeded: int
    aborted: int
    failed_otherwise: int
    folder: Path


def read_unfinished(run: Path) -> list[Unfinished]:
    """Those of any checkpoint. A run's own ledger has its validation too, which is no score."""
    names = {run: "final test"} | dict.fromkeys(sorted(run.glob(f"{EARLIER}/*/")), "an earlier final test")
    for folder in sorted(run.glob("evaluations/*/")):
        names |= dict.fromkeys([folder, *sorted(folder.glob(f"{EARLIER}/*/"))], folder.name)
    found = []
    for folder, name in names.items():
        rollouts = list(read_ledger(folder).values())
        if not folder.is_relative_to(run / "evaluations"):
            rollouts = [each for each in rollouts if stream_of(each.scene) == "test"]
        if rollouts and {(each.scene, each.success) for each in rollouts} != _in_result(folder):
            succeeded, aborted = (
                sum(each.success for each in rollouts),
                sum(each.aborted for each in rollouts),
            )
            count = len(rollouts)
            found.append(Unfinished(name, count, succeeded, aborted, count - succeeded - aborted, folder))
    return found


def _in_result(folder: Path) -> set[tuple[int, bool]]:
    """A ledger outlasts its evaluation if the process ends just as the result is saved."""
    with suppress(ArmkitError, LookupError, TypeError):
        return {(each["seed"], each["success"]) for each in RESULT.read(folder)["episodes"]}
    return set()
