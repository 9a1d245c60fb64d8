"""Checks that a task can still be seen, and still be solved, under a factor."""

import numpy as np

from armkit.envs.config import EnvConfig
from armkit.envs.perturbations import DISTURBANCES
from armkit.envs.simulator.perturbed.env import PerturbedEnv
from armkit.envs.simulator.perturbed.visual import PerturbedRenderer, object_geoms
from armkit.envs.task import Task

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
    observation, camera, model = env.reset(seed=seed), env.cameras[0], env.world.model
    renderer = env.renderers[camera]
    assert isinstance(renderer, PerturbedRenderer)
    geoms = renderer.geoms.ravel()
    rgb = observation[f"{camera}_rgb"].reshape(3, -1).T.astype(int)
    table = np.median(rgb[geoms == model.geom("table").id], axis=0)
    shown = np.isin(geoms, object_geoms(env.world)) & (observation[f"{camera}_depth"].ravel() > 0)
    shown &= abs(rgb - table).max(1) >= _LEAST_CONTRAST
    bodies, pixels = np.unique(model.body_rootid[model.geom_bodyid[geoms[shown]]], return_counts=True)
    return set(bodies[pixels >= _LEAST_PIXELS].tolist())
