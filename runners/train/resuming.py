"""A resumed run starts from its saved config, and only the keys that the user gave override that."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from armkit.envs.backends import Backend
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RESULT, RUN_CONFIG, VALIDATION_SCORES
from armkit.helpers.settings import flatten, read_value
from armkit.runners.policy.checkpoints import Checkpoints, read_metadata
from armkit.runners.policy.demo_scene import placed_in
from armkit.runners.policy.safety import safeguards
from armkit.runners.train.budget import SHARED_OUT, Budget, fit_evaluation
from armkit.runners.train.config import (
    BUDGET_KEY,
    CEILING_KEY,
    COUNTS_KEY,
    DEMO_UPDATES_KEY,
    DEMOS_KEY,
    EPISODES_KEY,
    FOLDER_KEYS,
    SOURCE_KEY,
    RunConfig,
    experiment_settings,
)
from armkit.runners.train.init_from import LIMIT_KEYS, is_no_wider
from armkit.runners.train.provenance import check_same_environment

logger = logging.getLogger(__name__)

MOVE_LIMITS = ("max_step", "max_tilt", "max_turn")
"""The `rlbench.*` settings that a robot's run may narrow as it goes on."""
_MOVE_KEYS = tuple(f"rlbench.{name}" for name in MOVE_LIMITS)
_RULE_KEY = "rlbench.keypoints.rule"
FROM_DEMOS = (DEMOS_KEY, COUNTS_KEY, "rlbench.variation", _RULE_KEY)
"""Unless they are given, a run works these out from its stored demos, and saves the result.
Another seed inherits them only if it has the same demos."""
_OF_ONE_COMMAND = (
    *FOLDER_KEYS,
    *(f"framework.{key}" for key in ("seeds", "start_seed", "resume", "refill_replay", "max_minutes")),
)
"""They say which run a command means and what to do with it this time, so no later command inherits them."""
_ONLY_WITH = {
    "framework.ray_address": "framework.workers",
    "framework.env_gpu": "framework.workers",
    "replay.use_disk": "replay.use_gpu",
    "replay.use_gpu": "replay.use_disk",
}
"""A saved setting of the machine may contradict a new value of another, and is dropped if that changes."""


