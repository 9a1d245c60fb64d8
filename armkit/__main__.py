"""`python -m armkit` is the `armkit` command."""

from armkit.cli import command

if __name__ == "__main__":
    command()
