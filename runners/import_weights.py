"""Turning weights saved by the published ARM code into a checkpoint."""

import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.published import check_fit, read_published_weights, settings_shown_by
from armkit.agents.protocol import AgentSpec
from armkit.envs.config import EnvConfig
from armkit.helpers.atomic import write_atomically
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.records import from_plain, to_plain
from armkit.runners.checkpoints import POLICY_FILE, Tensors, pack
from armkit.runners.policy_card import PolicyCard, write_card
from armkit.runners.published_run import (
    BOUNDS_FILE,
    HYDRA_FILE,
    Bounds,
    find_above,
    find_weights,
    read_bounds,
    read_hydra_config,
    run_seed,
)

_REPORTED = (
    "rlbench.task",
    "rlbench.cameras",
    "rlbench.camera_resolution",
    "rlbench.episode_length",
    "method.activation",
    "method.crop_shape",
    "method.include_pose",
    "method.q_conf",
)


@dataclass(frozen=True, kw_only=True)
class Imported:
    checkpoint: Path
    weights: Path
    bounds: Path
    config: Path | None
    card: PolicyCard
    sources: Mapping[str, str]
    """Where each setting came from, unless it is the published default."""


def import_weights(
    path: Path,
    out: Path,
    *,
    settings: Mapping[str, Any] | None = None,
    config: Path | None = None,
    bounds: Path | None = None,
) -> Imported:
    """Write the checkpoint `out`. `settings`, by dotted key, beat the run's Hydra config."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ArmkitError(f"{out} exists already. Give a new or empty folder as --out.")
    folder = find_weights(path)
    config = config or find_above(folder, HYDRA_FILE)
    saved = read_hydra_config(config) if config else {}
    if (method := saved.get("method.name", "ARM")) != "ARM":
        raise ArmkitError(f"{config} is of a {method} run. Only weights of method=ARM can be imported.")
    weights = read_published_weights(folder)
    bounds = bounds or find_above(folder, BOUNDS_FILE)
    if bounds is None:
        raise ArmkitError(
            f"No {BOUNDS_FILE} in or above {folder}, and the actor's output means nothing without it. "
            "It lies in the run's seed folder; give it as --action-bounds."
        )
    # The weights beat the config, which every later launch of the same task and method overwrites.
    layers = {
        "Hydra config": saved,
        "weights": {f"method.{key}": value for key, value in settings_shown_by(weights).items()},
        "given": settings or {},
    }
    merged = {key: value for layer in layers.values() for key, value in layer.items()}
    card = _card(merged, read_bounds(bounds), run_seed(folder))
    agent = card.build_agent("cpu")
    check_fit(weights, agent, folder)
    agent.load_policy_state(weights)
    _write(out.resolve(), card, agent.policy_state())
    sources = {key: name for name, layer in layers.items() for key in layer}
    return Imported(checkpoint=out, weights=folder, bounds=bounds, config=config, card=card, sources=sources)


def format_import(imported: Imported) -> str:
    values = to_plain(imported.card)
    lines = [
        f"Weights:       {imported.weights}",
        f"Action bounds: {imported.bounds}",
        f"Hydra config:  {imported.config or 'none found, so check the defaults below against the run'}",
    ]
    for key in _REPORTED:
        group, name = key.split(".")
        source = imported.sources.get(key, "published default")
        lines.append(f"  {key:<26} {values[group][name]!s:<22} ({source})")
    return "\n".join([*lines, f"Checkpoint:    {imported.checkpoint}"])


def _card(settings: Mapping[str, Any], bounds: Bounds, seed: int) -> PolicyCard:
    method = from_plain(
        ArmConfig, _group(settings, "method.", ArmConfig) | {"published_crop": True}, prefix="method."
    )
    env = from_plain(
        EnvConfig, _group(settings, "rlbench.", EnvConfig) | {"backend": "coppelia"}, prefix="rlbench."
    )
    observation = ObservationSpec(
        cameras=env.cameras,
        resolution=env.camera_resolution,
        episode_length=env.episode_length,
        include_pose=method.include_pose,
        time_lag=1,
    )
    spec = AgentSpec(
        observation=observation, action_min=bounds[0], action_max=bounds[1], scene_bounds=env.scene_bounds
    )
    return PolicyCard(recipe="paper", seed=seed, device="unknown", method=method, spec=spec, rlbench=env)


def _group(settings: Mapping[str, Any], prefix: str, config_type: type) -> dict[str, Any]:
    """The settings that we have too. Forks of the published code add keys of their own."""
    names = (field.name for field in fields(config_type))
    return {name: settings[prefix + name] for name in names if prefix + name in settings}


def _write(out: Path, card: PolicyCard, weights: Tensors) -> None:
    partial = out.with_name(f".{out.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.mkdir(parents=True)
        write_card(partial, card)
        write_atomically(partial / POLICY_FILE, pack(weights))
        partial.rename(out)
    except OSError as error:
        raise ArmkitError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
