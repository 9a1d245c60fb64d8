"""The list of what a check has found."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from armkit.envs.backends import Finding
from armkit.helpers.errors import ArmkitError, users_traceback


class Findings(list[Finding]):
    def passes(self, name: str, check: Callable[[], str]) -> bool:
        """Add what the check returns, or the mistake that it raises."""
        try:
            with as_mistake():
                self.append(Finding(name, True, check()))
        except ArmkitError as error:
            self.append(Finding(name, False, str(error)))
        return self[-1].ok


@contextmanager
def as_mistake() -> Iterator[None]:
    """Turn an exception in the user's code into an ArmkitError that names the file and line."""
    try:
        yield
    except Exception as error:
        if users_traceback(error) is None:
            raise
        frames = traceback.walk_tb(error.__traceback__)
        own = (
            f" at {frame.f_code.co_filename}, line {line}"
            for frame, line in frames
            if not frame.f_globals.get("__name__", "").startswith(("armkit.", "contextlib", "importlib"))
        )
        cause = str(error).rstrip(".")
        raise ArmkitError(f"{type(error).__name__}{next(own, '')}: {cause}. {error.__notes__[-1]}") from error
