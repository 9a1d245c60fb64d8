"""The error for a user's mistake."""

import difflib
from collections.abc import Iterable


class ArmkitError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""


class DamagedError(ArmkitError):
    """Something that armkit stored is missing, or no longer as it was written."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(f"{problem} {fix}".rstrip())
        self.problem = problem
        """For a caller that has another way out."""


def unknown_choice(kind: str, name: object, choices: Iterable[str]) -> ArmkitError:
    """The error for a name that is not on offer, with the nearest one that is."""
    options = sorted(choices)
    nearest = difflib.get_close_matches(str(name), options, n=1, cutoff=0.3)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return ArmkitError(f"No {kind} '{name}'.{hint} Available: {', '.join(options)}.")
