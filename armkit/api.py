"""Training from Python, with the command line's overrides."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from armkit.conf.plan import plan_jobs
from armkit.runners.train import run


def train(overrides: Sequence[str] = (), *, config_file: str | Path | None = None) -> Path:
    """Do what `armkit train` does and return the run's folder.

    With `framework.seeds` above 1, that is the folder which holds each seed's run.
    """
    if isinstance(overrides, str):
        overrides = shlex.split(overrides)
    [job] = plan_jobs(overrides, config_file=config_file)
    runs = run.train(job)
    return runs[0] if job.config.framework.seeds == 1 else runs[0].parent
