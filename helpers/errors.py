"""The errors for a user's mistakes, parts of their messages, and marking errors in a user's own code."""

import difflib
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

_IN_USERS_CODE = "This was raised in your own code, while armkit was "


class ArmkitError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""


class ObservationError(ArmkitError):
    """An observation that cannot be right. The fault is in the sensors or their set-up, not the policy."""


class DamagedError(ArmkitError):
    """Something that armkit stored is missing, or no longer as it was written."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(f"{problem} {fix}".rstrip())
        self.problem = problem
        """The message without the fix, for a caller that can offer a different one."""


def unknown_choice(kind: str, name: object, choices: Iterable[str]) -> ArmkitError:
    """The error for an unknown name. It suggests the nearest choice, and lists them all."""
    options = sorted(choices)
    nearest = difflib.get_close_matches(str(name), options, cutoff=0.3)
    nearest.sort(key=lambda option: sorted(option) != sorted(str(name)))  # Swapped letters are the likeliest.
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return ArmkitError(f"No {kind} '{name}'.{hint} Available: {', '.join(options)}.")


def require_extra(extra: str, package: str, purpose: str) -> None:
    """`purpose` starts the error's message, as in "Reading sentences"."""
    if not find_spec(package):
        raise ArmkitError(
            f"{purpose} needs the extra `{extra}`: pip install 'armkit[{extra}]', or `make setup` in a "
            "checkout."
        )


def listed(words: Sequence[str], most: int, separator: str = ", ") -> str:
    """The first `most` words, and how many more there are."""
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return separator.join(words[:most]) + more


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Start the message of any ArmkitError within by saying where the mistake is."""
    try:
        yield
    except ArmkitError as error:
        raise ArmkitError(f"{prefix}: {error}") from None


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Mark what is raised within, so that it is shown as it is and never explained as a fault of ours."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, ArmkitError) and users_traceback(error) is None:
            error.add_note(f"{_IN_USERS_CODE}{doing}.")
        raise


def users_traceback(error: BaseException) -> str | None:
    """From the user's first frame on. None unless `users_code` marked the error."""
    if not any(note.startswith(_IN_USERS_CODE) for note in getattr(error, "__notes__", ())):
        return None
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith("armkit."):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
