"""Stopping on Ctrl-C, SIGTERM or a hang-up, so that a robot's driver is told and nothing moves afterwards."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

logger = logging.getLogger(__name__)

ECHO_SECONDS = 0.5


class StopRequested(BaseException):
    """Raised only where the run can be saved. Like KeyboardInterrupt, it passes `except Exception`."""


class Interrupted(SystemExit):
    """Ends a program with the status that a shell gives one that died of the signal."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number
        super().__init__(self.status)


@contextmanager
def handling(handlers: Mapping[signal.Signals, Any]) -> Iterator[None]:
    """Sets these handlers for a while, and puts back those from before. Only the main thread can set any."""
    before = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                before[number] = signal.signal(number, handler)
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class SignalWatch:
    """Remembers the first signal, even if the exception that it raises is swallowed."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._signalled_at = 0.0
        self._at_once = False
        self.listeners: list[Callable[[StopRequested], None]] = []
        """Told of a signal at once, so that they can end a wait."""

    @contextmanager
    def watching(self, numbers: Iterable[signal.Signals]) -> Iterator[None]:
        """Handle these signals, and let them interrupt any `motion` within. sys.exit(0) within fails."""
        token = _WATCH.set(self)
        try:
            with handling(dict.fromkeys(numbers, self.handle)):
                yield
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise
            # Otherwise a calling script would think that the work was done, and go on to move the arm.
            logger.error("Your code called sys.exit before armkit had finished.")
            raise SystemExit(1) from ending
        finally:
            _WATCH.reset(token)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """A signal raises KeyboardInterrupt within, and however that ends, StopRequested follows.

        A driver stops its arm in `except KeyboardInterrupt`, and may then return, exit or fail.
        """
        outer = self._at_once
        try:
            self._at_once = True
            self._raise_if_signalled()
            yield
        except KeyboardInterrupt:
            self._note(signal.SIGINT)  # It may have come from a handler of the user's own.
        except (Exception, SystemExit) as error:
            if self.signal is None:
                raise
            logger.warning(f"While stopping: {error!r}")
        finally:
            self._at_once = outer
        self._raise_if_signalled()

    def _raise_if_signalled(self) -> None:
        if self.signal:
            raise StopRequested(self.signal.name)

    def handle(self, number: int, _frame: FrameType | None) -> None:
        if self.signal is None:
            self._note(number)
            if self._at_once:
                raise KeyboardInterrupt
        # `timeout` and `make` pass a signal on, so one Ctrl-C can arrive twice within a moment.
        elif number == signal.SIGINT and time.monotonic() - self._signalled_at > ECHO_SECONDS:
            raise KeyboardInterrupt

    def _note(self, number: int) -> None:
        if self.signal is None:
            self.signal, self._signalled_at = signal.Signals(number), time.monotonic()
            for listener in self.listeners:
                listener(StopRequested(self.signal.name))


_WATCH: ContextVar[SignalWatch | None] = ContextVar("watch", default=None)


def motion() -> AbstractContextManager[None]:
    """Wrap each call that may move an arm. A signal interrupts the call, and prevents any later one."""
    watch = _WATCH.get()
    return watch.at_once() if watch else nullcontext()


@contextmanager
def closing_on_signals() -> Iterator[None]:
    """A signal unwinds the block at once. Ctrl-C leaves it as KeyboardInterrupt, the others as Interrupted.

    A caller's own handler stays, and under `nohup` a hang-up stays ignored.
    """
    watch = SignalWatch()
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    if signal.getsignal(signal.SIGINT) in (signal.default_int_handler, signal.SIG_DFL, signal.SIG_IGN):
        numbers.append(signal.SIGINT)
    try:
        with watch.watching(numbers), watch.at_once():
            yield
    except StopRequested:
        if watch.signal in (None, signal.SIGINT):
            raise KeyboardInterrupt from None
        raise Interrupted(watch.signal) from None


def exit_with(status: int) -> NoReturn:
    """Bash leaves a script on Ctrl-C only if the command died of the signal, and goes on after `exit 130`."""
    arguments = sys.argv[1:]
    is_own_process = sys.orig_argv[len(sys.orig_argv) - len(arguments) :] == arguments  # Not under runpy.
    if status == 128 + signal.SIGINT and is_own_process:
        # Python runs its exit handlers, and then sends itself the signal.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    sys.exit(status)
