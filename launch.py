"""Train from a checkout: `python launch.py OVERRIDES` is `armkit train OVERRIDES`."""

import sys

from armkit.cli import command

# Worker processes are spawned, and each imports this file again.
if __name__ == "__main__":
    command(["train", *sys.argv[1:]])
