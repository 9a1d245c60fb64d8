"""The settings under which a run goes on, and those that the rest of its command takes from it."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from armkit.envs.backends import Backend
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RESULT, RUN_CONFIG, VALIDATION_SCORES, earlier_settings
from armkit.helpers.settings import flatten
from armkit.runners.policy.checkpoints import Checkpoints, read_metadata
from armkit.runners.policy.demo_scene import placed_in
from armkit.runners.policy.safety import LIMIT_SETTINGS, safeguards
from armkit.runners.train.budget import SCHEDULE, SHARED_OUT, fit_evaluation
from armkit.runners.train.config import (
    BUDGET_KEY,
    COUNTS_KEY,
    DEMOS_KEY,
    EPISODES_KEY,
    SOURCE_KEY,
    RunConfig,
    experiment_settings,
)
from armkit.runners.train.provenance import check_same_environment

logger = logging.getLogger(__name__)

MOVE_LIMITS = ("max_step", "max_tilt", "max_turn")
"""The `rlbench.*` settings that a robot's run may narrow as it goes on."""
_MOVE_KEYS = tuple(f"rlbench.{name}" for name in MOVE_LIMITS)
_DEMO_UPDATES_KEY = "framework.demo_iterations"
_RULE_KEY = "rlbench.keypoints.rule"
"""A run saves the rule that `auto` chose."""


def resumed_config(run: Path, config: RunConfig) -> tuple[RunConfig, set[str]]:
    """The config to go on under, and the keys in which it may differ from the run's.

    Where only armkit's defaults have changed since, the run keeps its own. Another experiment is refused.
    """
    wanted, updates = flatten(config.settings()), Checkpoints(run).updates()
    if not RUN_CONFIG.exists_in(run):
        if updates:
            logger.warning(f"{run / RUN_CONFIG.file} is missing, so these settings are taken for the run's.")
            check_same_environment(run, config)
        return config, set(wanted)
    saved = _saved_settings(run, config)
    wanted, kept = _carried_over(run, saved, config, has_learned=any(updates))
    # Or demos that were added since would join in.
    wanted[COUNTS_KEY] = saved[COUNTS_KEY] or wanted[COUNTS_KEY]
    if config.rlbench.demo_path is not None and DEMOS_KEY not in config.given:
        wanted[DEMOS_KEY] = saved[DEMOS_KEY]
    if wanted[_RULE_KEY] == "auto":
        wanted[_RULE_KEY] = saved[_RULE_KEY]
    then, now = experiment_settings(saved), experiment_settings(wanted)
    is_extended = isinstance(then[BUDGET_KEY], int) and now[BUDGET_KEY] > then[BUDGET_KEY]
    if is_extended:
        del now[BUDGET_KEY]
    for key in (EPISODES_KEY, *_refitted(run, config)):  # A robot's time may run short, or more may be found.
        del now[key]
    if config.backend.is_robot:
        for key in _narrowed(run, saved, wanted, config.backend):
            del now[key]
            if RESULT.exists_in(run) and not is_extended:  # The command's later seeds may have need of it.
                logger.warning(f"{run} has finished, so it keeps its own {key}.")
                wanted[key] = saved[key]
    if _would_start_blind(saved, config) and not any(updates) and (first := now.pop(_DEMO_UPDATES_KEY)):
        logger.warning(f"{run} has made no update, so it makes {first} on its demos before it practises.")
    if changed := [key for key in now if now[key] != then.get(key, now[key])]:
        changes = ", ".join(f"{key} was {saved[key]} and is now {wanted[key]}" for key in changed)
        raise ArmkitError(
            f"Cannot resume with other settings than in {run / RUN_CONFIG.file}: {changes}. {BUDGET_KEY} "
            "may rise, and settings of the machine and of logging may change, but not those of the "
            "experiment. Restore them, or leave out framework.resume for a new run."
        )
    if updates:
        check_same_environment(run, config)
    if kept:
        logger.warning(f"Defaults have changed since {run} began. It keeps its own {', '.join(kept)}.")
    return _with(config, wanted), {key for key in wanted if wanted[key] != saved.get(key)}


def following(run: Path, config: RunConfig, *, has_learned: bool = False) -> RunConfig:
    """With the budget and the defaults that this run goes on with: for itself, or for a later seed."""
    wanted, _ = _carried_over(run, _saved_settings(run, config), config, has_learned=has_learned)
    return _with(config, wanted)


