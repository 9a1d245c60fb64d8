"""What all the parts of a run share: its folder, its settings, its budget and its stopwatch."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from armkit.helpers.console import Bar, clock
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.train.budget import Budget
from armkit.runners.train.config import RunConfig
from armkit.runners.train.length import Length
from armkit.runners.train.stopping import Stop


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


class Run:
    """One seed's run, while this process trains it. `cleanup` closes whatever its parts open."""

    def __init__(
        self,
        folder: Path,
        config: RunConfig,
        seed: int,
        device: str,
        stop: Stop,
        bar: Bar,
        cleanup: ExitStack,
    ) -> None:
        self.folder, self.checkpoints = folder, Checkpoints(folder)
        self.config, self.framework, self.backend = config, config.framework, config.backend
        self.seed, self.device = seed, device
        self.stop, self.bar, self.cleanup = stop, bar, cleanup
        self.stopwatch = Stopwatch()
        self.budget = Budget.of(config)
        self.length = Length(config.framework, self.budget.updates)
