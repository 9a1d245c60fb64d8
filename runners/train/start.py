"""Where a run starts: from its demos, or from its latest checkpoint that is whole."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.reading import Demo
from armkit.helpers.errors import ArmkitError, DamagedError
from armkit.helpers.files import set_aside
from armkit.helpers.sentences import load_encoder
from armkit.replay.buffers import UniformReplayBuffer, create_replay
from armkit.runners.policy.checkpoints import REPLAY_FILE, Checkpoints, PolicyMetadata
from armkit.runners.policy.demo_facts import demo_facts
from armkit.runners.policy.demo_scene import placed_in, scene_of
from armkit.runners.rollouts.rollout import Rollout
from armkit.runners.train.budget import Budget, check_learns_first
from armkit.runners.train.config import RunConfig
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
)
from armkit.runners.train.init_from import carry_bounds, carry_gripper, load_weights, read_source
from armkit.runners.train.learner import Learner, Progress, SavedState
from armkit.runners.train.replay_folder import ReplayFolder
from armkit.runners.train.resuming import MOVE_LIMITS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    metadata: PolicyMetadata
    progress: Progress
    learner: Learner | None
    """None if every update has been made."""


class Starter:
    def __init__(self, run: Path, config: RunConfig, seed: int, device: str, cleanup: ExitStack) -> None:
        self._config, self._seed, self._device, self._cleanup = config, seed, device, cleanup
        self._backend = config.backend
        self._checkpoints, self._replay_folder = Checkpoints(run), ReplayFolder(run, config.replay.path)

    def start(self, held_out: Sequence[Demo], changed: set[str]) -> Start:
        """Stored demos must be the ones that the run began with. Under the same path, they may be gone."""
        config = self._config
        self._checkpoints.remove_partial()
        saved = SavedState.latest(self._checkpoints, config.framework.training_iterations)
        if saved is None:
            return self._afresh(held_out)
        if "rlbench.demo_path" in changed or has_stored_demos(config.rlbench):
            check_same_demos(find_demos(config, self._seed), config, saved)
        if not self._backend.has_env:
            check_same_held_out(held_out, config, saved)
        return self._resumed(saved)

    def _afresh(self, held_out: Sequence[Demo]) -> Start:
        config = self._config
        if self._backend.has_env:
            Budget(config.framework).check()
        check_learns_first(config)
        if config.rlbench.goals:
            load_encoder(
                config.rlbench.goal_encoder
            )  # If this fails, it should do so before demos are recorded.
        source, demos = read_source(config), find_demos(config, self._seed)
        if held_out and config.rlbench.holdout:
            logger.info(f"Learning from {len(demos)} demo(s), and validating on {len(held_out)} held out.")
        env, shown = settle_demos(demos, config)
        if source:
            shown = carry_gripper(source, shown)
        goals = find_goals(demos, env, self._backend, source.metadata.goals if source else None)
        # Any replay that the run has was left by a start that died before its first checkpoint.
        replay = self._open(self._replay_folder.create())
        spec, transitions = add_demos(replay, demos, config.method, env, shown, goals)
        if source:
            spec = carry_bounds(source, spec, keypoint_positions(demos, env))
        metadata = PolicyMetadata(
            recipe=config.recipe,
            seed=self._seed,
            device=self._device,
            method=config.method,
            spec=spec,
            rlbench=env,
            goals=goals,
            demos=demo_facts(demos, env, shown),
            scene=scene_of(demos, env, spec),
            simulated=self._backend.simulated,
        )
        progress = Progress(
            demo_transitions=transitions,
            demo_digest=demo_digest(demos, env),
            held_out_digest=demo_digest(held_out, env),
        )
        agent = metadata.build_learner(self._device, config.framework.compute)
        if source:
            load_weights(source, agent, config.method, spec)
        return Start(metadata, progress, Learner(metadata, agent, replay, progress))

    def _resumed(self, saved: SavedState) -> Start:
        now, framework, update = self._config.rlbench, self._config.framework, saved.progress.update
        env = replace(
            saved.metadata.rlbench,
            demo_path=now.demo_path,
            eval_demo_path=now.eval_demo_path,
            check_calibration=now.check_calibration,
            **{name: limit for name in MOVE_LIMITS if (limit := getattr(now, name)) is not None},
        )
        metadata = placed_in(replace(saved.metadata, device=self._device, rlbench=env), self._backend)
        if update >= framework.training_iterations:
            logger.info(f"The run has made all its {update} updates.")
            return Start(metadata, saved.progress, None)
        if update == 0:
            check_learns_first(self._config)
        replay = self._restored_replay(saved)
        if self._backend.has_env and self._backend.simulated:  # A robot's is checked with its episode logs.
            Budget(framework).check(saved.progress.episodes)
        learner = Learner.restore(replace(saved, metadata=metadata), replay, self._device, framework.compute)
        for damaged in (later for later in self._checkpoints.updates() if later > update):
            logger.warning(f"The damaged checkpoint is kept as {set_aside(self._checkpoints.path(damaged))}.")
        logger.info(f"Resuming from update {update}")
        if self._backend.has_env and not self._backend.repeats_seeds:
            logger.info(f"Episodes in {self._backend.title} do not repeat, so this run may not either.")
        return Start(metadata, saved.progress, learner)

    def _restored_replay(self, saved: SavedState) -> UniformReplayBuffer:
        config, snapshot, replay = self._config, saved.tensors[REPLAY_FILE], None
        try:
            replay = self._open(self._replay_folder.find(snapshot))
            if self._backend.repeats_seeds or not self._backend.has_env:
                replay.restore(snapshot)
            else:
                self._count(replay.restore_and_keep(snapshot), saved.progress)
            return replay
        except DamagedError as error:
            if replay is not None:
                replay.shutdown()
            if not config.framework.refill_replay:
                raise ArmkitError(
                    f"{error.problem} Restore it, or add framework.refill_replay=true to go on from the "
                    f"weights of update {saved.progress.update} without the practice collected so far."
                ) from error
            logger.warning(
                f"{error.problem} A new one is filled from the demos, without the practice so far. "
                "Until the next update is saved, resuming needs framework.refill_replay=true again."
            )
        demos = find_demos(config, self._seed)
        # An expert's demos are not checked, since it may record other ones on another machine.
        if config.rlbench.demo_path is not None:
            check_same_demos(demos, config, saved)
        self._replay_folder.set_aside()
        replay = self._open(self._replay_folder.create())
        metadata = saved.metadata
        add_demos(replay, demos, config.method, metadata.rlbench, metadata.spec.observation, metadata.goals)
        return replay

    def _count(self, kept: list[FloatArray], progress: Progress) -> None:
        """Count the episodes since the checkpoint, given their rewards. A robot cannot collect them again."""
        for rewards in kept:
            progress.count_episode(
                Rollout(scene=0, success=bool(rewards.any()), steps=len(rewards), invalid=False)
            )
        if kept:
            logger.info(f"The {len(kept)} episode(s) of practice since the checkpoint are kept.")

    def _open(self, folder: Path) -> UniformReplayBuffer:
        replay = create_replay(
            self._config.replay,
            self._config.observation_spec,
            seed=self._seed,
            device=self._device,
            directory=folder,
            discount=self._config.method.discount,
        )
        self._cleanup.callback(replay.shutdown)
        return replay
