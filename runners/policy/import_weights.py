"""Turning a run of the published ARM code into a checkpoint. Its files are:

<logdir>/<task>/ARM/.hydra/config.yaml
<logdir>/<task>/ARM/seed<S>/action_min_max.pkl
<logdir>/<task>/ARM/seed<S>/weights/<update>/*.pt
"""

import io
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor

from armkit.agents.arm.config import ArmConfig
from armkit.agents.protocol import Agent, AgentSpec
from armkit.envs import coppelia
from armkit.envs.config import EnvConfig
from armkit.helpers.bounded_yaml import MAX_YAML_BYTES, YamlLimitError, load_yaml
from armkit.helpers.demos.pickles import read_pickle, to_array
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import new_folder, writing
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.settings import flatten, from_plain, to_plain
from armkit.helpers.spaces import ACTION_SIZE
from armkit.runners.policy.checkpoints import PolicyMetadata, write_policy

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

BOUNDS_FILE = "action_min_max.pkl"
HYDRA_FILE = ".hydra/config.yaml"
Bounds = tuple[tuple[float, ...], tuple[float, ...]]
WEIGHT_FILES = ("pixel_agent_q.pt", "pose_q.pt", "pose_actor.pt")
MAX_FILE_BYTES = 64 * 2**20
"""The largest published file has 4.4 MB."""
_RENAMES = (
    (r"^_qnet\.", "attention.copies.0."),
    (r"^_qnet2\.", "attention.copies.1."),
    (r"^_q1\.", "critic.bodies.0."),
    (r"^_q2\.", "critic.bodies.1."),
    (r"bodies\.(\d)\._convs\.0", r"stems.\1"),
    (r"(bodies\.\d)\._convs\.1", r"\1.0"),
    (r"(bodies\.\d)\._convs\.2", r"\1.1"),
    (r"(bodies\.\d)\._convs\.3", r"\1.2"),
    (r"(bodies\.\d)\._final_conv", r"\1.3"),
    (r"(bodies\.\d)\._fcs\.0", r"\1.5"),
    (r"(bodies\.\d)\._fcs\.1", r"\1.6"),
    (r"_siamese_net\._siamese_blocks\.0\.0", "rgb"),
    (r"_siamese_net\._siamese_blocks\.1\.0", "cloud"),
    (r"_siamese_net\._fuse", "fuse"),
    (r"\._down", ".down"),
    (r"_up\.(\d)\.conv_up\.0", r"before_up.\1"),
    (r"_up\.(\d)\.conv_up\.2", r"after_up.\1"),
    (r"_final_conv", "head"),
    (r"^shared\._rgb_pre\.0", "encoder.rgb"),
    (r"^shared\._pcd_pre\.0", "encoder.cloud"),
    (r"^_actor_network\._convs\.0", "actor.stem"),
    (r"^_actor_network\._convs\.1", "actor.body"),
    (r"^_actor_network\._fcs", "actor.dense"),
    (r"conv2d", "conv"),
)
"""From the published names of the weights to ours, applied in order."""
_ACTOR_INPUTS_WITH_POSE = 64 + 11


