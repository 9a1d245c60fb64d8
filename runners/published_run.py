"""The files that a run of the published ARM code leaves.

<logdir>/<task>/ARM/.hydra/config.yaml
<logdir>/<task>/ARM/seed<S>/action_min_max.pkl
<logdir>/<task>/ARM/seed<S>/weights/<update>/*.pt
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from armkit.helpers.errors import ArmkitError
from armkit.helpers.inert_pickle import read_pickle, to_array
from armkit.helpers.observation import ACTION_SIZE

BOUNDS_FILE = "action_min_max.pkl"
HYDRA_FILE = ".hydra/config.yaml"

Bounds = tuple[tuple[float, ...], tuple[float, ...]]


def find_weights(path: Path) -> Path:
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


def find_above(weights: Path, name: str) -> Path | None:
    """The nearest file of that name, looking no higher than the folder that holds the run's seeds."""
    files = (folder / name for folder in (weights, *weights.parents[:3]))
    return next((file for file in files if file.is_file()), None)


def run_seed(weights: Path) -> int:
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
        config = yaml.safe_load(path.read_bytes())
        return {
            f"{group}.{key}": value for group in ("rlbench", "method") for key, value in config[group].items()
        }
    except (OSError, yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
        raise ArmkitError(
            f"Cannot read the groups rlbench and method from {path}. Give the run's {HYDRA_FILE} as --config."
        ) from error
