"""Finding a run's demos, filling its replay with them, and recognising them when it is resumed."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from armkit.agents.config import MethodConfig
from armkit.agents.protocol import AgentSpec
from armkit.envs.backends import Backend, check_demos
from armkit.envs.config import EnvConfig
from armkit.envs.recording import cached_demos
from armkit.envs.stored_demos import training_demos
from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.calibration import camera_problems
from armkit.helpers.demos.checks.contradictions import Contradictions
from armkit.helpers.demos.gripper import finger_range, open_above
from armkit.helpers.demos.keypoints import describe_rule, first_frame, keypoint_discovery, stops_of, with_rule
from armkit.helpers.demos.problems import arm_problems, check_scene_bounds, merge_problems
from armkit.helpers.demos.reading import Demo, select_episodes
from armkit.helpers.errors import ArmkitError
from armkit.helpers.goals import Goals
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.spaces import Action, Pose, pose_in
from armkit.replay.demos import DemoSummary, fill_replay, summarise_demos
from armkit.runners.policy.safety import LEAST_MARGIN
from armkit.runners.train.config import RunConfig

if TYPE_CHECKING:
    from armkit.replay.buffers import UniformReplayBuffer
    from armkit.runners.train.trainer import SavedState

logger = logging.getLogger(__name__)


def find_demos(run: RunConfig, seed: int) -> list[Demo]:
    """The stored demos that the settings name, or else the expert's."""
    demos = []
    for config in run.rlbench.each_task:
        if config.demo_path is not None:
            path = Path(config.demo_path).expanduser()
        else:
            path = cached_demos(config, seed=seed, backend=run.backend)
        of_task = training_demos(path, config)
        check_demos(config, of_task, run.backend)
        demos += of_task
    return demos


def has_stored_demos(config: EnvConfig) -> bool:
    """Whether `demo_path` is set, and still holds episodes of each task."""
    with suppress(ArmkitError):
        path = config.demo_path
        return path is not None and all(select_episodes(path, task, "all") for task in config.task_names)
    return False


def vet_demos(demos: Sequence[Demo], config: EnvConfig) -> list[str]:
    """Refuse demos that cannot be learned from as they are read, and return warnings about the others."""
    problems, rule = [], with_rule(config.keypoints, demos)
    for demo in demos:
        if config.goals:
            demo.goal_sentences()  # It refuses a demo that has none.
        keypoints = keypoint_discovery(demo, rule)
        if config.check_calibration and config.demo_path is not None:
            problems += camera_problems(demo, keypoints)
        problems += arm_problems(demo, keypoints, config.scene_bounds, config.episode_length)
    problems = merge_problems(problems, len(demos))
    if errors := [problem for problem in problems if problem.stops_training]:
        message = "\n  ".join(problem.message() for problem in errors)
        if errors[0].cameras:
            message += " If the calibration is right, add rlbench.check_calibration=false."
        raise ArmkitError(message)
    for demo in demos:
        check_scene_bounds(demo, config.scene_bounds)
    return [problem.message() for problem in problems]


def settle_demos(demos: Sequence[Demo], config: RunConfig) -> tuple[EnvConfig, ObservationSpec]:
    """What a new run takes from its demos and keeps: the keypoint rule, and how to read their gripper."""
    asked = config.rlbench.keypoints
    env = replace(config.rlbench, keypoints=with_rule(asked, demos))
    given = sum(bool(demo.keyframes) for demo in demos)
    logger.info(describe_rule(env.keypoints.rule, chosen=asked.rule == "auto", given=given))
    for warning in vet_demos(demos, env):
        logger.warning(warning)
    height, width = min(each.stored_shape for demo in demos for each in demo.recordings.values())
    if config.backend.has_env and width < env.camera_resolution[0] and height < env.camera_resolution[1]:
        logger.warning(
            f"The demos' {width}x{height} images are enlarged, so they are coarser than what the policy may "
            f"see later, and it will be less precise. Set rlbench.camera_resolution=[{width},{height}]."
        )
    tracks = [demo.gripper for demo in demos]
    threshold = open_above(tracks) if env.gripper_threshold is None else env.gripper_threshold
    return env, replace(config.observation_spec, finger_range=finger_range(tracks), open_above=threshold)


def warn_of_contradictions(
    demos: Sequence[Demo], method: MethodConfig, env: EnvConfig, observation: ObservationSpec
) -> None:
    """Name the demo steps that lead apart, and that this run's policy cannot tell apart."""
    found = Contradictions(
        by_goal=env.goals, timed=method.is_told_the_time(), timesteps=observation.timesteps
    )
    for demo in demos:
        found.add(demo, stops_of(demo, env.keypoints))
    for problem in found.problems({demo.path: demo for demo in demos}.__getitem__, observation.memory_size):
        logger.warning(problem.message())


def find_goals(
    demos: Sequence[Demo], config: EnvConfig, backend: Backend, earlier: Goals | None
) -> Goals | None:
    """The demos' goals, if the run has any. `earlier` are the goals of `framework.init_from`."""
    if not config.goals:
        if config.variation == "all":
            meaning = "does not tell the policy which variation is wanted"
            if backend.defaults_to_variation_0:
                meaning = "means variation 0 of the embedded tasks"
            logger.warning(
                f"By itself, rlbench.variation=all {meaning}. Add rlbench.goals=true for them all."
            )
        return None
    steps = [len(keypoint_discovery(demo, config.keypoints)) for demo in demos]
    goals = Goals.of_demos(demos, steps, config.goal_encoder, earlier)
    first, *others = goals.goals
    sentences = {sentence for goal in goals.goals for sentence in goal.sentences}
    logger.info(f"Goals: {len(goals.goals)}, said in {len(sentences)} sentence(s)")
    if not others:
        logger.warning(
            f"Every demo has the goal {first.sentences[0]!r}, so the policy learns no other goal. "
            "Set rlbench.variation=all, or give demos with other sentences."
        )
    elif alike := next(
        (goal for goal in goals.goals if min(len(goals.known(s)) for s in goal.sentences) > 1), None
    ):
        logger.warning(
            f"Each sentence of {alike.task}, variation {alike.variation}, such as {alike.sentences[0]!r}, is "
            "another goal's too. Unless their scenes differ, the policy cannot tell which is wanted."
        )
    return goals


