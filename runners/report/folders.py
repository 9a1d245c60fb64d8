"""Finding run folders, and reading their settings, logs and evaluations."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.envs.backends import all_backends
from armkit.envs.config import tasks_title
from armkit.helpers.demos.gripper import FLAG_THRESHOLD
from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.formats import POLICY_METADATA, RUN_CONFIG, RUN_INFO
from armkit.helpers.settings import flatten
from armkit.helpers.tables import Numbers, read_table
from armkit.runners.evaluate.results import method_label
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.report.scores import read_evaluations, read_unfinished
from armkit.runners.train.config import BUDGET_KEY, CEILING_KEY, experiment_settings
from armkit.runners.train.logs import warn_of_lost_rows
from armkit.runners.train.provenance import latest_progress, read_provenance
from armkit.runners.train.run_folder import read_start

logger = logging.getLogger(__name__)

Columns = dict[str, NDArray[np.float64]]

_IDENTITY = ("rlbench.task", "method.name", "recipe", "rlbench.backend")
_ANY_LENGTH = {BUDGET_KEY: None, CEILING_KEY: None}


class Run:
    """What a report needs of a run's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = settings = _read_settings(path)
        self.seed: int = settings["framework.start_seed"]

        checkpoints = Checkpoints(path)
        last_update, saved_scores = max(checkpoints.updates(), default=0), _saved_scores(checkpoints)
        train, scores = (
            read_table(log, "update", whole_until=last_update) if log.is_file() else []
            for log in (path / "train.csv", path / "eval.csv")
        )
        period = settings.get("framework.log_freq")
        if settings.get("framework.csv_logging") and isinstance(period, int):
            warn_of_lost_rows(path / "train.csv", train, last_update, period)
            last_scored = max((int(score["update"]) for score in saved_scores), default=0)
            warn_of_lost_rows(path / "eval.csv", scores, last_scored, 1)
        self.train, self.eval = _columns(train), _columns(scores)
        validations = scores or saved_scores

        try:
            self.start = read_start(path)
        except DamagedError as error:
            logger.warning(str(error))
            self.start = None
        self.provenance = read_provenance(path, settings)
        self.evaluations = read_evaluations(path, validations, last_update, self.provenance.environment)
        self.unfinished = read_unfinished(path)

        tasks = list(map(str, settings.get("rlbench.tasks") or ()))
        self.task = tasks_title(str(settings["rlbench.task"]), tasks)
        practised = _has_practised(settings, [*train[-1:], *validations[-1:], latest_progress(path)])
        self.method = method_label(str(settings["method.name"]), practised=practised)
        self.kind = self.task, self.method, str(settings["recipe"]), str(settings["rlbench.backend"])

    @property
    def has_unfinished_test(self) -> bool:
        return any(each.folder == self.path for each in self.unfinished) and not self.evaluations.test

    @cached_property
    def demo_targets(self) -> tuple[Any, ...] | None:
        """Its demos' number of transitions, mean keypoints and action bounds. None without a checkpoint."""
        checkpoints = Checkpoints(self.path)
        with suppress(ArmkitError, LookupError):
            policy = POLICY_METADATA.read(checkpoints.path(checkpoints.updates()[-1]))
            bounds = policy["spec"]["action_min"], policy["spec"]["action_max"]
            keypoints = [task["mean_keypoints"] for task in policy["demos"]]
            return latest_progress(self.path)["demo_transitions"], keypoints, bounds
        return None

    def total(self, column: str) -> float | None:
        """How far a counter such as `update` has come, if it was logged."""
        logged = np.concatenate([log.get(column, []) for log in (self.train, self.eval)])
        return float(np.nanmax(logged)) if np.isfinite(logged).any() else None


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Every run at or under the paths, each counted once, and sorted by kind and seed."""
    folders: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise ArmkitError(f"{path} is not a folder. Give a run, or a folder that holds runs.")
        if not (found := _runs_under(path, set())):
            raise ArmkitError(f"No runs under {path}: a run is a folder with config.yaml and train.log.")
        folders |= {folder.resolve(): folder for folder in found}
    runs = _without_copies([Run(folder) for folder in folders.values()])
    return sorted(runs, key=lambda run: (run.kind, run.seed))


def _without_copies(runs: Sequence[Run]) -> list[Run]:
    """Of a run and its copies, the one that has come furthest."""

    def progress(run: Run) -> tuple[float, bool, bool]:
        return run.total("update") or 0, run.evaluations.test is not None, run.has_unfinished_test

    kept = []
    for same in grouped(runs, _are_copies):
        furthest, *rest = sorted(same, key=progress, reverse=True)
        for run in rest:
            logger.warning(
                f"{run.path} and {furthest.path} are copies of one run. Only the second is counted."
            )
        kept.append(furthest)
    return kept


def _are_copies(one: Run, other: Run) -> bool:
    """Whether they began at the same moment or, if that is unknown, logged their first row equally soon."""
    if one.seed != other.seed:
        return False
    if one.start and other.start:
        settings = [experiment_settings(run.settings) | _ANY_LENGTH for run in (one, other)]
        return one.start == other.start and settings[0] == settings[1]
    seconds = [list(run.train.get("seconds", ()))[:1] for run in (one, other)]
    settings = [run.settings | _ANY_LENGTH for run in (one, other)]
    return seconds[0] == seconds[1] and settings[0] == settings[1]


def grouped(runs: Sequence[Run], belong: Callable[[Run, Run], bool]) -> list[list[Run]]:
    return merged([[run] for run in runs], lambda one, other: belong(one[0], other[0]))


def merged(groups: Sequence[list[Run]], belong: Callable[[list[Run], list[Run]], bool]) -> list[list[Run]]:
    """Each group joins the first earlier one that it belongs with. A joined group is sorted by seed."""
    merged: list[list[Run]] = []
    for group in groups:
        if same := next((earlier for earlier in merged if belong(earlier, group)), None):
            same.extend(group)
            same.sort(key=lambda run: run.seed)
        else:
            merged.append(group)
    return merged


def _runs_under(folder: Path, seen: set[Path]) -> list[Path]:
    if folder.resolve() in seen:
        return []
    seen.add(folder.resolve())
    logs = ("train.log", "train.csv", "eval.csv", RUN_INFO.file)
    if RUN_CONFIG.exists_in(folder) and any((folder / log).is_file() for log in logs):
        return [folder]
    if RUN_INFO.exists_in(folder) and (folder / "train.log").is_file():
        logger.warning(f"{folder / RUN_CONFIG.file} is missing, so that run is left out.")
    children = [child for child in sorted(folder.iterdir()) if child.is_dir() and child.name[0] != "."]
    return [run for child in children for run in _runs_under(child, seen)]


def _has_practised(settings: Mapping[str, Any], counters: Sequence[Mapping[str, Any]]) -> bool:
    """Judged by the run's logs and last checkpoint, or by its settings if it has neither."""
    if steps := [each["env_steps"] for each in counters if "env_steps" in each]:
        return any(steps)
    backend = all_backends().get(str(settings["rlbench.backend"]))
    return not (
        (backend is not None and not backend.has_env)
        or not settings.get("framework.train_envs", 1)
        or settings.get(BUDGET_KEY, math.inf) <= settings.get("framework.demo_iterations", 0)
    )


def _saved_scores(checkpoints: Checkpoints) -> list[Numbers]:
    try:
        return checkpoints.scores()
    except DamagedError:  # The report needs nothing else of them.
        return []


def _read_settings(folder: Path) -> dict[str, Any]:
    settings, path = flatten(RUN_CONFIG.read(folder)), folder / RUN_CONFIG.file
    if any(key not in settings for key in _IDENTITY) or type(settings.get("framework.start_seed")) is not int:
        raise ArmkitError(f"{path} is not a config that a run saved. Leave this run out.")
    # A run from before this setting existed belongs with a later one that has its default.
    if settings.get("rlbench.gripper_threshold") == FLAG_THRESHOLD:
        settings["rlbench.gripper_threshold"] = None
    return settings


def _columns(rows: Sequence[Numbers]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, math.nan) for row in rows], np.float64) for name in names}
