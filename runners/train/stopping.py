"""Asking a run to stop at its next safe point."""

import signal
import time
from contextlib import AbstractContextManager

from armkit.helpers.signals import SignalWatch, StopRequested


class Stop(SignalWatch):
    def __init__(self, max_minutes: float | None = None) -> None:
        super().__init__()
        self._deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes

    @property
    def reason(self) -> str | None:
        if self.signal:
            return self.signal.name
        if self._deadline is not None and time.monotonic() >= self._deadline:
            return "framework.max_minutes"
        return None

    def check(self) -> None:
        if reason := self.reason:
            raise StopRequested(reason)

    def on_signals(self) -> AbstractContextManager[None]:
        """Turn Ctrl-C, SIGTERM and a hang-up into a request to stop. A second Ctrl-C does not wait."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        # `nohup` asks the run to go on.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        return self.watching(numbers)
