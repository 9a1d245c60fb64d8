"""`python -m armkit` is the `armkit` command."""

import sys

from armkit.cli import main

if __name__ == "__main__":
    sys.exit(main())
