"""`framework.init_from`: a new run that starts from a checkpoint's weights, and at first acts as they do."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from armkit.agents.config import MethodConfig
from armkit.agents.protocol import Agent, AgentSpec
from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.formats import earlier_settings
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.settings import to_plain
from armkit.runners.evaluate.untrained import check_trained
from armkit.runners.policy.checkpoints import (
    TRAINING_FILE,
    PolicyMetadata,
    SavedPolicy,
    Tensors,
    find_checkpoint,
    read_metadata,
    read_policy,
    read_tensors,
)
from armkit.runners.policy.safety import LIMIT_SETTINGS, lie_within
from armkit.runners.train.config import SOURCE_KEY, RunConfig

logger = logging.getLogger(__name__)


def earlier_networks(path: str | None, method: str, recipe: str) -> dict[str, Any]:
    """Settings that the source's weights need, and that were this recipe's defaults when it was trained."""
    if (source := _metadata_at(path)) is None:
        return {}
    needed = source.method.settings_for_acting()
    return {
        key: value
        for key, value in earlier_settings(method, recipe).items()
        if (key, value) in needed.items()
    }


def source_limits(path: str | None, of_backend: Mapping[str, Any]) -> dict[str, Any]:
    """The source's bounds and limits, by dotted key. They never widen a backend's own."""
    if (source := _metadata_at(path)) is None:
        return {}
    kept = {}
    for name in LIMIT_SETTINGS:
        value, own = to_plain(getattr(source.rlbench, name)), of_backend.get(key := f"rlbench.{name}")
        if value is not None and (own is None or (lie_within(value, own) if np.ndim(own) else value < own)):
            kept[key] = value
    return kept


def _metadata_at(path: str | None) -> PolicyMetadata | None:
    try:
        return None if path is None else read_metadata(find_checkpoint(path))
    except ArmkitError:
        return None  # `read_source` says why, if the run still needs it.


def read_source(config: RunConfig) -> SavedPolicy | None:
    """Refuses one whose weights this run's networks could not use as they are."""
    if config.framework.init_from is None:
        return None
    try:
        source = read_policy(find_checkpoint(config.framework.init_from))
        check_trained(source.folder, config.backend)
    except ArmkitError as error:
        raise ArmkitError(f"{SOURCE_KEY}: {error}") from error
    theirs, ours, seen = source.metadata.method, config.method, source.metadata.spec.observation
    if not (isinstance(theirs, type(ours)) or isinstance(ours, type(theirs))):
        raise ArmkitError(
            f"{SOURCE_KEY}: {source.folder} holds the weights of {theirs.name}, and {ours.name} has other "
            f"networks. Use method={theirs.name}."
        )
    pairs = {
        f"method.{key}": (getattr(theirs, key), getattr(ours, key)) for key in theirs.ACTING_SETTINGS
    } | {
        "rlbench.episode_length": (seen.episode_length, config.rlbench.episode_length),
        "rlbench.goals": (source.metadata.rlbench.goals, config.rlbench.goals),
        "replay.timesteps": (seen.timesteps, config.replay.timesteps),
    }
    if len(seen.cameras) != len(config.rlbench.cameras):
        pairs["rlbench.cameras"] = seen.cameras, config.rlbench.cameras
    if misfits := {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}:
        recipe = f"recipe={source.metadata.recipe}, or " * (source.metadata.recipe != config.recipe)
        theirs_typed = " ".join(f"{key}={_typed(was)}" for key, (was, _) in misfits.items())
        raise ArmkitError(
            f"{SOURCE_KEY}: the weights in {source.folder} do not fit this run: {_differences(misfits)}. "
            f"Use {recipe}{theirs_typed}"
        )
    return source