def with_budget_of(run: Path, config: RunConfig) -> RunConfig:
    """For another experiment of the same sweep."""
    if EPISODES_KEY in config.given or not (most := _saved_settings(run, config)[EPISODES_KEY]):
        return config
    return replace(
        config, framework=fit_evaluation(replace(config.framework, max_episodes=most), config.given)
    )


def _saved_settings(run: Path, config: RunConfig) -> dict[str, Any]:
    saved, wanted = flatten(RUN_CONFIG.read(run)), flatten(config.settings())
    # A plug-in may have gained settings.
    if lacking := [key for key in wanted if key not in saved and not key.startswith("method.")]:
        raise RUN_CONFIG.damaged(run / RUN_CONFIG.file, f"it lacks {lacking[0]}")
    return saved


def _carried_over(
    run: Path, saved: Mapping[str, Any], config: RunConfig, *, has_learned: bool
) -> tuple[dict[str, Any], list[str]]:
    """Every setting, with the run's own for some that were not given; and which are earlier defaults."""
    wanted, refitted = flatten(config.settings()), _refitted(run, config)
    # Leaving these out must not lift a robot's budget, or forget where the weights came from.
    own = [EPISODES_KEY, SOURCE_KEY]
    if saved[SOURCE_KEY] and (SOURCE_KEY not in config.given or wanted[SOURCE_KEY] == saved[SOURCE_KEY]):
        own += [f"rlbench.{name}" for name in LIMIT_SETTINGS]  # They came from the source, which may be gone.
    if config.backend.is_robot:  # Nor undo a narrowing.
        own += [key for key in _MOVE_KEYS if saved[key] is not None and not _is_less(wanted[key], saved[key])]
    # Or more updates would change the learning rate of those that were already planned.
    own += [key for key in SCHEDULE if key in saved]
    if (saved[EPISODES_KEY] or wanted[EPISODES_KEY]) and not refitted:
        own += SHARED_OUT
    wanted |= {key: saved[key] for key in own if key not in config.given}
    fresh = {*config.given, *refitted, _RULE_KEY, COUNTS_KEY}
    if _would_start_blind(saved, config) and not has_learned:
        fresh.add(_DEMO_UPDATES_KEY)
    kept = {
        key: value
        for key, value in earlier_settings(config.method.name, config.recipe).items()
        if key not in fresh and saved.get(key) == value != wanted[key]
    }
    return wanted | kept, list(kept)


def _refitted(run: Path, config: RunConfig) -> tuple[str, ...]:
    """Until something has been scored, a budget that is given is shared out anew."""
    is_unscored = not (VALIDATION_SCORES.exists_in(run) or RESULT.exists_in(run))
    return SHARED_OUT if is_unscored and EPISODES_KEY in config.given else ()


def _would_start_blind(saved: Mapping[str, Any], config: RunConfig) -> bool:
    """Whether these settings have a robot practise from update 0, as an earlier release allowed."""
    practises = config.backend.is_robot and saved["framework.train_envs"]
    return bool(practises and not (saved[_DEMO_UPDATES_KEY] or saved[SOURCE_KEY]))


def _narrowed(run: Path, saved: Mapping[str, Any], wanted: Mapping[str, Any], backend: Backend) -> list[str]:
    """Those limits that are now less than the ones in force, which the demos set where no setting does."""
    changed = [key for key in _MOVE_KEYS if wanted[key] != saved[key]]
    checkpoints = Checkpoints(run)
    if not (changed and (updates := checkpoints.updates())):
        return changed
    metadata = placed_in(read_metadata(checkpoints.path(updates[-1])), backend)
    _, limits = safeguards(metadata.spec, metadata)
    of_policy = dict(zip(_MOVE_KEYS, (limits.step, limits.tilt, limits.turn), strict=True))
    for key in changed:
        in_force = of_policy[key] if saved[key] is None else saved[key]
        if not _is_less(wanted[key], in_force):
            raise ArmkitError(
                f"Cannot resume {run} with {key}={wanted[key]}: its limit is {in_force:.3g}, and may only be "
                "narrowed. Give less, or leave that setting out."
            )
    # Without the demos' orientations, there is nothing to measure a tilt or a turn from.
    return [key for key in changed if len(limits.orientations) or key == "rlbench.max_step"]


def _is_less(limit: float | None, other: float | None) -> bool:
    """None is no limit."""
    return limit is not None and (other is None or limit < other)


def _with(config: RunConfig, settings: Mapping[str, Any]) -> RunConfig:
    if settings == flatten(config.settings()):
        return config
    return RunConfig.of(settings, config.given, config.code)
