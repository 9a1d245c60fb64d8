"""Checks that a task can be solved from its keypoints, and cannot be solved without looking."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armkit.envs.config import EnvConfig
from armkit.envs.recording import store
from armkit.envs.simulator.env import MujocoEnv
from armkit.envs.task import pointing_down
from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.keypoints import keypoint_discovery
from armkit.helpers.demos.reading import load_demos
from armkit.helpers.errors import ArmkitError
from armkit.helpers.spaces import Action, Pose


@dataclass(frozen=True)
class Score:
    policy: str
    success_rate: float
    least: float = 0.0
    most: float = 1.0
    failure: str = ""
    """Why the expert last failed, with a space after it. Empty if it never did."""

    @property
    def met(self) -> bool:
        return self.least <= self.success_rate <= self.most


def honesty_table(task: str, *, scenes: int = 100, variation: int = 0) -> list[Score]:
    """The success of reference policies in the scenes with seeds 0 to `scenes` - 1."""
    if scenes < 2:
        raise ArmkitError(f"An honesty table needs 2 scenes or more, not {scenes}.")
    # None of these policies looks at the images.
    config = EnvConfig(task=task, variation=variation, camera_resolution=(8, 8))
    return scores(MujocoEnv(config), config, scenes)


def scores(env: MujocoEnv, config: EnvConfig, scenes: int) -> list[Score]:
    """`honesty_table` for any task and settings."""
    seeds, steps = range(scenes), config.episode_length
    keypoints = {seed: found[:steps] for seed in seeds if (found := _expert_keypoints(env, config, seed))}
    failed = [seed for seed in seeds if seed not in keypoints]
    failure = f"In scene {failed[-1]}: {env.expert_failure} " if failed else ""
    rng = np.random.default_rng(0)

    def any_pose() -> FloatArray:
        return np.hstack(Action(rng.uniform(*env.workspace), rng.normal(size=4), rng.random()))

    def downward_pose() -> FloatArray:
        yaw = rng.uniform(-np.pi / 2, np.pi / 2)
        return pointing_down(rng.uniform(*env.workspace), yaw=yaw, gripper_open=rng.random() > 0.5)

    def rate(episodes: dict[int, list[FloatArray]]) -> float:
        return sum(_succeeds(env, seed, actions) for seed, actions in episodes.items()) / len(episodes)

    stay = np.hstack(Action(*Pose.of(env.reset(seed=0)["gripper_pose"]), gripper=1.0))
    typical = _most_typical(keypoints)
    return [
        Score("expert", len(keypoints) / scenes, least=0.95, failure=failure),
        Score("discovered keypoints", rate({seed: keypoints.get(seed, []) for seed in seeds}), least=0.95),
        Score(
            "blind replay", rate({s: keypoints.get(typical, []) for s in seeds if s != typical}), most=0.10
        ),
        Score("random poses", rate({s: [any_pose() for _ in range(steps)] for s in seeds}), most=0.02),
        Score(
            "random poses, pointing down",
            rate({s: [downward_pose() for _ in range(steps)] for s in seeds}),
            most=0.02,
        ),
        Score("doing nothing", rate({seed: [stay] * steps for seed in seeds}), most=0.0),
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
