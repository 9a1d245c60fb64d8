"""Run folders read back, and grouped into experiments whose runs differ only in their seed."""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RESULT, RUN_CONFIG
from armkit.helpers.settings import flatten

Columns = dict[str, NDArray[np.float64]]

_IDENTITY = ("rlbench.task", "method.name", "recipe", "rlbench.backend")
# Settings that change where a run goes and what it writes, but not what it learns.
_BOOKKEEPING = {"replay.path"} | {
    f"framework.{name}"
    for name in (
        "start_seed",
        "seeds",
        "resume",
        "logdir",
        "max_minutes",
        "log_freq",
        "save_freq",
        "keep_checkpoints",
        "tensorboard_logging",
        "csv_logging",
        "videos",
    )
}


@dataclass(frozen=True)
class Score:
    """A run's final test."""

    success_rate: float
    interval: tuple[float, float]
    invalid_action_rate: float
    episodes: int


@dataclass(frozen=True)
class Run:
    path: Path
    settings: dict[str, Any]
    train: Columns
    eval: Columns
    score: Score | None

    @property
    def seed(self) -> int:
        return self.settings["framework.start_seed"]

    def total(self, column: str) -> float | None:
        """How far a counter such as `update` has come, if it was logged."""
        logged = np.concatenate([log.get(column, []) for log in (self.train, self.eval)])
        return float(np.nanmax(logged)) if np.isfinite(logged).any() else None


@dataclass(frozen=True)
class Experiment:
    runs: list[Run]
    differences: str
    """The settings that set it apart from others of the same task, method, recipe and backend."""

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    @property
    def task(self) -> str:
        return str(self.settings["rlbench.task"])

    @property
    def label(self) -> str:
        _, method, recipe, backend = _identity(self.settings)
        return f"{method} ({recipe}), {backend}" + (f", {self.differences}" if self.differences else "")


def read_experiments(paths: Sequence[Path]) -> list[Experiment]:
    """Every run at or under the paths, each counted once."""
    folders = {folder.resolve(): folder for path in paths for folder in _find_runs(path)}
    groups: list[list[Run]] = []
    for run in sorted(map(_read_run, folders.values()), key=lambda run: (_identity(run.settings), run.seed)):
        same = next((group for group in groups if not _differing([group[0], run])), None)
        if same is None:
            groups.append([run])
        else:
            same.append(run)
    experiments = []
    for group in groups:
        settings = group[0].settings
        peers = [other[0] for other in groups if _identity(other[0].settings) == _identity(settings)]
        differences = ", ".join(f"{key}={settings.get(key)}" for key in _differing(peers))
        experiments.append(Experiment(group, differences))
    return experiments


def _identity(settings: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(str(settings[key]) for key in _IDENTITY)


def _differing(runs: Sequence[Run]) -> list[str]:
    keys = sorted({key for run in runs for key in run.settings} - _BOOKKEEPING)
    return [key for key in keys if any(run.settings.get(key) != runs[0].settings.get(key) for run in runs)]


def _find_runs(path: Path) -> list[Path]:
    if not path.is_dir():
        raise ArmkitError(f"{path} is not a folder. Give a run, or a folder that holds runs.")
    runs = _runs_under(path, set())
    if not runs:
        raise ArmkitError(f"No runs under {path}: a run is a folder with config.yaml and train.log.")
    return runs


def _runs_under(folder: Path, seen: set[Path]) -> list[Path]:
    if folder.resolve() in seen:
        return []
    seen.add(folder.resolve())
    logs = ("train.log", "train.csv", "eval.csv")
    if RUN_CONFIG.exists_in(folder) and any((folder / log).is_file() for log in logs):
        return [folder]
    children = [child for child in sorted(folder.iterdir()) if child.is_dir() and child.name[0] != "."]
    return [run for child in children for run in _runs_under(child, seen)]


def _read_run(folder: Path) -> Run:
    return Run(
        folder,
        _read_settings(folder),
        _read_columns(folder / "train.csv"),
        _read_columns(folder / "eval.csv"),
        _read_score(folder),
    )


def _read_settings(folder: Path) -> dict[str, Any]:
    settings, path = flatten(RUN_CONFIG.read(folder)), folder / RUN_CONFIG.file
    if any(key not in settings for key in _IDENTITY) or type(settings.get("framework.start_seed")) is not int:
        raise ArmkitError(f"{path} is not a config that a run saved. Leave this run out.")
    return settings


def _read_columns(path: Path) -> Columns:
    if not path.is_file():
        return {}
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    # A live or killed run may be in the middle of its last line.
    reader = csv.reader(text.split("\n")[:-1])
    header = next(reader, [])
    if header and "update" not in header:
        raise ArmkitError(
            f"{path} has no 'update' column. Restore the file that the run wrote, or remove it."
        )
    rows = []
    for row in filter(any, reader):
        try:
            rows.append([float(cell) if cell else math.nan for _, cell in zip(header, row, strict=True)])
        except ValueError:
            raise ArmkitError(
                f"{path}, line {reader.line_num} is not a row of {len(header)} numbers. Fix or remove it."
            ) from None
    return dict(zip(header, np.array(rows).T, strict=True)) if rows else {}


def _read_score(folder: Path) -> Score | None:
    if not RESULT.exists_in(folder):
        return None
    result, path = RESULT.read(folder), folder / RESULT.file
    try:
        low, high = result["interval"]
        return Score(
            float(result["success_rate"]),
            (float(low), float(high)),
            float(result["invalid_action_rate"]),
            len(result["episodes"]),
        )
    except (ValueError, KeyError, TypeError) as error:
        raise ArmkitError(f"{path} is not the result of a final test. Restore or remove it.") from error