def import_weights(
    path: Path,
    out: Path,
    *,
    settings: Mapping[str, Any] | None = None,
    config: Path | None = None,
    bounds: Path | None = None,
) -> str:
    """Write the checkpoint `out`, and return a report. `settings`, by dotted key, override the run's own."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ArmkitError(f"{out} exists already. Give a new or empty folder as --out.")
    folder = _find_weights(path)
    config = config or _find_above(folder, HYDRA_FILE)
    saved = read_hydra_config(config) if config else {}
    if (method := saved.get("method.name", "ARM")) != "ARM":
        raise ArmkitError(f"{config} is of a {method} run. Only weights of method=ARM can be imported.")
    weights = read_published_weights(folder)
    bounds = bounds or _find_above(folder, BOUNDS_FILE)
    if bounds is None:
        raise ArmkitError(
            f"No {BOUNDS_FILE} in or above {folder}, and the actor's output means nothing without it. "
            "It lies in the run's seed folder; give it as --action-bounds."
        )
    # The weights override the config, which every later launch of the same task and method overwrites.
    layers = {
        "Hydra config": saved,
        "weights": {f"method.{key}": value for key, value in _settings_shown_by(weights).items()},
        "given": settings or {},
    }
    merged = {key: value for layer in layers.values() for key, value in layer.items()}
    metadata = _metadata(merged, read_bounds(bounds), _run_seed(folder))
    agent = metadata.build_learner("cpu")
    _check_fit(weights, agent, folder)
    agent.load_policy_state(weights)
    with writing(out.resolve(), "Choose another --out."), new_folder(out.resolve()) as checkpoint:
        write_policy(checkpoint, metadata, agent.policy_state())
    lines = [
        f"Weights:       {folder}",
        f"Action bounds: {bounds}",
        f"Hydra config:  {config or 'none found, so check the defaults below against the run'}",
    ]
    sources = {key: name for name, layer in layers.items() for key in layer}
    values = flatten(to_plain(metadata))
    for key in _REPORTED:
        lines.append(f"  {key:<26} {values[key]!s:<22} ({sources.get(key, 'published default')})")
    return "\n".join([*lines, f"Checkpoint:    {out}"])


def _metadata(settings: dict[str, Any], bounds: Bounds, seed: int) -> PolicyMetadata:
    published = {
        "method.published_crop": True,
        "rlbench.backend": coppelia.SIMULATOR,
        "rlbench.keypoints": {"rule": "stops"},
    }
    method = _read_group(settings | published, "method.", ArmConfig)
    env = _read_group(settings | published, "rlbench.", EnvConfig)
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
    return PolicyMetadata(recipe="paper", seed=seed, device="unknown", method=method, spec=spec, rlbench=env)


def _read_group(settings: Mapping[str, Any], prefix: str, config_type: Any) -> Any:
    """A config from the settings that armkit has too. Forks of the published code add keys of their own."""
    names = (field.name for field in fields(config_type))
    group = {name: settings[prefix + name] for name in names if prefix + name in settings}
    return from_plain(config_type, group, prefix=prefix)


def _find_weights(path: Path) -> Path:
    """The folder of `.pt` files that `path` is, or else the latest of the one run under it."""
    if not path.is_dir():
        raise ArmkitError(f"{path} is not a folder. Give a run's weights/<N> folder.")
    seeds = sorted(weights.parent for weights in path.glob("seed*/weights"))
    if len(seeds) > 1:
        raise ArmkitError(f"{path} holds several runs: {', '.join(s.name for s in seeds)}. Name one.")
    run = seeds[0] if seeds else path
    weights = run / "weights" if (run / "weights").is_dir() else run
    saves = sorted((f for f in weights.iterdir() if f.name.isdecimal()), key=lambda f: -int(f.name))
    for folder in (weights, *saves):
        if any(folder.glob("*.pt")):
            return folder.resolve()
    raise ArmkitError(f"No .pt files in {weights}. Give a run's weights/<N> folder.")


def _find_above(weights: Path, name: str) -> Path | None:
    """The nearest file of that name, looking no higher than the folder that holds the run's seeds."""
    files = (folder / name for folder in (weights, *weights.parents[:3]))
    return next((file for file in files if file.is_file()), None)


def _run_seed(weights: Path) -> int:
    """The number in `seed<S>`, or 0 if the weights have been moved out of it."""
    names = (re.fullmatch(r"seed(\d+)", folder.name) for folder in weights.parents[:2])
    return next((int(name[1]) for name in names if name), 0)


