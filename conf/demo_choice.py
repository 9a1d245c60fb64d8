"""The settings that a run works out from its stored demos: which variation, and how many demos."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import chain
from pathlib import Path

from armkit.envs.config import EnvConfig
from armkit.envs.stored_demos import (
    has_counts,
    held_out_demos,
    took_all_demos,
    with_all_demos,
    with_demos_as_of,
    with_ever_fewer_demos,
    with_same_split,
)
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from armkit.runners.train.config import COUNTS_KEY, DEMOS_KEY, RunConfig
from armkit.runners.train.demos import demo_digest, find_demos
from armkit.runners.train.provenance import latest_progress
from armkit.runners.train.run_folder import read_start

_CHOOSE_DEMOS = {f"rlbench.{name}" for name in ("demos", "demo_path", "task", "tasks", "variation", "goals")}


def with_demos(run: RunConfig, typed: Collection[str], resumed: Path | None) -> EnvConfig:
    """`typed` are the command line's keys, and `resumed` is the folder of a run that goes on."""
    config = run.rlbench
    if COUNTS_KEY in typed and config.demo_counts:
        raise ArmkitError(f"{COUNTS_KEY} is what a run records of its demos. To take fewer, set {DEMOS_KEY}.")
    if config.demo_path is None:
        return replace(config, demo_counts=())
    if resumed:
        return _as_in(resumed, run)
    config = _with_variation(run)
    # A saved config repeats its run, unless the command points it at other demos.
    if has_counts(config) and _CHOOSE_DEMOS.isdisjoint(typed):
        return config
    took_all = took_all_demos(config) and DEMOS_KEY not in typed
    path, config = str(config.demo_path), replace(config, demo_counts=())
    if took_all or DEMOS_KEY not in {*run.given, *run.backend.settings}:
        return with_all_demos(path, config)
    return with_same_split(path, config) if config.holdout else config


def _as_in(resumed: Path, run: RunConfig) -> EnvConfig:
    """The demos that the run began with. Their folder may have gained others since, or be gone."""
    config = run.rlbench
    if not config.demo_counts:
        with suppress(ArmkitError, ValueError):  # A run needs neither its demos nor its date to go on.
            if start := read_start(resumed):
                began = datetime.fromisoformat(start[0]).timestamp()
                config = with_demos_as_of(began, str(config.demo_path), config)
            if config.holdout:
                config = _with_its_split(resumed, run, config)
    return config if config.demo_counts else _with_variation(replace(run, rlbench=config))


def _with_its_split(resumed: Path, run: RunConfig, by_date: EnvConfig) -> EnvConfig:
    """A copy may have lost the folders' dates, so the digests decide how many demos the run split."""
    path, progress = str(by_date.demo_path), latest_progress(resumed)

    def is_its_own(config: EnvConfig) -> bool:
        # With an environment, a run neither uses its held-out demos nor records their digest.
        held_out = [] if run.backend.has_env else held_out_demos(path, config)
        if demo_digest(held_out, config) != progress["held_out_digest"]:
            return False
        return demo_digest(find_demos(replace(run, rlbench=config), 0), config) == progress["demo_digest"]

    if not progress.get("held_out_digest"):
        return by_date
    return next(filter(is_its_own, chain([by_date], with_ever_fewer_demos(path, run.rlbench))), by_date)


def _with_variation(run: RunConfig) -> EnvConfig:
    """Saved with the run, so that it is practised and scored in its demos' variation, wherever they are."""
    config = run.rlbench
    path, is_unset = config.demo_path, config.variation is None and not config.goals
    if path is None or not (is_unset and run.backend.has_variations):
        return config
    if not run.backend.defaults_to_variation_0:
        (demo,) = load_demos(path, task=config.task, variation=None, limit=1)
        return replace(config, variation=demo.variation)
    # Here a run of variation 0 saves null, and may resume without its demos. A later check reports a fault.
    with suppress(ArmkitError):
        (demo,) = load_demos(path, task=config.task, variation=None, limit=1)
        return replace(config, variation=demo.variation or None)
    return config