def add_demos(
    replay: UniformReplayBuffer,
    demos: list[Demo],
    method: MethodConfig,
    env: EnvConfig,
    observation: ObservationSpec,
    goals: Goals | None,
) -> tuple[AgentSpec, int]:
    """Fill the replay. Returns what the demos say about the task, and the transitions that they gave."""
    summary = fill_replay(replay, demos, observation, goals=goals, **_labelling(method, env))
    if summary.out_of_view:
        logger.warning(
            f"In {summary.out_of_view} of {summary.transitions} demo transitions the target is out of view, "
            "so a method that picks a pixel learns the nearest on the image's border."
        )
    low, high = _with_margin(summary, keypoint_positions(demos, env))
    spec = AgentSpec(
        observation=observation,
        action_min=low,
        action_max=high,
        scene_bounds=env.scene_bounds,
        demo_steps=summary.demo_steps,
        start_pose=_usual_start(demos),
        grasp_fingers=_usual_grasp(demos) if observation.finger_range is None else None,
        follows_path=env.keypoints.rule == "path",
    )
    return spec, summary.transitions


def _usual_start(demos: Sequence[Demo]) -> tuple[float, ...]:
    """The first pose of the demo that starts nearest to the median start."""
    poses = np.array([pose_in(demo.action(first_frame(demo))) for demo in demos])
    positions = Pose.of(poses).position
    return tuple(poses[np.linalg.norm(positions - np.median(positions, 0), axis=1).argmin()].tolist())


def _usual_grasp(demos: Sequence[Demo]) -> float | None:
    tracks = [demo.gripper for demo in demos]
    closed = [row for track in tracks if track.joints is not None for row in track.joints[~track.is_open]]
    return float(np.median(closed)) if closed else None


def keypoint_positions(demos: Sequence[Demo], env: EnvConfig) -> FloatArray:
    return np.concatenate([demo.positions[keypoint_discovery(demo, env.keypoints)] for demo in demos])


def _with_margin(bounds: DemoSummary | AgentSpec, reached: FloatArray) -> tuple[tuple[float, ...], ...]:
    """The action bounds, widened to at least `LEAST_MARGIN` around the positions that were reached."""
    low, high = Action.of(bounds.action_min), Action.of(bounds.action_max)
    low = low._replace(position=np.minimum(low.position, reached.min(0) - LEAST_MARGIN))
    high = high._replace(position=np.maximum(high.position, reached.max(0) + LEAST_MARGIN))
    return tuple(np.concatenate(low).tolist()), tuple(np.concatenate(high).tolist())


def demo_digest(demos: Sequence[Demo], config: EnvConfig) -> str:
    digest = sha256()
    for demo in demos:
        if config.goals:
            digest.update(json.dumps(demo.descriptions).encode())
        for path in demo.files():
            with path.open("rb") as file:
                file_digest(file, lambda: digest)
    return digest.hexdigest()


def check_same_demos(demos: Sequence[Demo], config: RunConfig, saved: SavedState) -> None:
    if saved.progress.demo_digest is not None:
        same = demo_digest(demos, config.rlbench) == saved.progress.demo_digest
    else:
        # An older run has no digest, so its demos are recognised by their transitions and action bounds.
        spec = saved.metadata.spec
        now = summarise_demos(demos, spec.observation, **_labelling(config.method, config.rlbench))
        reached = keypoint_positions(demos, config.rlbench)
        same = now.transitions == saved.progress.demo_transitions and np.allclose(
            _with_margin(now, reached), _with_margin(spec, reached), rtol=0, atol=1e-6
        )
    if not same:
        raise _other_demos("demo_path", config, saved)


def check_same_held_out(demos: Sequence[Demo], config: RunConfig, saved: SavedState) -> None:
    """Refuse other held-out demos, whose scores could not be compared with the run's earlier ones."""
    env, digest = saved.metadata.rlbench, saved.progress.held_out_digest
    had_some = bool(env.holdout) or env.eval_demo_path is not None
    if bool(demos) != had_some or (digest is not None and digest != demo_digest(demos, config.rlbench)):
        raise _other_demos("demo_path" if env.holdout else "eval_demo_path", config, saved)


def _other_demos(key: str, config: RunConfig, saved: SavedState) -> ArmkitError:
    then, now = (getattr(each.rlbench, key) or "null" for each in (saved.metadata, config))
    cause = "they have been replaced or edited there" if then == now else f"it was {then} then"
    return ArmkitError(
        f"rlbench.{key}={now} gives other demos than the run began with: {cause}. "
        "Name the folder that holds those now, or leave out framework.resume for a new run."
    )


def _labelling(method: MethodConfig, env: EnvConfig) -> dict[str, Any]:
    return {
        "keypoints": env.keypoints,
        "augmentation": method.demo_augmentation,
        "every_n": method.demo_augmentation_every_n,
        "look_ahead": not method.is_told_the_time(),
    }
