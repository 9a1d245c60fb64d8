"""Where a run starts: from its demos, or from its latest checkpoint that is not damaged."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from armkit.envs.backends import is_own
from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.files import set_aside
from armkit.helpers.observation import ObservationSpec
from armkit.helpers.sentences import load_encoder
from armkit.replay.buffers import UniformReplayBuffer, create_replay
from armkit.runners.policy.checkpoints import REPLAY_FILE, PolicyMetadata
from armkit.runners.policy.demo_facts import demo_facts
from armkit.runners.policy.demo_scene import placed_in, scene_of
from armkit.runners.rollouts.rollout import Rollout
from armkit.runners.train.budget import check_learns_first
from armkit.runners.train.context import Run
from armkit.runners.train.demos import (
    add_demos,
    check_same_demos,
    check_same_held_out,
    demo_digest,
    find_demos,
    find_goals,
    has_stored_demos,
    keypoint_positions,
    settle_demos,
    warn_of_contradictions,
)
from armkit.runners.train.event_memory import choose_memory
from armkit.runners.train.init_from import carry_bounds, carry_gripper, load_weights, read_source
from armkit.runners.train.logs import recover_rows
from armkit.runners.train.replay_folder import ReplayFolder
from armkit.runners.train.resuming import MOVE_LIMITS
from armkit.runners.train.trainer import Progress, SavedState, Trainer

logger = logging.getLogger(__name__)

Start = Trainer | SavedState
"""A trainer, or only the last checkpoint if every update has been made."""


def start_run(run: Run, held_out: Sequence[Demo], changed: set[str]) -> Start:
    """Stored demos must be the ones that the run began with. Under the same path, they may be gone."""
    config = run.config
    run.checkpoints.remove_partial()
    saved = SavedState.latest(run.checkpoints, lambda update: bool(_why_ended(run, update)))
    if saved is None:
        return start_afresh(run, held_out)
    if "rlbench.demo_path" in changed or has_stored_demos(config.rlbench):
        check_same_demos(find_demos(config, run.seed), config, saved)
    if not run.backend.has_env:
        check_same_held_out(held_out, config, saved)
    return _resumed(run, saved)


def start_afresh(run: Run, held_out: Sequence[Demo]) -> Trainer:
    config = run.config
    if run.backend.has_env:
        run.budget.check()
    check_learns_first(config)
    if config.rlbench.goals:
        load_encoder(config.rlbench.goal_encoder)  # It should fail before any demos are recorded.
    source, demos = read_source(config), find_demos(config, run.seed)
    if held_out and config.rlbench.holdout:
        logger.info(f"Learning from {len(demos)} demo(s), and validating on {len(held_out)} held out.")
    env, observation = settle_demos(demos, config)
    if source:
        observation = carry_gripper(source, observation)
    memory_size = choose_memory(demos, config.method, env.keypoints, source)
    observation = replace(observation, memory_size=memory_size, choice_size=config.method.size_of_choice())
    warn_of_contradictions(demos, config.method, env, observation)
    goals = find_goals(demos, env, run.backend, source.metadata.goals if source else None)
    # Any replay that the run has was left by a start that died before its first checkpoint.
    replay = _open_replay(run, ReplayFolder(run.folder, config.replay.path).create(), observation)
    spec, transitions = add_demos(replay, demos, config.method, env, observation, goals)
    if source:
        spec = carry_bounds(source, spec, keypoint_positions(demos, env))
    own_demos = all(is_own(run.backend, demo.origin) for demo in demos)
    scene = scene_of(demos, env, spec)
    spec = replace(spec, table_height=scene.table, on_robot=run.backend.is_robot)
    metadata = PolicyMetadata(
        recipe=config.recipe,
        seed=run.seed,
        device=run.device,
        method=config.method,
        spec=spec,
        rlbench=env,
        goals=goals,
        demos=demo_facts(demos, env, observation, run.backend.expert if own_demos else None),
        scene=scene,
        simulated=run.backend.simulated,
    )
    progress = Progress(
        demo_transitions=transitions,
        demo_digest=demo_digest(demos, env),
        held_out_digest=demo_digest(held_out, env),
    )
    agent = metadata.build_learner(run.device, run.framework.compute)
    if source:
        load_weights(source, agent, config, spec)
    trainer = Trainer(metadata, agent, replay, progress)
    trainer.review()  # The first episode must not go on with the exploration of the source's last.
    return trainer


def _why_ended(run: Run, update: int) -> str | None:
    """None if the run goes on from this update, or has yet to score it to find out."""
    scores = []
    if run.length.extends:
        scores = run.checkpoints.scores() or recover_rows(
            run.folder / "eval.csv", max(run.checkpoints.updates())
        )
    decision = run.length.decide(update, scores)
    return decision.message if decision and decision.stops else None


def _resumed(run: Run, saved: SavedState) -> Start:
    now, framework, update = run.config.rlbench, run.framework, saved.progress.update
    env = replace(
        saved.metadata.rlbench,
        demo_path=now.demo_path,
        eval_demo_path=now.eval_demo_path,
        check_calibration=now.check_calibration,
        **{name: limit for name in MOVE_LIMITS if (limit := getattr(now, name)) is not None},
    )
    metadata = placed_in(replace(saved.metadata, device=run.device, rlbench=env), run.backend)
    metadata = replace(metadata, spec=replace(metadata.spec, on_robot=run.backend.is_robot))
    resumed = replace(saved, metadata=metadata)
    if reason := _why_ended(run, update):
        logger.info(reason)
        return resumed
    if update == 0:
        check_learns_first(run.config)
    replay = _restored_replay(run, saved)
    if run.backend.has_env and run.backend.simulated:  # A robot's is checked with its episode logs.
        run.budget.check(saved.progress.episodes)
    trainer = Trainer.restore(resumed, replay, run.device, framework.compute)
    for damaged in (later for later in run.checkpoints.updates() if later > update):
        logger.warning(f"The damaged checkpoint is kept as {set_aside(run.checkpoints.path(damaged))}.")
    logger.info(f"Resuming from update {update}")
    if run.backend.has_env and not run.backend.repeats_seeds:
        logger.info(f"Episodes in {run.backend.title} do not repeat, so this run may not either.")
    return trainer


def _restored_replay(run: Run, saved: SavedState) -> UniformReplayBuffer:
    config, snapshot, replay = run.config, saved.tensors[REPLAY_FILE], None
    folder = ReplayFolder(run.folder, config.replay.path)
    try:
        replay = _open_replay(run, folder.find(snapshot), saved.metadata.spec.observation)
        if run.backend.repeats_seeds or not run.backend.has_env:
            replay.restore(snapshot)
        else:
            _count_episodes(replay.restore_and_keep(snapshot), saved.progress)
        return replay
    except DamagedError as error:
        if replay is not None:
            replay.shutdown()
        if not run.framework.refill_replay:
            raise ArmkitError(
                f"{error.problem} Restore it, or add framework.refill_replay=true to go on from the "
                f"weights of update {saved.progress.update} without the practice collected so far."
            ) from error
        logger.warning(
            f"{error.problem} A new one is filled from the demos, without the practice so far. "
            "Until the next update is saved, resuming needs framework.refill_replay=true again."
        )
    demos = find_demos(config, run.seed)
    # An expert's demos are not checked, since it may record other ones on another machine.
    if config.rlbench.demo_path is not None:
        check_same_demos(demos, config, saved)
    folder.set_aside()
    metadata = saved.metadata
    replay = _open_replay(run, folder.create(), metadata.spec.observation)
    add_demos(replay, demos, config.method, metadata.rlbench, metadata.spec.observation, metadata.goals)
    return replay


def _count_episodes(kept: list[FloatArray], progress: Progress) -> None:
    """Count the episodes since the checkpoint, given their rewards. A robot cannot collect them again."""
    for rewards in kept:
        progress.count_episode(
            Rollout(scene=0, success=bool(rewards.any()), steps=len(rewards), invalid=False)
        )
    if kept:
        logger.info(f"The {len(kept)} episode(s) of practice since the checkpoint are kept.")


def _open_replay(run: Run, folder: Path, observation: ObservationSpec) -> UniformReplayBuffer:
    replay = create_replay(
        run.config.replay,
        observation,
        seed=run.seed,
        device=run.device,
        directory=folder,
        discount=run.config.method.discount,
    )
    run.cleanup.callback(replay.shutdown)
    return replay
