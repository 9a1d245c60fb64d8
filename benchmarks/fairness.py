"""Is each perturbation fair? The share of scenes in which objects stay visible, or the expert recovers.

python benchmarks/fairness.py [--scenes 100] [--json] [TASK ...]
"""

import argparse
import json

import numpy as np

from armkit.envs.backends import env_config
from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import DISTURBANCES, FACTORS
from armkit.envs.simulator.backend import BACKEND
from armkit.envs.simulator.perturbed.env import PerturbedEnv, factors_of
from armkit.envs.simulator.perturbed.visual import PerturbedRenderer, object_geoms
from armkit.envs.task import Task
from armkit.envs.tasks import find_task, task_names
from armkit.helpers.console import text_table

_LEAST_PIXELS = 2
_LEAST_CONTRAST = 20
"""Of 255, in some channel."""


def fairness(config: EnvConfig, task: Task, factor: str, scenes: int) -> float:
    """The share of the scenes with seeds 0 to `scenes` - 1 in which the factor leaves the task possible."""
    env = PerturbedEnv(config, task, (factor,))
    if factor in DISTURBANCES:
        return sum(_expert_recovers(env, seed, config.episode_length) for seed in range(scenes)) / scenes
    clean = PerturbedEnv(config, task, ())
    return sum(_visible(clean, seed) <= _visible(env, seed) for seed in range(scenes)) / scenes


def _expert_recovers(env: PerturbedEnv, seed: int, steps: int) -> bool:
    """After the miss or slip, the expert plans again from where the objects then are."""
    env.reset(seed=seed)
    actions, restarted = env.expert_actions(), False
    for _ in range(steps):
        if not actions or (result := env.step(actions.pop(0))).terminated:
            break
        if env.disturbed and not restarted:
            actions, restarted = env.expert_actions(), True
    return restarted and bool(result.success)


def _visible(env: PerturbedEnv, seed: int) -> set[int]:
    """The task's bodies with pixels in the first camera that have a depth and stand out from the table."""
    observation, model = env.reset(seed=seed), env.world.model
    camera, renderer = next(iter(env.renderers.items()))
    assert isinstance(renderer, PerturbedRenderer)
    geoms = renderer.geoms.ravel()
    rgb = observation[f"{camera}_rgb"].reshape(3, -1).T.astype(int)
    table = np.median(rgb[geoms == model.geom("table").id], axis=0)
    shown = np.isin(geoms, object_geoms(env.world)) & (observation[f"{camera}_depth"].ravel() > 0)
    shown &= abs(rgb - table).max(1) >= _LEAST_CONTRAST
    bodies, pixels = np.unique(model.body_rootid[model.geom_bodyid[geoms[shown]]], return_counts=True)
    return set(bodies[pixels >= _LEAST_PIXELS].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=task_names())
    parser.add_argument("--scenes", type=int, default=100)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    shares = {}
    for name in options.tasks:
        config, task = env_config(BACKEND, {"task": name, "camera_resolution": (64, 64)}), find_task(name)
        shares[name] = {
            each: fairness(config, task, each, options.scenes) for each in factors_of(config, task)
        }
    if options.json:
        print(json.dumps({"format_version": 1, "scenes": options.scenes, "tasks": shares}, indent=2))
        return
    rows = [
        [name, *(f"{row[factor]:.0%}" if factor in row else "-" for factor in FACTORS)]
        for name, row in shares.items()
    ]
    print(text_table(("Task", *FACTORS), rows, numeric=True))


if __name__ == "__main__":
    main()
