"""Where a run's wall time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from armkit.runners.display import clock


class Stopwatch:
    def __init__(self) -> None:
        self.earlier = 0.0
        """Seconds that the run had taken before it was resumed."""
        self._start = time.monotonic()
        self._spent: defaultdict[str, float] = defaultdict(float)

    @property
    def elapsed(self) -> float:
        return self.earlier + time.monotonic() - self._start

    @contextmanager
    def measure(self, activity: str) -> Iterator[None]:
        """Time that an inner activity takes is not counted again."""
        start = time.monotonic() - sum(self._spent.values())
        try:
            yield
        finally:
            self._spent[activity] += time.monotonic() - sum(self._spent.values()) - start

    def summary(self) -> str:
        total = time.monotonic() - self._start
        shares = ", ".join(f"{activity} {seconds / total:.1%}" for activity, seconds in self._spent.items())
        return f"Took {clock(total)}: {shares}"
