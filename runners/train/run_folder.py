"""Run folders: choosing one, holding it against a second writer, and recording what it was run with."""

import itertools
import platform
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from armkit.envs.config import tasks_title
from armkit.envs.identity import EnvIdentity
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RESULT, RUN_CONFIG, RUN_INFO
from armkit.helpers.locks import Lock
from armkit.helpers.settings import from_plain, read_value
from armkit.runners.policy.checkpoints import RUN_LOCK, TRAINING_FILE, Checkpoints
from armkit.runners.train.config import FOLDER_KEYS, SOURCE_KEY, FrameworkConfig, RunConfig
from armkit.runners.train.provenance import Provenance, find_source, read_provenance

if TYPE_CHECKING:
    from armkit.runners.train.trainer import Progress

_RUN_NAME = re.compile(r"seed(\d+)(?:-(\d+))?")
_LOCK_SECONDS = 0.5
"""Longer than `is_running` holds the lock."""


class RunGroup:
    """The folder that holds one setting's seeds: `seed3`, and `seed3-2` if that seed is run again."""

    def __init__(self, settings: Mapping[str, Any], sweep_label: str) -> None:
        """Of the settings by dotted key, only those that say where a run goes need be valid."""
        where = {name: settings[f"framework.{name}"] for name in ("logdir", "seeds", "start_seed", "resume")}
        self._framework = from_plain(FrameworkConfig, where, prefix="framework.")
        parts = [settings["method.name"], settings["recipe"], settings["rlbench.backend"], sweep_label]
        name = "-".join(part.replace("/", "_") for part in parts if part)
        tasks = read_value("rlbench.tasks", settings["rlbench.tasks"], tuple[str, ...])
        title = tasks_title(settings["rlbench.task"], tasks)
        self.folder = Path(self._framework.logdir).expanduser() / title / name

    def claim(self) -> Iterator[tuple[Path, int, int]]:
        """For each seed in turn: its folder, the seed, and the first seed of this series."""
        framework, first = self._framework, self._first_seed()
        for offset in range(framework.seeds):
            if first is None or (framework.start_seed is None and not framework.resume):
                run, seed = self._next_free_seed()
                first = seed if first is None else first
            else:
                seed = first + offset
                run = self._folder_of(seed)
            yield run, seed, first

    def resumed(self) -> dict[int, Path]:
        """The runs that have begun and that `claim` will go on with, by their place among its seeds."""
        first, seeds = self._first_seed(), self._framework.seeds
        if first is None or not self._framework.resume:
            return {}
        latest = {seed - first: run for (seed, _), run in sorted(self._runs().items())}
        return {
            place: run for place, run in latest.items() if 0 <= place < seeds and RUN_CONFIG.exists_in(run)
        }

    def _runs(self) -> dict[tuple[int, int], Path]:
        matches = ((_RUN_NAME.fullmatch(path.name), path) for path in self.folder.glob("seed*"))
        return {(int(match[1]), int(match[2] or 1)): path for match, path in matches if match}

    def _first_seed(self) -> int | None:
        """The seed that was given, or else that of the latest series to resume. None takes a free one."""
        if self._framework.start_seed is not None or not self._framework.resume:
            return self._framework.start_seed
        runs = self._runs()
        if not runs:
            return None
        starts = {key: start for key, run in runs.items() if (start := read_start(run))}
        latest = max(starts, key=starts.__getitem__, default=min(runs))
        return starts[latest][1] if starts and self._framework.seeds > 1 else latest[0]

    def _next_free_seed(self) -> tuple[Path, int]:
        start = max((seed + 1 for seed, _ in self._runs()), default=0)
        seed = next(seed for seed in itertools.count(start) if self._create(f"seed{seed}"))
        return self.folder / f"seed{seed}", seed

    def _folder_of(self, seed: int) -> Path:
        earlier = [run for key, run in sorted(self._runs().items()) if key[0] == seed]
        if earlier and self._framework.resume:
            return earlier[-1]
        names = itertools.chain([f"seed{seed}"], (f"seed{seed}-{n}" for n in itertools.count(2)))
        return self.folder / next(name for name in names if self._create(name))

    def _create(self, name: str) -> bool:
        """Making the folder is the claim, so two runs started at once cannot get the same one."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (self.folder / name).mkdir()
                return True
        except OSError as error:
            raise ArmkitError(
                f"Cannot create a run in {self.folder}: {error.strerror}. Choose another framework.logdir."
            ) from error
        return False


def hold(run: Path) -> Lock:
    """Lock the run, so that this process is its only writer."""
    busy = f"Another process is training in {run}. Stop it, or leave out framework.resume for a new run."
    return Lock(run / RUN_LOCK, busy=busy, timeout=_LOCK_SECONDS)


def is_run(folder: Path) -> bool:
    """Looks for files that only armkit writes. A user's folder may have a config.yaml and checkpoints."""
    if any(folder.glob(f"checkpoints/[0-9]*/{TRAINING_FILE}")):
        return True
    with suppress(ArmkitError):
        return read_start(folder) is not None
    return False


def read_start(run: Path) -> tuple[str, int] | None:
    """When the run began and the first seed of its series, if it says."""
    if not RUN_INFO.exists_in(run):
        return None
    match RUN_INFO.read(run):
        case {"started": str(started), "first_seed": int(first_seed)}:
            return started, first_seed
    raise RUN_INFO.damaged(run / RUN_INFO.file, "it does not say when the run began")


def record_start(
    run: Path, config: RunConfig, progress: "Progress", *, device: str, first_seed: int, trains: bool
) -> None:
    """Write config.yaml, and run.json: when and where the run began, with which code, and on what."""
    # `refill_replay` discards practice, so it is never saved: a user has to ask each time.
    RUN_CONFIG.write(
        run, replace(config, framework=replace(config.framework, refill_replay=False)).settings()
    )
    if RUN_INFO.exists_in(run):
        notes = RUN_INFO.read(run)
    else:
        env = config.rlbench
        notes = {
            "started": datetime.now(UTC).isoformat(timespec="microseconds"),
            "seed": config.framework.start_seed,
            "first_seed": first_seed,
            # So that the same command finds this folder after one of these defaults has changed.
            "folder_defaults": {
                key: value
                for key, value in config.by_key().items()
                if key in FOLDER_KEYS and key not in config.given
            },
            # Likewise after `rlbench.tasks=all` has come to mean more.
            "all_tasks": list(config.backend.tasks()) if env.tasks and env.demo_path is None else [],
            "device": device,
            "versions": _versions(),
            "git_commit": _git_commit(),
        }
    RUN_INFO.write(run, notes | {"provenance": asdict(_provenance(run, config, progress, trains))})


def _provenance(run: Path, config: RunConfig, progress: "Progress", trains: bool) -> Provenance:
    framework = config.framework
    if Checkpoints(run).updates():
        known = read_provenance(run, {SOURCE_KEY: framework.init_from})
    else:
        known = Provenance(
            demo_digest=progress.demo_digest,
            held_out_digest=progress.held_out_digest,
            source=find_source(framework.init_from),
        )
    awaits_test = framework.test_episodes and not RESULT.exists_in(run)
    if not (trains or awaits_test):
        return known  # The run has ended, so it keeps the environment that it ran in.
    return replace(known, environment=EnvIdentity.of(config.code, config.rlbench).seen_from(run))


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("armkit", "torch", "numpy", "mujoco"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _git_commit() -> str | None:
    """The commit of armkit's own checkout, if it runs from one."""
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(
                command, cwd=checkout, capture_output=True, text=True, check=True
            ).stdout.strip()
    return None