def carry_gripper(source: SavedPolicy, shown: ObservationSpec) -> ObservationSpec:
    """How the demos are to be read: as the source reads its observations, if they show the same gripper."""
    theirs = source.metadata.spec.observation
    shown = replace(shown, time_lag=theirs.time_lag)
    if _alike(theirs.finger_range, shown.finger_range):
        shown = replace(shown, finger_range=theirs.finger_range)
    return (
        replace(shown, open_above=theirs.open_above) if _alike(theirs.open_above, shown.open_above) else shown
    )


def carry_bounds(source: SavedPolicy, spec: AgentSpec, keypoints: FloatArray) -> AgentSpec:
    """The source's action bounds, which a `conv` actor scales its output by, unless the demos leave them."""
    theirs = source.metadata.spec
    if (keypoints >= theirs.action_min[:3]).all() and (keypoints <= theirs.action_max[:3]).all():
        return replace(spec, action_min=theirs.action_min, action_max=theirs.action_max)
    if source.metadata.method.scales_actions_to_demos():
        logger.warning(
            f"{SOURCE_KEY}: the demos leave the source's action bounds, so its actions are rescaled."
        )
    return spec


def load_weights(source: SavedPolicy, agent: Agent, method: MethodConfig, spec: AgentSpec) -> None:
    """The policy; targets that equal it; the critics, if the same method trained them; and new optimisers."""
    fresh = agent.policy_state()
    if misfit := next((key for key in fresh | source.weights if not _fits(key, fresh, source.weights)), None):
        raise ArmkitError(
            f"{SOURCE_KEY}: the tensor {misfit} in {source.folder} does not fit this run's networks. "
            "Use the method.* settings in its policy.json."
        )
    agent.load_policy_state(source.weights)
    state = agent.training_state()
    trained = _training_state(source) if source.metadata.method.name == method.name else {}
    unfit = {key.partition(".")[0] for key in state if not _fits(key, state, trained)}
    for key in state:
        part, _, rest = key.partition(".")
        if (online := f"{part.removesuffix('_target')}.{rest}") in source.weights:
            state[key] = source.weights[online]
        elif part.startswith("critic") and part not in unfit:
            state[key] = trained[key]
    agent.load_training_state(state)
    afresh = " The critics start afresh." if "critic" in unfit and method.trains_a_critic() else ""
    logger.info(f"Starting from the weights in {source.folder}.{afresh}")
    _say_what_differs(source.metadata.spec, spec)


def _training_state(source: SavedPolicy) -> Tensors:
    """A checkpoint that was imported, or copied only to act, has none."""
    try:
        return read_tensors(source.folder / TRAINING_FILE)
    except DamagedError:
        return {}


def _say_what_differs(theirs: AgentSpec, ours: AgentSpec) -> None:
    was, now = theirs.observation, ours.observation
    pairs = {
        "rlbench.cameras": (was.cameras, now.cameras),
        "rlbench.camera_resolution": (was.resolution, now.resolution),
        "rlbench.scene_bounds": (theirs.scene_bounds, ours.scene_bounds),
        "the range of the gripper's joints": (was.finger_range, now.finger_range),
        "the width at which the gripper is open": (was.open_above, now.open_above),
    }
    if changed := {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}:
        logger.warning(
            f"{SOURCE_KEY}: the weights fit, but will not act just as they did: {_differences(changed)}."
        )


def _alike(theirs: Any, ours: Any) -> bool:
    """Readings of one gripper, which vary with what it held, and not of another or in other units."""
    if theirs is None or ours is None or np.shape(theirs) != np.shape(ours) or not np.size(ours):
        return False
    return bool(np.abs(np.subtract(theirs, ours)).max() <= 0.5 * np.abs([theirs, ours]).max())


def _fits(key: str, ours: Tensors, theirs: Tensors) -> bool:
    return key in ours and key in theirs and ours[key].shape == theirs[key].shape


def _differences(pairs: dict[str, tuple[Any, Any]]) -> str:
    return "; ".join(f"{key} was {_typed(was)} and is {_typed(now)}" for key, (was, now) in pairs.items())


def _typed(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).replace('"', "")
