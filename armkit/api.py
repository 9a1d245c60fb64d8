"""Training from Python, with the command line's overrides."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from armkit.conf.plan import plan_jobs
from armkit.runners.train import run


def train(overrides: Sequence[str] = (), *, config_file: str | Path | None = None, env: Any = None) -> Path:
    """Do what `armkit train` does and return the run's folder.

    With `framework.seeds` above 1, that is the folder which holds each seed's run.

    Args:
        env: Where to practise and be scored: a `Backend`, or a function that takes the `rlbench.*` settings
            and returns an `Env` or a Gymnasium environment. The run closes what it returns. On a robot,
            Ctrl-C saves and then raises `SystemExit`, since the script's next line might move the arm.
    """
    if isinstance(overrides, str):
        overrides = shlex.split(overrides)
    [job] = plan_jobs(overrides, config_file=config_file, env=env)
    runs = run.train(job, more_follows=job.config.backend.is_robot)
    return runs[0] if job.config.framework.seeds == 1 else runs[0].parent
