"""The training loop, driven by YARR. Logs, checkpoints and their scoring stay the run's own."""

import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from armkit.runners.devices import choose_device
from armkit.runners.loop import TrainingLoop
from armkit.runners.rollout import EnvFactory
from armkit.runners.yarr.agent import AgentAdapter
from armkit.runners.yarr.env import EnvAdapter
from armkit.runners.yarr.processes import Processes
from armkit.runners.yarr.replay import ReplayAdapter, UnpinnedReplay
from armkit.runners.yarr.supervision import SupervisedEnvRunner, SupervisedTrainRunner, lending

WEIGHTS_FREQ = 20
"""The most updates between the weights that collectors are given."""
COLLECTOR_LEAD = 0.999
"""Collectors pause at this share of the ratio. At the learner's own, both could wait for the other."""


@dataclass(kw_only=True)
class YarrLoop(TrainingLoop):
    folder: Path
    """Where YARR's processes exchange weights. It is removed afterwards."""
    device: str
    make_env: EnvFactory

    def _train(self) -> None:
        framework = self.framework
        collectors = 0 if self.learner.card.rlbench.backend == "none" else framework.train_envs
        # YARR cannot hold its collectors back, so the updates on demos alone get runners without any.
        self._train_until(min(framework.demo_iterations, framework.training_iterations), collectors=0)
        self._train_until(framework.training_iterations, collectors=collectors)

    def _train_until(self, update: int, *, collectors: int) -> None:
        if update <= self.learner.progress.update:
            return
        # Collectors take the highest number in the folder, so none may be left from a run that was killed.
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        processes = Processes(self.folder)
        with ExitStack() as cleanup, lending(processes):
            cleanup.callback(shutil.rmtree, self.folder)
            self._run_yarr(update - self.learner.progress.update, collectors, processes)

    def _run_yarr(self, updates: int, collectors: int, processes: Processes) -> None:
        framework, learner, card = self.framework, self.learner, self.learner.card
        replay, weights = ReplayAdapter(learner), str(self.folder / "weights")
        ratio = framework.replay_ratio if collectors else None
        env_runner = SupervisedEnvRunner(
            processes,
            train_env=EnvAdapter(
                card,
                self.make_env,
                processes,
                episodes=learner.progress.episodes,
                timeout=framework.worker_timeout,
            ),
            agent=AgentAdapter(card),
            train_replay_buffer=replay,
            num_train_envs=collectors,
            # YARR's evaluators play whichever weights are newest, so they cannot score a checkpoint.
            num_eval_envs=0,
            episodes=sys.maxsize,
            episode_length=card.spec.observation.episode_length,
            weightsdir=weights,
            max_fails=framework.worker_restarts,
            env_device=torch.device(choose_device(framework.env_gpu, "framework.env_gpu")),
        )
        between_updates = ExitStack()

        def poll() -> None:
            self.stop.check()
            env_runner.check()
            replay.take_in()

        def around_update(update: Callable[[], None]) -> None:
            between_updates.close()
            self._step(update)
            between_updates.enter_context(self.stopwatch.measure("in YARR"))

        train_runner = SupervisedTrainRunner(
            poll=poll,
            around_update=around_update,
            agent=AgentAdapter(card, learner),
            env_runner=env_runner,
            wrapped_replay_buffer=[UnpinnedReplay(replay)],
            train_device=torch.device(self.device),
            iterations=updates,
            logdir=str(self.folder),
            log_freq=sys.maxsize,
            tensorboard_logging=False,
            transitions_before_train=framework.transitions_before_train if collectors else 0,
            weightsdir=weights if collectors else None,
            save_freq=min(framework.save_freq, WEIGHTS_FREQ),
            replay_ratio=ratio,
        )
        if ratio is not None:
            env_runner.target_replay_ratio = COLLECTOR_LEAD * ratio
        with between_updates:
            between_updates.enter_context(self.stopwatch.measure("in YARR"))
            train_runner.start()
