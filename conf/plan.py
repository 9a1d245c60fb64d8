"""The runs that a command line asks for, all checked before the first one starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from armkit.conf.compose import compose_config
from armkit.conf.overrides import expand_sweep
from armkit.helpers.errors import ArmkitError
from armkit.runners.config import RunConfig

# These are in a run's path already.
_NAMED_BY_THE_FOLDER = ("method.name", "recipe", "rlbench.task", "rlbench.backend", "framework.start_seed")
_LONGEST_LABEL = 120


@dataclass(frozen=True)
class Job:
    """One call of `train`. It needs nothing else, so a launcher may send it to another machine."""

    config: RunConfig
    sweep_label: str = ""


def plan_jobs(
    overrides: Sequence[str], *, config_file: str | Path | None = None, multirun: bool = False
) -> list[Job]:
    """One job, or with `multirun` one for each combination of the comma-separated values."""
    jobs: list[Job] = []
    for run_overrides, varied in expand_sweep(overrides) if multirun else [(list(overrides), {})]:
        try:
            config = compose_config(run_overrides, config_file=config_file)
        except ArmkitError as error:
            if not varied:
                raise
            values = " ".join(f"{key}={value}" for key, value in varied.items())
            raise ArmkitError(f"Nothing was started. In the run with {values}: {error}") from error
        jobs.append(Job(config, _label(varied)))
    return jobs


def _label(varied: Mapping[str, str]) -> str:
    """The varied overrides as part of a folder's name, different for different values."""
    text = ",".join(f"{key}={value}" for key, value in varied.items() if key not in _NAMED_BY_THE_FOLDER)
    text = re.sub(r"[\[\]]", "", text)
    safe = re.sub(r"[^\w.,=+-]", "_", text, flags=re.ASCII)[:_LONGEST_LABEL]
    return safe if safe == text else f"{safe}-{sha256(text.encode()).hexdigest()[:6]}"
