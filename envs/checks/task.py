"""The checks of a task for the embedded simulator."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from armkit.envs.backends import Backend, create_env
from armkit.envs.checks.findings import Findings
from armkit.envs.config import EnvConfig
from armkit.helpers.errors import ArmkitError

if TYPE_CHECKING:
    from armkit.envs.simulator.env import MujocoEnv
    from armkit.envs.simulator.honesty import Score

_FIRST_SCENES = range(10)
_ADVICE = {
    "expert": "Change `waypoints` or `arrange` until it succeeds nearly everywhere.",
    "discovered keypoints": (
        "A policy executes only the keypoints, at full speed, and no more than rlbench.episode_length of "
        "them. `armkit demos replay` shows which are found."
    ),
    "blind replay": "One scene's actions solve others. Vary more in `arrange`, or make `success` stricter.",
    "random poses": "Chance solves the task. Make `success` stricter.",
    "random poses, pointing down": "Chance and a level hand solve the task. Make `success` stricter.",
    "doing nothing": "`success` becomes true by itself. Look at what falls or rolls after `arrange`.",
}


def check_task(backend: Backend, config: EnvConfig, scenes: int) -> Findings:
    from armkit.envs.simulator.honesty import scores

    @functools.cache
    def env() -> "MujocoEnv":
        # No check looks at the images.
        return cast("MujocoEnv", create_env(replace(config, camera_resolution=(8, 8)), backend))

    findings = Findings()
    checks = {
        "bodies": lambda: f"MuJoCo builds version {env().task.version} of {config.task}",
        "arrange": lambda: _check_scenes(env()),
        "success": lambda: _check_start(env()),
        "waypoints": lambda: _check_expert(env()),
    }
    if all(findings.passes(*each) for each in checks.items()):
        for score in scores(env(), config, scenes):
            findings.passes(score.policy, functools.partial(_check_score, score, scenes))
    return findings


def _check_scenes(env: "MujocoEnv") -> str:
    def scene(seed: int) -> bytes:
        env.reset(seed=seed)
        return np.hstack([env.world.data.geom_xpos.ravel(), env.world.model.geom_rgba.ravel()]).tobytes()

    first = [scene(seed) for seed in _FIRST_SCENES]
    if first != [scene(seed) for seed in reversed(_FIRST_SCENES)][::-1]:
        raise ArmkitError("One seed gave two scenes. Draw only from `rng`, and keep no state in the task.")
    if len(set(first)) == 1:
        raise ArmkitError("Every seed gives the same scene. Place the bodies with numbers drawn from `rng`.")
    return "a seed repeats its scene, and other seeds give others"


def _check_start(env: "MujocoEnv") -> str:
    for seed in _FIRST_SCENES:
        env.reset(seed=seed)
        if env.succeeded():
            raise ArmkitError(f"It is true in scene {seed} before the arm has moved. Make it ask for more.")
    return "it is false at the start"


def _check_expert(env: "MujocoEnv") -> str:
    if all(env.demonstrate(seed=seed) is None for seed in _FIRST_SCENES):
        raise ArmkitError(f"The expert failed in {len(_FIRST_SCENES)} scenes in a row. {env.expert_failure}")
    return "the expert can carry them out"


def _check_score(score: "Score", scenes: int) -> str:
    limit = f"at least {score.least:.0%}" if score.least else f"at most {score.most:.0%}"
    measured = f"succeeds in {score.success_rate:.0%} of {scenes} scenes (needed: {limit})"
    if not score.met:
        raise ArmkitError(f"It {measured}. {score.failure}{_ADVICE[score.policy]}")
    return measured
