"""Asking a run to stop at its next safe point."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

ECHO_SECONDS = 0.5


class StopRequested(BaseException):
    """Raised only where the run can be saved. Like KeyboardInterrupt, it passes `except Exception`."""


class Stop:
    def __init__(self, max_minutes: float | None = None) -> None:
        self._deadline = None if max_minutes is None else time.monotonic() + 60 * max_minutes
        self.signal: signal.Signals | None = None
        self._signalled_at = 0.0
        self._at_once = False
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
        """Turn Ctrl-C, SIGTERM and a hang-up into a request to stop. A second Ctrl-C does not wait."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        numbers = [signal.SIGINT, signal.SIGTERM]
        # `nohup` asks the run to go on.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, self.handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Let a signal raise within. It may have ended the simulator's display too, so saving cannot wait."""
        self._at_once = True
        try:
            if self.signal:
                raise StopRequested(self.signal.name)
            yield
        finally:
            self._at_once = False

    def handle(self, number: int, _frame: FrameType | None) -> None:
        # `timeout` and `make` pass a signal on, so one Ctrl-C can arrive twice within a moment.
        if self.signal is None:
            self.signal, self._signalled_at = signal.Signals(number), time.monotonic()
            for listener in self.listeners:
                listener(StopRequested(self.signal.name))
            if self._at_once:
                raise StopRequested(self.signal.name)
        elif number == signal.SIGINT and time.monotonic() - self._signalled_at > ECHO_SECONDS:
            raise KeyboardInterrupt
