"""Keeping this process's signal handlers while CoppeliaSim starts and stops.

It takes SIGINT and SIGTERM at launch and resets them to the default at shutdown. It does so in C, so
`signal.getsignal` does not see it.
"""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from armkit.helpers.signals import handling

STOP_SIGNALS = [
    each for each in signal.Signals if each.name[3:] in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2")
]
"""What a terminal or a scheduler sends to stop a job, or to warn it."""
_SIGACTION_BYTES = 256
"""Room for C's `struct sigaction`, which is only handed back."""
_RESTORE_SECONDS = 0.002


@contextmanager
def own_signal_handlers() -> Iterator[None]:
    """Undo what the block does to the handlers. A signal that arrives within is handled after it."""
    sigaction, done = ctypes.CDLL(None).sigaction, threading.Event()
    actions = {number: ctypes.create_string_buffer(_SIGACTION_BYTES) for number in STOP_SIGNALS}
    for number, action in actions.items():
        sigaction(number, None, action)

    def restore() -> None:
        for number, action in actions.items():
            sigaction(number, action, None)

    def keep_restoring() -> None:
        # A launch takes seconds, in which a signal would be lost. At shutdown it would end the process.
        while not done.wait(_RESTORE_SECONDS):
            restore()

    restorer = threading.Thread(target=keep_restoring, daemon=True)
    with ExitStack() as stack:
        stack.callback(restore)
        stack.enter_context(_postponed())
        restorer.start()
        stack.callback(restorer.join)
        stack.callback(done.set)
        yield


@contextmanager
def _postponed() -> Iterator[None]:
    """A handler that raised would leave CoppeliaSim half started. A repeated signal does not wait."""
    handlers = {number: handler for number in STOP_SIGNALS if callable(handler := signal.getsignal(number))}
    arrived = []

    def postpone(number: int, _frame: FrameType | None) -> None:
        arrived.append(number)
        signal.signal(number, handlers[signal.Signals(number)])

    try:
        with handling(dict.fromkeys(handlers, postpone)):
            yield
    finally:
        with ExitStack() as stack:  # Each is raised, even if the handler of another raises.
            for waiting in reversed(arrived):
                stack.callback(signal.raise_signal, waiting)
