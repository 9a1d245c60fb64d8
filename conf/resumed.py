"""Finding the run that a command resumes, before the command's settings are validated.

What the user typed need only agree with that run's settings. It may no longer agree with today's defaults.
"""

import glob
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from armkit.conf.compose import Merged
from armkit.envs.tasks import RESERVED
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RUN_CONFIG, RUN_INFO
from armkit.helpers.settings import read_value, to_plain
from armkit.runners.train.budget import SCHEDULE, SHARED_OUT
from armkit.runners.train.config import CEILING_KEY, EPISODES_KEY, FOLDER_KEYS
from armkit.runners.train.job import Job
from armkit.runners.train.resuming import FROM_DEMOS, inherited, read_saved
from armkit.runners.train.run_folder import RunGroup

logger = logging.getLogger(__name__)

_UNRECORDED = {
    "framework.logdir": "runs",
    "rlbench.task": "take_lid_off_saucepan",
    "method.name": "ARM",
    "rlbench.backend": "mujoco",
}
"""The defaults that named a run's folder, if its run.json is too old to record them."""
_WERE_FAST = ("mujoco", "metaworld", "none", "custom")
"""The backends whose default recipe was `fast` then."""


@dataclass(frozen=True)
class Resumed:
    """The run whose saved config a command starts from."""

    run: Path
    has_same_demos: bool = True
    """False for another seed's run, if each seed has a folder of demos to itself."""
    former_names: tuple[str, ...] = ()
    """The overrides that name its folder, if a default in that name has changed since."""

    def settings_for(self, merged: Merged) -> dict[str, Any]:
        """What the command inherits. A warning says where a new run would differ."""
        saved = read_saved(self.run, merged.settings)
        kept = inherited(saved, merged.settings, merged.given, merged.backend)
        # These follow the budget, so it is normal for them to differ from the defaults.
        derived = {*SCHEDULE, *SHARED_OUT, EPISODES_KEY, CEILING_KEY}
        if own := [key for key in kept if key not in derived and kept[key] != to_plain(merged.settings[key])]:
            logger.warning(
                f"{self.run} did not begin with today's defaults. It keeps its own {', '.join(own)}."
            )
        if self.has_same_demos:
            kept |= {key: saved[key] for key in FROM_DEMOS if key not in merged.given}
        return kept


def resumed_in_place(run: Path, merged: Merged) -> Resumed:
    """The run that `--config` names."""
    return Resumed(run, former_names=_overrides(_former_tasks(run, merged)))


def find_resumed(merged: Merged, label: str, earlier: Sequence[Job]) -> Resumed | None:
    """The latest of the job's own seeds that has begun, or else that of an earlier job of the sweep."""
    for names in itertools.chain([{}], _former_names(merged, label)):
        group = RunGroup(merged.settings | names, label)
        overrides = _overrides(names)
        if own := list(group.resumed().values()):
            return Resumed(own[-1], former_names=overrides)
        if seeds := [job for job in earlier if job.begun and job.begun.parent == group.folder]:
            run = cast(Path, seeds[-1].begun)
            paths = [job.config.rlbench.demo_path for job in seeds if job.begun == run]
            demo_path = read_value("rlbench.demo_path", merged.settings["rlbench.demo_path"], str | None)
            return Resumed(run, demo_path is None or demo_path in paths, overrides)
    return None


def _overrides(names: dict[str, str]) -> tuple[str, ...]:
    return tuple(f"{key}={value}" for key, value in names.items())


def _former_names(merged: Merged, label: str) -> Iterator[dict[str, str]]:
    """For each folder that this command would have used under earlier defaults, those that have changed."""
    today, logdirs = merged.settings, [merged.settings["framework.logdir"]]
    if "framework.logdir" not in merged.given:
        logdirs.append(_UNRECORDED["framework.logdir"])
    for logdir in dict.fromkeys(logdirs):
        for file in sorted(Path(logdir).glob(f"*/*-*{glob.escape(label)}/seed*/{RUN_INFO.file}")):
            names = {
                key: value
                for key, value in _folder_defaults(file.parent, merged).items()
                if key in FOLDER_KEYS and key not in merged.given and value != today[key]
            } | _former_tasks(file.parent, merged)
            if names and RunGroup(today | names, label).folder == file.parents[1]:
                yield names


def _former_tasks(run: Path, merged: Merged) -> dict[str, str]:
    """What this command's `rlbench.tasks=all` meant when the run began, if the run took all."""
    if not merged.takes_all_tasks:
        return {}
    with suppress(ArmkitError, LookupError, TypeError):  # As for the defaults, it may be another's file.
        tasks = RUN_CONFIG.read(run)["rlbench"]["tasks"]
        # A release did not record it. There, it was the reserved tasks and any of the user's, sorted.
        meant = RUN_INFO.read(run).get("all_tasks", sorted({*RESERVED, *tasks}))
        if tasks and tasks == meant and all(re.fullmatch(r"[\w-]+", task) for task in tasks):
            return {"rlbench.tasks": f"[{','.join(tasks)}]", "rlbench.task": tasks[0]}
    return {}


def _folder_defaults(run: Path, merged: Merged) -> dict[str, str]:
    with suppress(ArmkitError):  # Another experiment's damaged file does not concern this command.
        recorded = RUN_INFO.read(run).get("folder_defaults")
        if not isinstance(recorded, dict):
            return _UNRECORDED | ({"recipe": "fast"} if merged.backend.name in _WERE_FAST else {})
        # Plain names only, since a saved run never runs code.
        return {key: str(name) for key, name in recorded.items() if re.fullmatch(r"[\w/-]+", str(name))}
    return {}
