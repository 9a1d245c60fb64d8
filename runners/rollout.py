"""Playing one episode. The job and the weights decide it wholly, so it repeats in any process."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from armkit.agents.protocol import ActResult, AgentSpec
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import Env
from armkit.helpers.demo import Demo
from armkit.helpers.observation import Observation, ObservationSpec
from armkit.helpers.pixel_targets import pixel_labels
from armkit.replay.episode import Episode, compact
from armkit.runners.policy import Policy
from armkit.runners.video import Film

EnvFactory = Callable[[EnvConfig], Env]


@dataclass(frozen=True, kw_only=True)
class Job:
    scene: int
    """The seed of the scene, and of any exploration in it."""
    demo: Demo | None = None
    """Start in this demo's scene instead."""
    explore: bool = False
    practice: bool = False
    """Bring the episode back for replay."""
    random_steps: int = 0
    """How many of the first actions are random."""
    video: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Rollout:
    scene: int
    success: bool
    steps: int
    invalid: bool
    episode: Episode | None = None


def play(env: Env, policy: Policy, job: Job) -> Rollout:
    if job.video is None:
        return _play(env, policy, job, None)
    film = Film()
    env.record(film.add_motion)
    try:
        rollout = _play(env, policy, job, film)
    finally:
        env.record(None)
    film.save(job.video)
    return rollout


def _play(env: Env, policy: Policy, job: Job, film: Film | None) -> Rollout:
    # A child of the scene's seed, so that the noise is unrelated to the layout drawn from that seed.
    rng = np.random.default_rng(np.random.SeedSequence(job.scene, spawn_key=(1,)))
    generator = torch.Generator().manual_seed(int(rng.integers(2**32))) if job.explore else None
    spec = policy.spec.observation
    observations, actions, rewards = [], [], []
    policy.reset()
    observation = env.reset(seed=job.scene) if job.demo is None else env.reset_to_demo(job.demo)
    for step in range(spec.episode_length):
        decision = policy.decide(observation, generator=generator)
        if step < job.random_steps:
            decision = _at_random(decision, observation, policy.spec, rng)
        if film:
            film.add_decision(observation[f"{spec.cameras[0]}_rgb"], decision.attention)
        result = env.step(decision.action)
        observations.append({**observation, **replay_elements(decision, observation, spec)})
        actions.append(decision.action)
        rewards.append(result.reward)
        observation = result.observation
        if result.terminated or result.invalid:
            break
    rollout = Rollout(
        scene=job.scene, success=bool(result.reward > 0), steps=len(actions), invalid=bool(result.invalid)
    )
    if not job.practice:
        return rollout
    decision = policy.decide(observation, generator=generator)
    observations.append({**observation, **replay_elements(decision, observation, spec)})
    episode = Episode(
        observations=[compact(frame) for frame in observations],
        actions=np.stack(actions),
        rewards=np.array(rewards, np.float32),
        timeout=not (result.terminated or result.invalid),
    )
    return replace(rollout, episode=episode)


def replay_elements(decision: ActResult, observation: Observation, spec: ObservationSpec) -> Observation:
    """What replay stores beside an observation. Where an agent picks no pixel, it is its action's."""
    return pixel_labels(decision.action, observation, spec) | decision.elements


def _at_random(
    decision: ActResult, observation: Observation, spec: AgentSpec, rng: np.random.Generator
) -> ActResult:
    """A uniform action within the agent's bounds, labelled with its pixel as a demo's keypoint is."""
    action = rng.uniform(spec.action_min, spec.action_max)
    action[:3] = np.clip(action[:3], spec.scene_bounds[:3], spec.scene_bounds[3:])
    action[3:7] /= np.linalg.norm(action[3:7])
    elements = decision.elements | pixel_labels(action, observation, spec.observation)
    return replace(decision, action=action.astype(np.float32), elements=elements)
