"""Run a tiny job under kill -9 again and again, each time at another file operation, until it finishes.

Each life is a fork, which spares it loading torch. Prints how many were killed.
"""

import itertools
import os
import signal
import sys

import torch

from armkit.conf.compose import compose_config
from tests.runners.toy import ToyEnv, train

FILE_OPERATIONS = {"open", "os.rename", "os.symlink", "os.remove", "os.mkdir", "os.rmdir"}


def live(config, operations):
    count = itertools.count(1)

    def kill_in_time(event, arguments):
        counted = event in FILE_OPERATIONS and (
            event != "open" or config.framework.logdir in str(arguments[0])
        )
        if counted and next(count) == operations:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_in_time)
    train(config, make_env=ToyEnv)


def main():
    config = compose_config(sys.argv[1:])
    torch.set_num_threads(1)
    # The first optimiser imports much of torch, which is better done once.
    torch.optim.Adam([torch.zeros(1)]).step()
    for kills in itertools.count():
        if os.fork() == 0:
            live(config, 5 + 7 * kills)
            return
        _, status = os.wait()
        if not os.WIFSIGNALED(status):
            print(f"kills: {kills}")
            sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    main()
