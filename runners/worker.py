"""The program of a worker process. Its argument is the descriptor of a private channel to its parent."""

import ctypes
import os
import signal
import sys
import threading
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from armkit.helpers.errors import ArmkitError

PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    if sys.platform == "linux":
        # The kernel does this even for a worker stuck in native code.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def wait() -> None:
        # The parent never writes to standard input, so this returns only when the parent has gone.
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _serve(channel: Connection) -> None:
    # Imported here, since torch takes seconds to load and the parent may die meanwhile.
    from armkit.runners.players import inline_evaluator

    card, make_env, device = channel.recv()
    with closing(make_env(card.rlbench)) as env:
        player = inline_evaluator(env, card, device)
        channel.send(None)
        with suppress(EOFError):
            while True:
                channel.send(player.submit(*channel.recv()).result())


def main() -> None:
    _die_with_parent()
    # Schedulers signal every process of a job. Stopping is for the parent to decide, once it has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    channel = Connection(int(sys.argv[1]))
    try:
        _serve(channel)
    except Exception as error:
        with suppress(OSError):
            channel.send(
                ArmkitError(str(error)) if isinstance(error, ArmkitError) else traceback.format_exc()
            )


if __name__ == "__main__":
    main()
