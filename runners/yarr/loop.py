"""The training loop, driven by YARR's two runners, with hooks that let a run watch and stop them.

Logs, checkpoints and their evaluation stay the run's own.
"""

import multiprocessing
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from yarr.runners import _env_runner, pytorch_train_runner
from yarr.runners.env_runner import EnvRunner
from yarr.runners.pytorch_train_runner import PyTorchTrainRunner

from armkit.agents.common.compute import choose_device
from armkit.agents.protocol import Batch
from armkit.envs.backends import create_env
from armkit.helpers.signals import handling
from armkit.runners.rollouts.worker_pool import CLOSE_SECONDS, WorkerError
from armkit.runners.train.loop import TrainingLoop
from armkit.runners.yarr.adapters import AgentAdapter, EnvAdapter, ReplayAdapter, UnpinnedReplay
from armkit.runners.yarr.processes import Processes

WEIGHTS_FREQ = 20
"""The most updates between the weights that collectors are given."""
COLLECTOR_LEAD = 0.999
"""Collectors pause at this fraction of the replay ratio. At the ratio itself, they and the learner could
wait for each other."""


class YarrLoop(TrainingLoop):
    @property
    def _exchange(self) -> Path:
        """Where YARR's processes exchange weights. It is removed afterwards."""
        return self.folder / "yarr"

    def _start_practice(self) -> None:
        """YARR's collectors practise instead."""

    def _train(self, end: int) -> None:
        framework = self.framework
        collectors = framework.train_envs if self.environments else 0
        # YARR cannot hold its collectors back, so the updates on demos alone get runners without any.
        self._train_until(min(framework.demo_iterations, end), collectors=0)
        self._train_until(end, collectors=collectors)

    def _train_until(self, update: int, *, collectors: int) -> None:
        if update <= self.trainer.progress.update:
            return
        # Collectors load the highest-numbered weights, so none may be left from a run that was killed.
        shutil.rmtree(self._exchange, ignore_errors=True)
        self._exchange.mkdir()
        processes = Processes(self._exchange)
        with (
            # YARR has no option for how it makes its processes and locks.
            patch.object(_env_runner, "Process", processes.collector),
            patch.object(_env_runner, "Manager", processes.manager),
            patch.object(pytorch_train_runner, "Lock", partial(processes.lock, "weights")),
            ExitStack() as cleanup,
        ):
            cleanup.callback(shutil.rmtree, self._exchange)
            self._run_yarr(update - self.trainer.progress.update, collectors, processes)

    def _run_yarr(self, updates: int, collectors: int, processes: Processes) -> None:
        framework, trainer, metadata = self.framework, self.trainer, self.trainer.metadata
        variants = metadata.variants(self.backend)
        replay, weights = ReplayAdapter(trainer, variants), str(self._exchange / "weights")
        ratio = framework.replay_ratio if collectors else None
        env = EnvAdapter(
            metadata,
            self.environments.make_env if self.environments else create_env,
            processes,
            episodes=trainer.progress.episodes,
            timeout=framework.worker_timeout,
            variants=variants,
        )
        env_runner = SupervisedEnvRunner(
            processes,
            train_env=env,
            agent=AgentAdapter(metadata),
            train_replay_buffer=replay,
            num_train_envs=collectors,
            # YARR's evaluators use whichever weights are newest, so they cannot score a checkpoint.
            num_eval_envs=0,
            episodes=sys.maxsize,
            episode_length=metadata.spec.observation.episode_length,
            weightsdir=weights,
            max_fails=framework.worker_restarts,
            env_device=torch.device(choose_device(framework.env_gpu, "framework.env_gpu")),
        )
        between_updates = ExitStack()

        def poll() -> None:
            self.stop.check()
            env_runner.check()
            replay.store_finished()
            env.variant_weights[:] = trainer.progress.variant_weights(variants)

        def around_update(update: Callable[[], None]) -> None:
            between_updates.close()
            self._step(update)
            between_updates.enter_context(self.stopwatch.measure("in YARR"))

        train_runner = SupervisedTrainRunner(
            poll=poll,
            around_update=around_update,
            agent=AgentAdapter(metadata, trainer),
            env_runner=env_runner,
            wrapped_replay_buffer=[UnpinnedReplay(replay)],
            train_device=torch.device(self.device),
            iterations=updates,
            logdir=str(self._exchange),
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


class SupervisedEnvRunner(EnvRunner):
    def __init__(self, processes: Processes, **options: Any) -> None:
        super().__init__(**options)
        self._processes = processes
        self._failure: Exception | None = None
        # These replace YARR's locked values, since a collector could die holding a lock. Each has one writer.
        self._kill_signal = multiprocessing.RawValue("b", 0)
        self._step_signal = multiprocessing.RawValue("i", -1)
        self.current_replay_ratio = multiprocessing.RawValue("d", -1)

    def check(self) -> None:
        """Raise if no more episodes can come, for which YARR's train runner would wait for ever."""
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Let the collectors close their simulators, if they do so promptly."""
        self._processes.dismiss(kill=False)
        self._kill_signal.value = True
        deadline = time.monotonic() + CLOSE_SECONDS
        while self._p is not None and self._p.is_alive():
            self._processes.dismiss(kill=time.monotonic() > deadline)
            self._p.join(0.05)
        self._processes.close()

    def _run(self, save_load_lock: object) -> None:
        if self._train_envs == 0:
            return
        try:
            super()._run(save_load_lock)
        except Exception as error:
            self._failure = self._explain(error)

    def _explain(self, error: Exception) -> WorkerError:
        for name, collector in self._processes.collectors.items():
            if self._internal_env_runner.p_failures[name] > self._max_fails:
                return WorkerError(
                    f"Gave up on YARR's collector {name} after {self._max_fails} restarts: "
                    f"{collector.cause_of_death}"
                )
        return WorkerError(f"YARR could not start or reach its processes: {error!r}")


class SupervisedTrainRunner(PyTorchTrainRunner):
    def __init__(
        self, *, poll: Callable[[], None], around_update: Callable[[Callable[[], None]], None], **options: Any
    ) -> None:
        """`poll` is called whenever YARR looks for new episodes, and may raise to end its wait."""
        super().__init__(**options)
        self._poll, self._around_update = poll, around_update
        self._on_interrupt = signal.getsignal(signal.SIGINT)

    def start(self) -> None:
        try:
            with handling({signal.SIGINT: self._signal_handler}):  # YARR sets it too, and never restores it.
                super().start()
        finally:
            self._env_runner.stop()

    def _signal_handler(self, number: int, frame: FrameType | None) -> None:
        # YARR's own would exit without saving.
        if callable(self._on_interrupt):
            self._on_interrupt(number, frame)

    def _get_add_counts(self) -> Any:
        self._poll()
        return super()._get_add_counts()

    def _get_sum_add_counts(self) -> Any:
        self._poll()
        return super()._get_sum_add_counts()

    def _step(self, i: int, sampled_batch: Batch) -> None:
        self._poll()
        self._around_update(partial(super()._step, i, sampled_batch))
