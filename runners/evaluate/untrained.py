"""Keeping networks that have learned nothing away from a robot."""

from pathlib import Path

from armkit.envs.backends import Backend
from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.formats import PROGRESS, RUN_CONFIG
from armkit.helpers.settings import flatten
from armkit.runners.policy.checkpoints import find_checkpoint


class UntrainedError(ArmkitError):
    """The weights still have their random initial values."""


def check_trained(checkpoint: Path, backend: Backend) -> None:
    if backend.is_robot and _is_untrained(checkpoint):
        raise UntrainedError(
            f"{checkpoint} was saved before its run's first update, and networks that have learned nothing "
            f"may not drive {backend.title}. Name a later checkpoint."
        )


def _is_untrained(checkpoint: Path, later: frozenset[Path] = frozenset()) -> bool:
    """Follows `init_from`, with `later` to stop a cycle. Weights without progress count as trained."""
    if checkpoint in later or not PROGRESS.exists_in(checkpoint):
        return False
    try:
        if PROGRESS.read(checkpoint)["update"] > 0:
            return False
    except DamagedError:  # Acting does not need that file.
        if checkpoint.name != "0":
            return False
    run = checkpoint.parent.parent
    if checkpoint.parent.name != "checkpoints" or not RUN_CONFIG.exists_in(run):
        return True
    if (source := flatten(RUN_CONFIG.read(run)).get("framework.init_from")) is None:
        return True
    try:
        return _is_untrained(find_checkpoint(source), later | {checkpoint})
    except ArmkitError:
        return False  # A run does not need its source to stay.
