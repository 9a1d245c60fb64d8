"""A stand-in for an X server, which only greets its clients. As a program, it stands in for Xvfb."""

import os
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress

WELCOME = struct.pack("=BxHHH4xII12xB7x", 1, 11, 0, 18, 1 << 21, (1 << 21) - 1, 1) + bytes(40)
"""Success, protocol 11.0, the length of the rest, a range of resource ids, and one screen."""
REFUSAL = struct.pack("=BBHHH", 0, 0, 11, 0, 0)


class XServer:
    def __init__(self, answer=WELCOME):
        self.clients, self._listener = [], socket.socket(socket.AF_UNIX)
        # Far above the numbers of real servers, and this process's own.
        self.number = 100_000 + 100 * os.getpid()
        while not self._bind():
            self.number += 1
        self.display = f":{self.number}"
        self._listener.listen()
        self._thread = threading.Thread(target=self._serve, args=(answer,), daemon=True)
        self._thread.start()

    def _bind(self):
        with suppress(OSError):
            self._listener.bind(f"\0/tmp/.X11-unix/X{self.number}")
            return True

    def _serve(self, answer):
        with suppress(OSError):
            while True:
                self.clients.append(self._listener.accept()[0])
                self.clients[-1].recv(4096)
                self.clients[-1].sendall(answer)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for each in (self._listener, *self.clients):
            each.close()


if __name__ == "__main__":
    # Xvfb sets these whatever it inherits, and leaves the signal mask alone.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit())
    print(XServer().number, flush=True)
    threading.Event().wait()
