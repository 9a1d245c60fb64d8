"""Rolling out a policy in an environment for one episode.

The job and the weights determine the episode, so it is the same in any process.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import safetensors.torch

from armkit.agents.common.compute import cpu_threads
from armkit.agents.protocol import ActResult, Agent
from armkit.envs.config import EnvConfig
from armkit.envs.protocol import (
    Env,
    Timer,
    goal_of,
    is_terminal,
    record,
    require_reach,
    reset_to_demo,
    sparse_reward,
)
from armkit.envs.switching import SwitchingEnv, Variant
from armkit.helpers.camera import FloatArray
from armkit.helpers.errors import ArmkitError, ObservationError
from armkit.helpers.formats import Document
from armkit.helpers.goals import Goals
from armkit.helpers.observation import (
    Observation,
    ObservationSpec,
    Reading,
    pixel_labels,
    read_cameras,
    read_rgb,
    undistorted,
)
from armkit.helpers.rotations import step_angles, step_lengths
from armkit.helpers.seeds import child_seed
from armkit.helpers.signals import motion
from armkit.helpers.spaces import Action, pose_in
from armkit.replay.layout import Episode
from armkit.runners.policy.acting import Policy
from armkit.runners.policy.checkpoints import PolicyMetadata
from armkit.runners.policy.demo_facts import facts_of
from armkit.runners.policy.loading import policy_of
from armkit.runners.policy.sensing import Senses
from armkit.runners.rollouts.jobs import Deferred, Pending, Rollout, RolloutJob
from armkit.runners.rollouts.trace import describe_step, step_image
from armkit.runners.rollouts.video import Video

logger = logging.getLogger(__name__)

EnvFactory = Callable[[EnvConfig], Env]
_MAX_REASON_LENGTH = 200
_SPARE_ACTIONS = 4
_STALL_MOVES, _STALL_METRES, _STALL_RADIANS = 3, 0.015, 0.2


def roll_out(env: Env, policy: Policy, job: RolloutJob) -> Rollout:
    if job.provisional and (earlier := job.provisional.read()):
        return earlier  # An earlier attempt was cut off, and counts.
    with _recording(env, job) as video:
        try:
            return _roll_out(env, policy, job, video)
        except ObservationError:
            if job.provisional:  # The sensors are at fault, so the episode does not count and is run again.
                job.provisional.remove()
            raise


@contextmanager
def _recording(env: Env, job: RolloutJob) -> Iterator[Video | None]:
    """After an error, the video is kept only if the episode counts as aborted."""
    if job.video is None:
        yield None
        return
    video = Video(job.video)
    try:
        record(env, video.add_motion)
        try:
            yield video
        finally:
            record(env, None)
    except BaseException:
        if job.provisional and job.provisional.read():
            with suppress(ArmkitError):  # The first failure is the one to report.
                video.save()
        else:
            video.discard()
        raise
    video.save()


def _roll_out(env: Env, policy: Policy, job: RolloutJob, video: Video | None) -> Rollout:
    rng = np.random.default_rng(child_seed(job.scene, "exploration"))
    generator = policy.runtime.generator(int(rng.integers(2**32))) if job.explore else None
    spec = policy.spec.observation
    observations, actions, rewards, images = [], [], [], []
    trace: list[Document] = []
    observation: Reading
    with motion():
        if job.variant:
            cast(SwitchingEnv, env).choose(job.variant)
        observation = env.reset(seed=job.scene) if job.demo is None else reset_to_demo(env, job.demo)
    goals, variant = policy.goal_set, job.variant
    goal = (job.goal or goal_of(env)) if goals else None
    if goals and variant and not job.practice:
        variant = _variant_shown(env, goals, variant)
    outcome = partial(Rollout, scene=job.scene, variant=variant, goal=goal)
    policy.reset(goal)
    if video:
        video.caption = goal
    if facts := facts_of(policy.demos, job.variant.task if job.variant else None):
        require_reach(env, facts.mean_keypoints)
    clipped, senses, timer = 0, Senses(spec), Timer()
    if job.trace:
        _sense(senses, observation, policy)
    for step in range(spec.episode_length):
        # The policy undistorts too. It is done here so that the replay buffer stores what the policy saw.
        observation = undistorted(observation, policy.lenses)
        clipped_before = policy.clipped
        decision = policy.decide(observation, generator=generator)
        was_clipped = policy.clipped > clipped_before
        clipped += was_clipped
        if step < job.random_steps:
            decision = _random_action(decision, observation, policy, rng)
        if video:
            video.add_decision(read_rgb(observation, spec.cameras[0]), decision.attention)
        if job.practice:
            observations.append(for_replay(decision, observation, spec))
        if job.trace:
            images.append(step_image(observation, spec, decision))
        with motion():
            if job.provisional:
                steps = (*trace, describe_step(decision, {}, spec)) if job.trace else ()
                aborted = partial(outcome, success=False, invalid=False, aborted=True)
                job.provisional.write(aborted(steps=step + 1, clipped=clipped, trace=steps))
            result = env.step(decision.action)
        if job.trace:
            sensed = _sense(senses, result.observation, policy)
            trace.append(describe_step(decision, result.observation, spec) | sensed)
        # The environment may clip to its action space. An action that both have clipped counts once.
        if getattr(env, "clipped_last", False) and not was_clipped:
            clipped += 1
        timer.add(result)
        actions.append(decision.action)
        rewards.append(sparse_reward(result.success))
        observation = result.observation
        if is_terminal(result) or result.truncated:
            break
        if job.practice and spec.choice_size and _has_stalled(actions, policy.spec.demo_steps):
            break
    reason = str(result.invalid_reason or "no reason given")[:_MAX_REASON_LENGTH]
    rollout = outcome(
        success=bool(result.success),
        steps=len(actions),
        invalid=bool(result.invalid),
        clipped=clipped,
        control_steps=timer.control_steps,
        seconds=timer.seconds,
        disturbed=env.disturbed if job.mishaps else None,  # type: ignore[attr-defined]
        invalid_reason=reason if result.invalid else None,
        timed_out=not is_terminal(result),
        trace=tuple(trace),
    )
    if job.provisional:
        job.provisional.write(rollout)
    with suppress(ArmkitError):  # An episode's last observation may be incomplete.
        if video:
            video.add_outcome(read_rgb(observation, spec.cameras[0]))
        if job.trace:
            images.append(step_image(observation, spec))
    if not job.practice:
        return replace(rollout, images=() if result.success else tuple(images))
    try:
        observation = undistorted(observation, policy.lenses)
        observations.append(for_replay(policy.decide(observation, generator=generator), observation, spec))
    except ArmkitError as error:
        if not is_terminal(result):
            raise
        # Nothing is learned from it, so it is no reason to lose the episode.
        logger.warning(f"An episode's last observation is not used: {error}")
        observations.append(observations[-1])
    episode = Episode(
        observations=observations,
        actions=np.stack(actions),
        rewards=np.array(rewards, np.float32),
        timeout=rollout.timed_out,
        extras={"duration": timer.durations, **(goals.extras(goal, len(actions)) if goals and goal else {})},
    )
    return replace(rollout, episode=episode)


def _has_stalled(actions: Sequence[FloatArray], demo_steps: int) -> bool:
    """A critic learns by the episode, so one that has outlasted every demo and goes nowhere is ended."""
    if len(actions) >= 2 * demo_steps + _SPARE_ACTIONS:
        return True
    if len(actions) <= max(demo_steps, _STALL_MOVES):
        return False
    latest = np.array(actions[-_STALL_MOVES - 1 :])
    poses, opens = pose_in(latest), Action.of(latest).opens
    is_still = (step_lengths(poses) < _STALL_METRES) & (step_angles(poses) < _STALL_RADIANS)
    return bool(is_still.all() and (opens == opens[0]).all())


def _sense(senses: Senses, observation: Reading, policy: Policy) -> Document:
    """Empty for an observation that is incomplete, which is the policy's to refuse."""
    with suppress(ArmkitError):
        if isinstance(observation, Mapping):
            return senses.add(undistorted(observation, policy.lenses))
    return {}


