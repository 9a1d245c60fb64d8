"""What a run learnt from: its environment, demos and initial weights. Its settings only name them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from armkit.envs.identity import EnvIdentity
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import PROGRESS, RUN_CONFIG, RUN_INFO, Document
from armkit.helpers.settings import flatten
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.policy.own_tasks import check_own_tasks_named
from armkit.runners.train.config import SOURCE_KEY, RunConfig


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Each is None if it is not known."""

    environment: EnvIdentity | None = None
    demo_digest: str | None = None
    held_out_digest: str | None = None
    source: Source | None = None


@dataclass(frozen=True, kw_only=True)
class Source:
    """The run of `framework.init_from`."""

    settings: dict[str, Any]
    checkpoint: list[str]
    """The names under which the weights were taken: `best`, `last` or an update."""
    provenance: Provenance


def recorded_provenance(run: Path) -> Provenance | None:
    """None for a run of an earlier release."""
    recorded = RUN_INFO.read(run).get("provenance") if RUN_INFO.exists_in(run) else None
    try:
        return None if recorded is None else _reader().validate_python(recorded)
    except ValidationError as error:
        raise RUN_INFO.damaged(run / RUN_INFO.file, "its provenance cannot be read") from error


def read_provenance(
    run: Path, settings: Mapping[str, Any], later: frozenset[Path] = frozenset()
) -> Provenance:
    """As recorded, or else as far as the run's other files tell.

    `later` holds the runs that were initialised from this one, so that a cycle of `init_from` ends.
    """
    with suppress(ArmkitError):
        if recorded := recorded_provenance(run):
            return recorded
    progress = latest_progress(run)
    return Provenance(
        demo_digest=progress.get("demo_digest"),
        held_out_digest=progress.get("held_out_digest"),
        source=find_source(settings.get(SOURCE_KEY), later | {run.resolve()}),
    )


def latest_progress(run: Path) -> Document:
    """The newest `progress.json` that can be read, or an empty one."""
    checkpoints = Checkpoints(run)
    for update in reversed(checkpoints.updates()):
        with suppress(ArmkitError):
            return PROGRESS.read(checkpoints.path(update))
    return {}


def find_source(path: str | None, later: frozenset[Path] = frozenset()) -> Source | None:
    """The run that holds the weights at `path`, if there still is one."""
    if path is None:
        return None
    run, names = Path(path), ["best"]
    if run.parent.name == "checkpoints":
        run, names = run.parents[1], [run.name]
    with suppress(ArmkitError, OSError):
        if run.resolve() in later or not RUN_CONFIG.exists_in(run):
            return None
        settings, checkpoints = flatten(RUN_CONFIG.read(run)), Checkpoints(run)
        best = checkpoints.best(checkpoints.scores())
        # A run prints its best checkpoint by its update, which differs from seed to seed.
        if names == [str(max(checkpoints.updates(), default=None) if best is None else best)]:
            names.append("best")
        return Source(settings=settings, checkpoint=names, provenance=read_provenance(run, settings, later))
    return None


def check_same_environment(run: Path, config: RunConfig) -> None:
    """Refuse to resume in another environment. A robot's driver may change, but a simulator's code not."""
    check_own_tasks_named(run, config.rlbench, config.code)
    recorded = recorded_provenance(run)
    if recorded is None or (then := recorded.environment) is None:
        return
    now = EnvIdentity.of(config.code, config.rlbench).seen_from(run)
    # A simulator with the same code is the same simulator, even if its file has moved.
    if not (now.continues(then) or (then.simulated and then.digest == now.digest)):
        was, now_is = (then.file, now.file) if then.name == now.name else (then.name, now.name)
        problem = f"it began in the environment {was}, and this is {now_is}. Name that one"
    elif then.digest != now.digest and then.simulated:
        problem = f"the code of the simulator {now.name} has changed since it began. Restore that"
    elif changed := then.changed_tasks(now):
        was, now_is = then.task_versions[changed[0]], now.task_versions[changed[0]]
        problem = (
            f"the task {changed[0]} has changed since it began, from {was} to {now_is}. Restore the task and "
            "what it imports"
        )
    else:
        return
    raise ArmkitError(
        f"Cannot resume {run}: {problem}, or leave out framework.resume for a new run, which "
        f"{SOURCE_KEY} can start from these weights."
    )


@functools.cache
def _reader() -> TypeAdapter[Provenance]:
    return TypeAdapter(Provenance)
