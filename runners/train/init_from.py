"""`framework.init_from`: a new run that starts from a checkpoint's weights, and at first acts as they do."""

import json
import logging
from dataclasses import replace
from typing import Any

import numpy as np

from armkit.agents.config import MethodConfig
from armkit.agents.protocol import Agent, AgentSpec
from armkit.envs.backends import Backend
from armkit.envs.config import EnvConfig
from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.settings import flatten, to_plain
from armkit.helpers.spaces import Action
from armkit.runners.evaluate.untrained import check_trained
from armkit.runners.policy.checkpoints import (
    TRAINING_FILE,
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

_FROM_REWARD = "reward_critic."
LIMIT_KEYS = tuple(f"rlbench.{name}" for name in LIMIT_SETTINGS)


def source_settings(
    path: str | None, config_type: type[MethodConfig], backend: Backend, typed_recipe: str | None
) -> dict[str, Any]:
    """What a new run takes from its source unless the user says otherwise, by dotted key."""
    if path is None:
        return {}
    try:
        source = read_metadata(find_checkpoint(path))
    except ArmkitError:
        return {}  # `read_source` says why, if the run still needs it.
    theirs = flatten(to_plain(source.rlbench), "rlbench.")
    taken = {
        key: theirs[key]
        for key in LIMIT_KEYS
        if theirs[key] is not None and is_no_wider(theirs[key], backend.settings.get(key))
    }
    if _share_networks(type(source.method), config_type):
        taken |= {f"method.{name}": getattr(source.method, name) for name in config_type.LIMIT_SETTINGS}
    # To name another recipe is to ask for its networks.
    if not _share_networks(type(source.method), config_type) or typed_recipe not in (None, source.recipe):
        return taken
    acting = _acting_settings(source.method, source.rlbench, source.spec.observation)
    if source.goals:
        acting["rlbench.goal_encoder"] = source.rlbench.goal_encoder
    acting["rlbench.camera_resolution"] = theirs["rlbench.camera_resolution"]
    if source.rlbench.backend == backend.name:
        return taken | acting | {"rlbench.cameras": theirs["rlbench.cameras"]}
    # Another backend has its own cameras, and may have its own image size and limit on an episode.
    return taken | {key: value for key, value in acting.items() if key not in backend.settings}


def is_no_wider(limit: Any, other: Any) -> bool:
    """Whether a limit on moves, or a pair of scene bounds, allows no more than another. None is no limit."""
    if limit is None or other is None:
        return other is None
    return lie_within(limit, other) if np.ndim(other) else bool(limit <= other)


def _share_networks(one: type[MethodConfig], other: type[MethodConfig]) -> bool:
    return issubclass(one, other) or issubclass(other, one)


def _acting_settings(method: MethodConfig, env: EnvConfig, seen: ObservationSpec) -> dict[str, Any]:
    """Those that must be the source's for its weights to act as they did."""
    return method.settings_for_acting() | {
        "rlbench.episode_length": seen.episode_length,
        "rlbench.goals": env.goals,
        "replay.timesteps": seen.timesteps,
    }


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
    if not _share_networks(type(theirs), type(ours)):
        raise ArmkitError(
            f"{SOURCE_KEY}: {source.folder} holds the weights of {theirs.name}, and {ours.name} has other "
            f"networks. Use method={theirs.name}."
        )
    then = _acting_settings(theirs, source.metadata.rlbench, seen)
    now = _acting_settings(ours, config.rlbench, config.observation_spec)
    misfits = {key: (was, now[key]) for key, was in then.items() if now.get(key, was) != was}
    if len(seen.cameras) != len(config.rlbench.cameras):
        misfits["rlbench.cameras"] = seen.cameras, config.rlbench.cameras
    if misfits:
        recipe = "" if source.metadata.recipe == config.recipe else f"recipe={source.metadata.recipe}, or "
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
    if _alike(theirs.open_above, shown.open_above):
        shown = replace(shown, open_above=theirs.open_above)
    return shown


def carry_bounds(source: SavedPolicy, spec: AgentSpec, keypoints: FloatArray) -> AgentSpec:
    """The source's action bounds, which a `conv` actor scales its output by, unless the demos leave them."""
    theirs = source.metadata.spec
    low, high = Action.of(theirs.action_min).position, Action.of(theirs.action_max).position
    if (keypoints >= low).all() and (keypoints <= high).all():
        return replace(spec, action_min=theirs.action_min, action_max=theirs.action_max)
    if source.metadata.method.scales_actions_to_demos():
        logger.warning(
            f"{SOURCE_KEY}: the demos leave the source's action bounds, so its actions are rescaled."
        )
    return spec


def load_weights(source: SavedPolicy, agent: Agent, config: RunConfig, spec: AgentSpec) -> None:
    """Load the policy, set its targets to it, and load critics that the same method trained. Adam is new."""
    fresh, method = agent.policy_state(), config.method
    weights = dict(source.weights)
    if not _keeps_what_reward_taught(source, config):
        weights = {key: value for key, value in weights.items() if not key.startswith(_FROM_REWARD)}
    if len(weights) < len(source.weights):
        logger.warning(
            f"{SOURCE_KEY}: the source's critic is left out, and so are its changes to the poses. It is kept "
            "only by a run that has such a critic, the same backend, and no smaller limits on it."
        )
    # A new critic changes no action until it has learned.
    weights = {key: value for key, value in fresh.items() if key.startswith(_FROM_REWARD)} | weights
    if misfit := next((key for key in fresh | weights if not _fits(key, fresh, weights)), None):
        raise ArmkitError(
            f"{SOURCE_KEY}: the tensor {misfit} in {source.folder} does not fit this run's networks. "
            "Use the method.* settings in its policy.json."
        )
    agent.load_policy_state(weights)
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


def _keeps_what_reward_taught(source: SavedPolicy, config: RunConfig) -> bool:
    """What paid in one place, such as an offset of the cameras, may be a wrong move in another."""
    theirs, ours = source.metadata.method, config.method
    return (
        ours.size_of_choice() > 0
        and source.metadata.rlbench.backend == config.rlbench.backend
        and all(getattr(theirs, name) <= getattr(ours, name) for name in ours.LIMIT_SETTINGS)
    )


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
    """Whether two readings may be of the same gripper in the same units. They vary with what it held."""
    if theirs is None or ours is None or np.shape(theirs) != np.shape(ours) or not np.size(ours):
        return False
    return bool(np.abs(np.subtract(theirs, ours)).max() <= 0.5 * np.abs([theirs, ours]).max())


def _fits(key: str, ours: Tensors, theirs: Tensors) -> bool:
    return key in ours and key in theirs and ours[key].shape == theirs[key].shape


def _differences(pairs: dict[str, tuple[Any, Any]]) -> str:
    return "; ".join(f"{key} was {_typed(was)} and is {_typed(now)}" for key, (was, now) in pairs.items())


def _typed(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).replace('"', "")
