"""Asking a run to stop at its next safe point."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

ECHO_SECONDS = 0.5


class StopRequested(Exception):
    """Raised between episodes and updates, where the run can be saved."""


class Stop:
    def __init__(self, max_minutes: float | None = None) -> None:
        self._deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes
        self.signal: signal.Signals | None = None
        self._signalled_at = 0.0
        self.listeners: list[Callable[[StopRequested], None]] = []
        """Told of a signal at once, so that they can end a wait."""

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

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Turn Ctrl-C and SIGTERM into a request to stop. A second Ctrl-C does not wait."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = {number: signal.signal(number, self.handle) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def handle(self, number: int, _frame: FrameType | None) -> None:
        # `timeout` and `make` pass a signal on, so one Ctrl-C can arrive twice within a moment.
        if self.signal is None:
            self.signal, self._signalled_at = signal.Signals(number), time.monotonic()
            for listener in self.listeners:
                listener(StopRequested(self.signal.name))
        elif number == signal.SIGINT and time.monotonic() - self._signalled_at > ECHO_SECONDS:
            raise KeyboardInterrupt