def _variant_shown(env: Env, goals: Goals, asked: Variant) -> Variant:
    """If the environment chooses the variation itself, its goal sentence says which one it chose."""
    sentence = getattr(env, "goal", None)
    if asked.variation is not None or not isinstance(sentence, str):
        return asked
    meant = {Variant(goal.task, goal.variation) for goal in goals.known(" ".join(sentence.split()))}
    meant = {each for each in meant if each.task == asked.task} or meant
    return meant.pop() if len(meant) == 1 and asked.task in {goal.task for goal in goals.goals} else asked


def for_replay(decision: ActResult, observation: Reading, spec: ObservationSpec) -> Observation:
    """What the replay buffer stores of an observation. If the agent picks no pixel, its action's is used."""
    cameras = read_cameras(observation, spec)
    return cameras | pixel_labels(decision.action, cameras, spec) | decision.elements


def _random_action(
    decision: ActResult, observation: Reading, policy: Policy, rng: np.random.Generator
) -> ActResult:
    """A uniform action within the agent's bounds, labelled with its pixel as a demo's keypoint is."""
    spec = policy.spec
    drawn = rng.uniform(spec.action_min, spec.action_max)
    quat_xyzw = Action.of(drawn).quat_xyzw  # A view, so this normalises the action's own.
    quat_xyzw /= np.linalg.norm(quat_xyzw)
    action = policy.within_limits(drawn)
    labels = pixel_labels(action, read_cameras(observation, spec.observation), spec.observation)
    if spec.observation.choice_size:  # The policy's choice was not carried out.
        labels["choice"] = np.zeros(spec.observation.choice_size, np.float32)
    return replace(decision, action=action, elements=decision.elements | labels)


class InlineCollector:
    """Runs an episode in this process, at the moment when its result is asked for."""

    def __init__(
        self, env: Env, metadata: PolicyMetadata, agent: Agent, *, threads: int | None = None
    ) -> None:
        self._env, self._agent, self._threads = env, agent, threads
        self._policy = policy_of(agent, metadata)
        self._loaded: bytes | None = None

    def submit(self, job: RolloutJob, weights: bytes | None) -> Pending:
        return Deferred(lambda: self.collect(job, weights))

    def collect(self, job: RolloutJob, weights: bytes | None) -> Rollout:
        if weights is not None and weights is not self._loaded:
            self._agent.load_policy_state(safetensors.torch.load(weights))
            self._loaded = weights
        with cpu_threads(self._threads):
            return roll_out(self._env, self._policy, job)


def standalone_collector(env: Env, metadata: PolicyMetadata, device: str) -> InlineCollector:
    """A collector with an agent of its own, as evaluation and every worker have."""
    # One thread, as in a worker: the thread count changes how sums round, and so could change a score.
    return InlineCollector(env, metadata, metadata.build_actor(device), threads=1)