def read_saved(run: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The run's config by dotted key. It must have all of `settings`, but a plug-in may have gained some."""
    saved = flatten(RUN_CONFIG.read(run))
    if lacking := [key for key in settings if key not in saved and not key.startswith("method.")]:
        raise RUN_CONFIG.damaged(run / RUN_CONFIG.file, f"it lacks {lacking[0]}")
    return saved


def inherited(
    saved: Mapping[str, Any], settings: Mapping[str, Any], given: Collection[str], backend: Backend
) -> dict[str, Any]:
    """The saved settings that replace a command's `settings`, in any seed of the experiment."""

    def is_changed(key: str) -> bool:
        then, now = (str(read_value(key, each[key], bool | str | None)).lower() for each in (saved, settings))
        return key in given and now != then

    left_out = {*given, *_OF_ONE_COMMAND, *FROM_DEMOS}
    left_out.update(key for key, other in _ONLY_WITH.items() if is_changed(other))
    if EPISODES_KEY in given:
        left_out.update(SHARED_OUT)
    if backend.is_robot:  # A limit that its driver has narrowed since counts as given.
        left_out.update(key for key in LIMIT_KEYS if not is_no_wider(saved[key], backend.settings.get(key)))
    if _would_practise_untrained(saved, backend):
        left_out.add(DEMO_UPDATES_KEY)
    return {key: saved[key] for key in settings if key in saved and key not in left_out}


def following(run: Path, config: RunConfig) -> RunConfig:
    """The config of a later seed, with all that it inherits from this run."""
    return _with(config, _inheriting(run, read_saved(run, config.by_key()), config))


def with_budget_of(run: Path, config: RunConfig) -> RunConfig:
    """For another experiment of the same sweep."""
    if EPISODES_KEY in config.given or not (most := read_saved(run, config.by_key())[EPISODES_KEY]):
        return config
    framework = replace(config.framework, max_episodes=most)
    return replace(config, framework=fit_evaluation(framework, config.given))


def resumed_config(run: Path, config: RunConfig) -> tuple[RunConfig, set[str]]:
    """For a run that is about to go on: its config, and the keys in which that differs from the saved one."""
    saved = {}
    if RUN_CONFIG.exists_in(run):
        config = continuing(run, config, warn=logger.warning)
        saved = flatten(RUN_CONFIG.read(run))
    if Checkpoints(run).updates():
        if not saved:
            logger.warning(f"{run / RUN_CONFIG.file} is missing, so these settings are taken for the run's.")
        check_same_environment(run, config)
    return config, {key for key, value in config.by_key().items() if not saved or value != saved.get(key)}


def continuing(run: Path, config: RunConfig, warn: Callable[[str], None] = logger.debug) -> RunConfig:
    """The config with which a run goes on. A given value that would make it another experiment is refused."""
    has_learned = any(Checkpoints(run).updates())
    saved = read_saved(run, config.by_key())
    # Without FROM_DEMOS, demos that were added since would join in.
    its_own = (*FROM_DEMOS, DEMO_UPDATES_KEY) if has_learned else FROM_DEMOS
    wanted = _inheriting(run, saved, config) | {key: saved[key] for key in its_own if key not in config.given}
    wanted = _with(config, wanted).by_key()  # A damaged value is refused before it is compared.
    # An earlier release did not count its demos.
    wanted[COUNTS_KEY] = saved[COUNTS_KEY] or config.rlbench.demo_counts
    if wanted[_RULE_KEY] == "auto":
        wanted[_RULE_KEY] = saved[_RULE_KEY]

    may_change = {EPISODES_KEY, CEILING_KEY}  # Time may run short, or more may be found.
    if _may_share_anew(run, config):
        may_change.update(SHARED_OUT)
    if is_extended := isinstance(saved[BUDGET_KEY], int) and wanted[BUDGET_KEY] > saved[BUDGET_KEY]:
        may_change.add(BUDGET_KEY)
    if config.backend.is_robot:
        for key in _narrowed(run, saved, wanted, config.backend):
            may_change.add(key)
            if RESULT.exists_in(run) and not is_extended:  # The command's later seeds may still need it.
                warn(f"{run} has finished, so it keeps its own {key}.")
                wanted[key] = saved[key]
    first = wanted[DEMO_UPDATES_KEY]
    if first and _would_practise_untrained(saved, config.backend) and not has_learned:
        may_change.add(DEMO_UPDATES_KEY)
        warn(f"{run} has made no update, so it makes {first} on its demos before it practises.")

    then, now = experiment_settings(saved), experiment_settings(wanted)
    if changed := [key for key in now if key not in may_change and now[key] != then.get(key, now[key])]:
        changes = ", ".join(f"{key} was {saved[key]} and is now {wanted[key]}" for key in changed)
        raise ArmkitError(
            f"Cannot resume with other settings than in {run / RUN_CONFIG.file}: {changes}. {BUDGET_KEY} "
            "may rise, and settings of the machine and of logging may change, but not those of the "
            "experiment. Restore them, or leave out framework.resume for a new run."
        )
    config = _with(config, wanted)
    made, allowed = max(Checkpoints(run).updates(), default=0), Budget.of(config).updates
    if saved[CEILING_KEY] and made > allowed:
        raise ArmkitError(
            f"Cannot resume {run} with a budget of {allowed} updates, since it has extended itself to "
            f"{made}. Leave the budget as it was, or set {BUDGET_KEY} to {made} or more."
        )
    return config


def _inheriting(run: Path, saved: Mapping[str, Any], config: RunConfig) -> dict[str, Any]:
    """The config's settings, with those that it inherits from a run."""
    wanted = config.by_key()
    if not (_may_share_anew(run, config) and any(wanted[k] != saved[k] for k in (EPISODES_KEY, BUDGET_KEY))):
        wanted |= {key: saved[key] for key in SHARED_OUT if key not in config.given}
    return wanted | inherited(saved, wanted, config.given, config.backend)


def _may_share_anew(run: Path, config: RunConfig) -> bool:
    """Until something has been scored, a budget that is given is shared out again among the evaluations."""
    return EPISODES_KEY in config.given and not (VALIDATION_SCORES.exists_in(run) or RESULT.exists_in(run))


def _would_practise_untrained(saved: Mapping[str, Any], backend: Backend) -> bool:
    """Whether these settings have a robot practise from update 0, as an earlier release allowed."""
    practises = backend.is_robot and saved["framework.train_envs"]
    return bool(practises and not (saved[DEMO_UPDATES_KEY] or saved[SOURCE_KEY]))


def _narrowed(run: Path, saved: Mapping[str, Any], wanted: Mapping[str, Any], backend: Backend) -> list[str]:
    """Those limits that are now less than the ones in force, which the demos set where no setting does."""
    changed = [key for key in _MOVE_KEYS if wanted[key] != saved[key]]
    checkpoints = Checkpoints(run)
    if not (changed and (updates := checkpoints.updates())):
        return changed
    metadata = placed_in(read_metadata(checkpoints.path(updates[-1])), backend)
    _, limits = safeguards(metadata)
    of_policy = dict(zip(_MOVE_KEYS, (limits.step, limits.tilt, limits.turn), strict=True))
    for key in changed:
        in_force = of_policy[key] if saved[key] is None else saved[key]
        if is_no_wider(in_force, wanted[key]):
            raise ArmkitError(
                f"Cannot resume {run} with {key}={wanted[key]}: its limit is {in_force:.3g}, and may only be "
                "narrowed. Give less, or leave that setting out."
            )
    # Without the demos' orientations, there is nothing to measure a tilt or a turn from.
    return [key for key in changed if len(limits.orientations) or key == "rlbench.max_step"]


def _with(config: RunConfig, settings: Mapping[str, Any]) -> RunConfig:
    return config if settings == config.by_key() else RunConfig.of(settings, config.given, config.code)