def read_bounds(path: Path) -> Bounds:
    """The least and the greatest action."""
    try:
        bounds = to_array(read_pickle(path)).astype(np.float64)
    except (ArmkitError, ValueError) as error:
        raise ArmkitError(
            f"{path} is missing, damaged or holds more than arrays, so it was not loaded. "
            f"Give the run's {BOUNDS_FILE}."
        ) from error
    if bounds.shape != (2, ACTION_SIZE) or not np.isfinite(bounds).all() or (bounds[0] > bounds[1]).any():
        raise ArmkitError(
            f"{path} must hold the least action and then the greatest, {ACTION_SIZE} finite numbers each. "
            f"Give the run's {BOUNDS_FILE}."
        )
    return tuple(bounds[0].tolist()), tuple(bounds[1].tolist())


def read_hydra_config(path: Path) -> dict[str, Any]:
    """The `rlbench` and `method` groups of a run's config, as dotted keys."""
    try:
        with path.open("rb") as file:
            config = load_yaml(file.read(MAX_YAML_BYTES + 1))
        return {
            f"{group}.{key}": value for group in ("rlbench", "method") for key, value in config[group].items()
        }
    except YamlLimitError as error:
        raise ArmkitError(f"Cannot use {path}: {error}. Give the run's {HYDRA_FILE} as --config.") from error
    except (OSError, yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        raise ArmkitError(
            f"Cannot read the groups rlbench and method from {path}. Give the run's {HYDRA_FILE} as --config."
        ) from error


def read_published_weights(folder: Path) -> dict[str, Tensor]:
    """The attention, encoder, actor and critics in one `weights/<N>` folder."""
    return {
        _renamed(key): value
        for name in WEIGHT_FILES
        for key, value in _read_state_dict(folder / name).items()
    }


def _settings_shown_by(weights: dict[str, Tensor]) -> dict[str, object]:
    """The `method.*` settings that can be told from the names and shapes of the weights."""
    stem = weights.get("actor.stem.conv.weight")
    return {
        "include_pose": stem is not None and stem.shape[1:2] == (_ACTOR_INPUTS_WITH_POSE,),
        "q_conf": "critic.bodies.0.3.conv.weight" in weights,
    }


def _check_fit(weights: dict[str, Tensor], agent: Agent, folder: Path) -> None:
    """Refuse weights that are not, tensor for tensor, those of the agent's networks."""
    critics = {key: value for key, value in agent.training_state().items() if key.startswith("critic.")}
    wanted = agent.policy_state() | critics
    for key in sorted(wanted.keys() | weights.keys()):
        found, needed = (tuple(part[key].shape) if key in part else "absent" for part in (weights, wanted))
        if found != needed:
            fix = (
                "Give the run's --activation."
                if ".activation." in key
                else "Only the published ARM networks, unchanged, can be imported."
            )
            raise ArmkitError(
                f"The weights in {folder} do not fit: {key[:100]} is {found}, and should be {needed}. {fix}"
            )
        if not weights[key].isfinite().all():
            raise ArmkitError(f"In {folder}, {key} holds NaN or infinity. Import an earlier weights folder.")


def _renamed(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise ArmkitError(f"{path} is missing. ARM saves {', '.join(WEIGHT_FILES)}; copy all three.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ArmkitError(f"{path} is over {MAX_FILE_BYTES // 2**20} MiB, too large for ARM's weights.")
    data = io.BytesIO(path.read_bytes())
    try:
        state = torch.load(data, map_location="cpu", weights_only=True)
    except Exception:  # There is no closed list, and torch's own message advises loading unsafely.
        raise ArmkitError(
            f"{path} is damaged or holds more than tensors, so it was not loaded. Copy it again from the run."
        ) from None
    if not isinstance(state, dict) or not all(isinstance(k, str) and _is_weight(v) for k, v in state.items()):
        raise ArmkitError(f"{path} does not hold a network's state_dict. Use the file as the run saved it.")
    return state


def _is_weight(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and value.is_floating_point()
        and value.layout == torch.strided
        and not value.is_meta
    )
