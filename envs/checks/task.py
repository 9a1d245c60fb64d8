"""The checks of a task for the embedded simulator.

They end with its honesty table: it must be solvable from its keypoints, and not without looking.
"""

import functools
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, cast

import numpy as np

from armkit.envs.backends import Backend, create_env
from armkit.envs.checks.findings import Findings
from armkit.envs.config import EnvConfig
from armkit.envs.recording import store
from armkit.envs.simulator.env import MujocoEnv
from armkit.envs.task import pointing_down
from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from armkit.helpers.spaces import Action, Pose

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


class Score(NamedTuple):
    policy: str
    success_rate: float
    least: float = 0.0
    most: float = 1.0
    failure: str = ""
    """Why the expert last failed, with a space after it. Empty if it never did."""

    @property
    def met(self) -> bool:
        return self.least <= self.success_rate <= self.most


def check_task(backend: Backend, config: EnvConfig, scenes: int) -> Findings:
    @functools.cache
    def env() -> MujocoEnv:
        # No check looks at the images.
        return cast(MujocoEnv, create_env(replace(config, camera_resolution=(8, 8)), backend))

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


def _check_scenes(env: MujocoEnv) -> str:
    def scene(seed: int) -> bytes:
        env.reset(seed=seed)
        return np.hstack([env.world.data.geom_xpos.ravel(), env.world.model.geom_rgba.ravel()]).tobytes()

    first = [scene(seed) for seed in _FIRST_SCENES]
    if first != [scene(seed) for seed in reversed(_FIRST_SCENES)][::-1]:
        raise ArmkitError("One seed gave two scenes. Draw only from `rng`, and keep no state in the task.")
    if len(set(first)) == 1:
        raise ArmkitError("Every seed gives the same scene. Place the bodies with numbers drawn from `rng`.")
    return "a seed repeats its scene, and other seeds give others"


def _check_start(env: MujocoEnv) -> str:
    for seed in _FIRST_SCENES:
        env.reset(seed=seed)
        if env.succeeded():
            raise ArmkitError(f"It is true in scene {seed} before the arm has moved. Make it ask for more.")
    return "it is false at the start"


def _check_expert(env: MujocoEnv) -> str:
    if all(env.demonstrate(seed=seed) is None for seed in _FIRST_SCENES):
        raise ArmkitError(f"The expert failed in {len(_FIRST_SCENES)} scenes in a row. {env.expert_failure}")
    return "the expert can carry them out"


def _check_score(score: Score, scenes: int) -> str:
    limit = f"at least {score.least:.0%}" if score.least else f"at most {score.most:.0%}"
    measured = f"succeeds in {score.success_rate:.0%} of {scenes} scenes (needed: {limit})"
    if not score.met:
        raise ArmkitError(f"It {measured}. {score.failure}{_ADVICE[score.policy]}")
    return measured


def scores(env: MujocoEnv, config: EnvConfig, scenes: int) -> list[Score]:
    """The success of reference policies in the scenes with seeds 0 to `scenes` - 1."""
    seeds, steps = range(scenes), config.episode_length
    keypoints = {seed: found[:steps] for seed in seeds if (found := _expert_keypoints(env, config, seed))}
    failed = [seed for seed in seeds if seed not in keypoints]
    failure = f"In scene {failed[-1]}: {env.expert_failure} " if failed else ""
    rng = np.random.default_rng(0)

    def any_pose() -> FloatArray:
        return np.hstack(Action(rng.uniform(*env.workspace), rng.normal(size=4), rng.random()))

    def downward() -> FloatArray:
        yaw = rng.uniform(-np.pi / 2, np.pi / 2)
        return pointing_down(rng.uniform(*env.workspace), yaw=yaw, gripper_open=rng.random() > 0.5)

    def rate(policy: Callable[[int], list[FloatArray]], among: Sequence[int] = seeds) -> float:
        return fmean(_succeeds(env, seed, policy(seed)) for seed in among)

    stay = np.hstack(Action(*Pose.of(env.reset(seed=0)["gripper_pose"]), gripper=1.0))
    typical = _most_typical(keypoints)
    others = [seed for seed in seeds if seed != typical]
    return [
        Score("expert", len(keypoints) / scenes, least=0.95, failure=failure),
        Score("discovered keypoints", rate(lambda seed: keypoints.get(seed, [])), least=0.95),
        Score("blind replay", rate(lambda _: keypoints.get(typical, []), others), most=0.10),
        Score("random poses", rate(lambda _: [any_pose() for _ in range(steps)]), most=0.02),
        Score("random poses, pointing down", rate(lambda _: [downward() for _ in range(steps)]), most=0.02),
        Score("doing nothing", rate(lambda _: [stay] * steps), most=0.0),
    ]


def _expert_keypoints(env: MujocoEnv, config: EnvConfig, seed: int) -> list[FloatArray]:
    """The actions that a learner would read from the stored demo; none if the expert failed."""
    demonstration = env.demonstrate(seed=seed)
    if demonstration is None:
        return []
    with tempfile.TemporaryDirectory() as folder:
        (demo,) = load_demos(store(demonstration, config, Path(folder), episode=0, scene=seed))
        return [demo.action(frame) for frame in keypoint_discovery(demo, config.keypoints)]


def _most_typical(keypoints: dict[int, list[FloatArray]]) -> int:
    """The episode that starts nearest the middle of them all, whose replay has the best chance elsewhere."""
    starts = {seed: Pose.of(actions[0]).position for seed, actions in keypoints.items()}
    spread = {
        seed: sum(np.sum((start - other) ** 2) for other in starts.values()) for seed, start in starts.items()
    }
    return min(spread, key=spread.__getitem__, default=0)


def _succeeds(env: MujocoEnv, seed: int, actions: Iterable[FloatArray]) -> bool:
    env.reset(seed=seed)
    for action in actions:
        if (result := env.step(action)).terminated:
            return bool(result.success)
    return False
